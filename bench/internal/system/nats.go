package system

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"plait/bench/internal/peers"
)

// natsSettings names a server by its node's id.
const natsSettings = `server_name: "%d"
listen: %q
http: %q
jetstream { store_dir: %q%s }
cluster { name: bench, listen: %q, routes: [%s] }
`

const natsRequestTimeout, natsRequestsAtOnce = 5 * time.Second, 16

// natsJetStream stands a stream, with three replicas on disk, in for each partition.
type natsJetStream struct {
	binary     string
	syncAlways bool
}

func findNATS(ctx context.Context, cache peers.Cache, label string, syncAlways bool) (System, error) {
	binary, err := cache.NATSServer(ctx)
	return System{Label: label, Version: "nats-server " + peers.NATSVersion, driver: natsJetStream{binary, syncAlways}}, err
}

// StreamOf returns the name of a partition's stream, which is also its subject. A tuned stream
// takes the subjects below that too.
func StreamOf(topic string, index int) string { return fmt.Sprintf("%s_%d", topic, index) }

func (n natsJetStream) configure(_ context.Context, node *Node, all []*Node) ([]string, error) {
	routes := join(all, func(n *Node) string { return strconv.Quote("nats://" + n.peerAddress) })
	syncing := ""
	if n.syncAlways || node.needs.SyncAlways {
		syncing = ", sync_interval: always"
	}
	settings := fmt.Appendf(nil, natsSettings, node.ID, node.Address, node.HTTPAddress, node.Dir, syncing, node.peerAddress, routes)
	path := filepath.Join(node.Dir, "nats.conf")
	return []string{n.binary, "--config", path}, os.WriteFile(path, settings, 0o644)
}

func (natsJetStream) ready(ctx context.Context, node *Node) error {
	_, err := node.call(ctx, http.MethodGet, "/healthz", nil)
	return err
}

func (n natsJetStream) healthy(ctx context.Context, node *Node) error {
	if err := n.ready(ctx, node); err != nil {
		return err
	}
	_, err := n.controller(ctx, node)
	return err
}

func (natsJetStream) controller(ctx context.Context, node *Node) (int, error) {
	body, err := node.call(ctx, http.MethodGet, "/jsz", nil)
	if err != nil {
		return 0, err
	}
	var state struct {
		Meta jetstream.ClusterInfo `json:"meta_cluster"`
	}
	if err := json.Unmarshal(body, &state); err != nil {
		return 0, err
	}
	return natsLeader(&state.Meta, node.absentee)
}

func (natsJetStream) createTopic(ctx context.Context, node *Node, topic Topic) error {
	return eachStream(ctx, node, []Topic{topic}, func(ctx context.Context, js jetstream.JetStream, name string, _ Partition) error {
		config := jetstream.StreamConfig{Name: name, Replicas: Size, Storage: jetstream.FileStorage}
		if node.needs.Tuned {
			config.Subjects, config.AllowBatchPublish = []string{name, name + ".*"}, true
		}
		_, err := js.CreateStream(ctx, config)
		return err
	})
}

func (natsJetStream) deleteTopic(ctx context.Context, node *Node, topic Topic) error {
	return eachStream(ctx, node, []Topic{topic}, func(ctx context.Context, js jetstream.JetStream, name string, _ Partition) error {
		if err := js.DeleteStream(ctx, name); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		return nil
	})
}

func (natsJetStream) leaders(ctx context.Context, node *Node, topics []Topic) (map[Partition]Leader, error) {
	leaders := map[Partition]Leader{}
	var adding sync.Mutex
	return leaders, eachStream(ctx, node, topics, func(ctx context.Context, js jetstream.JetStream, name string, partition Partition) error {
		stream, err := js.Stream(ctx, name)
		if err != nil {
			return err
		}
		id, err := natsLeader(stream.CachedInfo().Cluster, node.absentee)
		adding.Lock()
		defer adding.Unlock()
		leaders[partition] = Leader{Node: id}
		return err
	})
}

// natsLeader returns a Raft group's leader, provided that it hears from every follower but the absentee.
func natsLeader(group *jetstream.ClusterInfo, absentee int) (int, error) {
	if group == nil || group.Leader == "" {
		return 0, errors.New("there is no leader")
	}
	for _, follower := range group.Replicas {
		if follower.Offline && follower.Name != strconv.Itoa(absentee) {
			return 0, fmt.Errorf("node %s is offline", follower.Name)
		}
	}
	return strconv.Atoi(group.Leader)
}

// DialJetStream opens a connection to one server. The caller closes its Conn.
func DialJetStream(address string, options ...jetstream.JetStreamOpt) (jetstream.JetStream, error) {
	conn, err := nats.Connect(address, nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn, options...)
}

func eachStream(ctx context.Context, node *Node, topics []Topic, do func(context.Context, jetstream.JetStream, string, Partition) error) error {
	js, err := DialJetStream(node.Address)
	if err != nil {
		return err
	}
	defer js.Conn().Close()
	whole := ctx
	group, ctx := errgroup.WithContext(whole)
	group.SetLimit(natsRequestsAtOnce)
	for _, topic := range topics {
		for index := 0; index < topic.Partitions && ctx.Err() == nil; index++ {
			group.Go(func() error {
				name := StreamOf(topic.Name, index)
				ctx, cancel := context.WithTimeout(ctx, natsRequestTimeout)
				defer cancel()
				if err := do(ctx, js, name, Partition{Topic: topic.Name, Index: int32(index)}); err != nil {
					return fmt.Errorf("stream %s: %w", name, err)
				}
				return nil
			})
		}
	}
	return cmp.Or(group.Wait(), context.Cause(whole))
}
