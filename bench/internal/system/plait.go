package system

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"plait/bench/internal/process"
)

type plait struct {
	kafkaProtocol
	binary string
}

func findPlait(ctx context.Context, binary string) (System, error) {
	version, err := process.Run(ctx, binary, "--version")
	if err != nil {
		return System{}, fmt.Errorf("%w: run `make build`, or name the binary with -plait", err)
	}
	return System{Label: "Plait", Version: version, driver: plait{binary: binary}}, nil
}

func (p plait) configure(_ context.Context, node *Node, all []*Node) ([]string, error) {
	command := []string{
		p.binary, "serve",
		"--node-id", strconv.Itoa(node.ID),
		"--data-dir", filepath.Join(node.Dir, "data"),
		"--kafka-listen", node.Address,
		"--http-listen", node.HTTPAddress,
		"--peer-listen", node.peerAddress,
		"--seeds", join(all, func(n *Node) string { return n.peerAddress }),
	}
	if node.needs.Drills {
		command = append(command, "--allow-drills")
	}
	if node.needs.Namespaces {
		command = append(command, "--auth", "none")
	}
	return command, nil
}

func (plait) ready(ctx context.Context, node *Node) error {
	_, err := node.call(ctx, http.MethodGet, "/health/ready", nil)
	return err
}

func (p plait) healthy(ctx context.Context, node *Node) error {
	if err := p.ready(ctx, node); err != nil {
		return err
	}
	health, err := PlaitHealth(ctx, node)
	if err == nil && !health.Healthy {
		err = fmt.Errorf("%.300s", health.body)
	}
	return err
}

func (plait) controller(ctx context.Context, node *Node) (int, error) {
	health, err := PlaitHealth(ctx, node)
	return health.Controller, err
}

// Health is a Plait node's view of its cluster.
type Health struct {
	Healthy    bool
	Controller int

	body []byte
}

// PlaitHealth asks a Plait node for its view of the cluster.
func PlaitHealth(ctx context.Context, node *Node) (Health, error) {
	body, err := node.call(ctx, http.MethodGet, "/v1/health", nil)
	var reply struct {
		Healthy    *bool `json:"healthy"`
		Controller int   `json:"controller"`
	}
	// An unhealthy cluster may be described under an error status.
	if json.Unmarshal(body, &reply) == nil && reply.Healthy != nil {
		return Health{*reply.Healthy, reply.Controller, body}, nil
	}
	if err == nil {
		err = fmt.Errorf("cannot read the health of node %d: %.300s", node.ID, body)
	}
	return Health{}, err
}

// PlaitFault has a Plait node break itself for a while.
func PlaitFault(ctx context.Context, node *Node, fault string, duration time.Duration) error {
	body := fmt.Appendf(nil, `{"fault":%q,"duration_ms":%d}`, fault, duration.Milliseconds())
	_, err := node.call(ctx, http.MethodPost, "/v1/faults", body)
	return err
}

// PlaitScrape reads one of a Plait node's pages of metrics.
func PlaitScrape(ctx context.Context, node *Node, path string) ([]byte, error) {
	return node.call(ctx, http.MethodGet, path, nil)
}

// PlaitSeek gives a group an offset at the start of each partition of a topic.
func PlaitSeek(ctx context.Context, node *Node, group, topic string) error {
	body := fmt.Appendf(nil, `{"topic":%q,"to":"start"}`, topic)
	_, err := node.call(ctx, http.MethodPost, "/v1/groups/"+group+"/seek", body)
	return err
}

// PlaitMetric returns one of a Plait node's metrics, summed over its labels.
func PlaitMetric(ctx context.Context, node *Node, name string) (float64, error) {
	page, err := node.call(ctx, http.MethodGet, "/metrics", nil)
	if err != nil {
		return 0, err
	}
	total, found := 0.0, false
	for line := range strings.Lines(string(page)) {
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") {
			continue
		}
		fields := strings.Fields(line)
		value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
		if err != nil {
			return 0, fmt.Errorf("the metric %s: %w", name, err)
		}
		total, found = total+value, true
	}
	if !found {
		return 0, fmt.Errorf("node %d has no metric called %s", node.ID, name)
	}
	return total, nil
}
