package system

import (
	"os"
	"os/exec"
	"strings"

	"plait/bench/internal/network"
	"plait/bench/internal/process"
)

// Node is one broker, across its restarts.
type Node struct {
	*process.Process
	// ID counts from one.
	ID   int
	Host *network.Host
	// Address is where clients connect.
	Address string

	httpAddress string
	peerAddress string
	dir         string
	logPath     string
	needs       Needs
	command     []string
}

// Start runs the node on whatever data it has.
func (n *Node) Start() error {
	log, err := os.OpenFile(n.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	argv := n.Host.Command(n.command...)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = n.dir, log, log
	started, err := process.Start(cmd)
	if err == nil {
		n.Process = started
	}
	return err
}

// Usage returns what the node has cost since it last started.
func (n *Node) Usage() (process.Usage, error) { return process.UsageOf(n.PID()) }

// join lists something of each node, with commas.
func join(nodes []*Node, describe func(*Node) string) string {
	parts := make([]string, len(nodes))
	for i, node := range nodes {
		parts[i] = describe(node)
	}
	return strings.Join(parts, ",")
}
