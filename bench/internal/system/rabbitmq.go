package system

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"plait/bench/internal/peers"
	"plait/bench/internal/process"
)

// rabbitSettings holds only what a node needs to find the others.
const rabbitSettings = `listeners.tcp.1 = %s
distribution.listener.interface = 127.0.0.1
cluster_formation.peer_discovery_backend = classic_config
log.console = true
log.console.level = warning
log.file = false
`

// rabbitScript starts Erlang's port mapper first, or RabbitMQ would start one that outlives it. The
// nodes share whichever gets the port.
const rabbitScript = "epmd & sleep 1; exec rabbitmq-server"

var errOnlyQueues = errors.New("RabbitMQ is measured only as a queue")

// rabbitMQ stands a quorum queue, with three members, in for each partition.
type rabbitMQ struct {
	prefix, cookie string
}

func findRabbitMQ(ctx context.Context, cache peers.Cache) (System, error) {
	prefix, err := cache.RabbitMQ(ctx)
	return System{Label: "RabbitMQ", Version: "RabbitMQ " + peers.RabbitMQVersion, driver: rabbitMQ{prefix, rand.Text()}}, err
}

// DialRabbitMQ connects to a node. The caller must close the connection.
func DialRabbitMQ(node *Node) (*amqp.Connection, error) {
	return amqp.DialConfig("amqp://guest:guest@"+node.Address, amqp.Config{Dial: amqp.DefaultDial(5 * time.Second)})
}

func rabbitName(node *Node) string { return fmt.Sprintf("bench%d@localhost", node.ID) }

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address) // The harness made the address.
	return port
}

func (r rabbitMQ) configure(_ context.Context, node *Node, all []*Node) ([]string, error) {
	settings := fmt.Appendf(nil, rabbitSettings, node.Address)
	for _, n := range all {
		settings = fmt.Appendf(settings, "cluster_formation.classic_config.nodes.%d = %s\n", n.ID, rabbitName(n))
	}
	in := func(name string) string { return filepath.Join(node.Dir, name) }
	node.environment = []string{
		"env", "HOME=" + node.Dir, "LANG=C.UTF-8",
		"PATH=" + filepath.Join(r.prefix, "lib/rabbitmq/sbin") + ":" + filepath.Join(r.prefix, "bin") + ":" + os.Getenv("PATH"),
		"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + portOf(all[0].HTTPAddress),
		"RABBITMQ_NODENAME=" + rabbitName(node), "RABBITMQ_DIST_PORT=" + portOf(node.peerAddress),
		"RABBITMQ_CONFIG_FILE=" + in("rabbitmq.conf"), "RABBITMQ_ENABLED_PLUGINS_FILE=" + in("plugins"),
		"RABBITMQ_MNESIA_BASE=" + in("data"), "RABBITMQ_LOG_BASE=" + in("log"),
		"RABBITMQ_CTL_ERL_ARGS=-kernel inet_dist_use_interface {127,0,0,1}",
		// With this, its script becomes the broker, whose CPU is then the node's.
		"RUNNING_UNDER_SYSTEMD=true",
	}
	err := errors.Join(os.WriteFile(in("rabbitmq.conf"), settings, 0o644), os.WriteFile(in(".erlang.cookie"), []byte(r.cookie), 0o400))
	return slices.Concat(node.environment, []string{"sh", "-c", rabbitScript}), err
}

// ready relies on a node listening only once it has joined the others.
func (rabbitMQ) ready(_ context.Context, node *Node) error {
	conn, err := DialRabbitMQ(node)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (r rabbitMQ) healthy(ctx context.Context, node *Node) error { return r.ready(ctx, node) }

// RabbitMQMembers returns how many members of a quorum queue are running.
func RabbitMQMembers(ctx context.Context, node *Node, queue string) (int, error) {
	status, err := process.Run(ctx, slices.Concat(node.environment, []string{"rabbitmq-queues", "quorum_status", queue})...)
	return strings.Count(status, "leader") + strings.Count(status, "follower"), err
}

func (rabbitMQ) controller(context.Context, *Node) (int, error)  { return 0, errOnlyQueues }
func (rabbitMQ) createTopic(context.Context, *Node, Topic) error { return errOnlyQueues }
func (rabbitMQ) deleteTopic(context.Context, *Node, Topic) error { return errOnlyQueues }
func (rabbitMQ) writer(*Node, time.Duration, OnAck) Writer       { return nil }

func (rabbitMQ) leaders(context.Context, *Node, []Topic) (map[Partition]Leader, error) {
	return nil, errOnlyQueues
}
