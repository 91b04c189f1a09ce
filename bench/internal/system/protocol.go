package system

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"plait/bench/internal/wire"
)

// kafkaProtocol is the part of a driver that Plait and Kafka share.
type kafkaProtocol struct {
	topicConfig map[string]string
}

func (k kafkaProtocol) createTopic(ctx context.Context, node *Node, topic Topic) error {
	config := map[string]string{}
	maps.Copy(config, k.topicConfig)
	maps.Copy(config, topic.Config)
	return wire.CreateTopic(ctx, node.Address, topic.Name, topic.Partitions, Size, config)
}

func (kafkaProtocol) deleteTopic(ctx context.Context, node *Node, topic Topic) error {
	return wire.DeleteTopic(ctx, node.Address, topic.Name)
}

func (kafkaProtocol) leaders(ctx context.Context, node *Node, topics []Topic) (map[Partition]Leader, error) {
	var names []string
	var wanted int
	for _, topic := range topics {
		names = append(names, topic.Name)
		wanted += topic.Partitions
	}
	metadata, err := wire.Metadata(ctx, node.Address, names...)
	if err != nil {
		return nil, err
	}
	leaders := make(map[Partition]Leader, wanted)
	for _, topic := range metadata.Topics {
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
			return nil, fmt.Errorf("node %d on %s: %w", node.ID, *topic.Topic, err)
		}
		for _, p := range topic.Partitions {
			if p.Leader >= 0 {
				leaders[Partition{Topic: *topic.Topic, Index: p.Partition}] = Leader{int(p.Leader), p.LeaderEpoch}
			}
		}
	}
	if len(leaders) < wanted {
		return nil, fmt.Errorf("node %d names leaders for %d of %d partitions", node.ID, len(leaders), wanted)
	}
	return leaders, nil
}

func (kafkaProtocol) writer(node *Node, timeout time.Duration, onAck OnAck) Writer {
	return &produceWriter{Conn: wire.Conn{Address: node.Address}, timeout: timeout, onAck: onAck, disowned: map[Partition]bool{}}
}

// produceWriter waits for each reply. Replies come in order, so a second request would gain nothing.
type produceWriter struct {
	wire.Conn
	timeout time.Duration
	onAck   OnAck
	// disowned holds the partitions that the node last said it does not lead.
	disowned map[Partition]bool
	errors   int
}

func (w *produceWriter) Write(ctx context.Context, partitions []Partition, value []byte) {
	sent := time.Now()
	answers, err := w.Produce(ctx, partitions, value, w.timeout)
	for _, partition := range partitions {
		answer, answered := answers[partition]
		switch {
		case answered && answer == nil:
			delete(w.disowned, partition)
			w.onAck(partition, sent)
		case answer == kerr.NotLeaderForPartition || errors.Is(err, syscall.ECONNREFUSED):
			w.disowned[partition] = true
		case !w.disowned[partition] && ctx.Err() == nil:
			w.errors++
		}
	}
}

func (w *produceWriter) DeliveryErrors() int { return w.errors }
