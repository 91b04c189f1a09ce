package queues

import (
	"context"
	"time"

	"plait/bench/internal/await"
	"plait/bench/internal/system"
	"plait/bench/internal/wire"
)

const heartbeatInterval = 5 * time.Second

// shareGroup serves Plait and Kafka alike.
type shareGroup struct{ *wire.ShareGroup }

func openShareGroup(ctx context.Context, cluster *system.Cluster, name string) (queue, error) {
	topic, err := cluster.CreateTopic(ctx, lanes)
	if err != nil {
		return nil, err
	}
	group := &wire.ShareGroup{Brokers: cluster.Addresses(), Name: name, Topic: topic.Name}
	if err := group.Begin(ctx); err != nil {
		return nil, err
	}
	if err := await.Until(ctx, patience, group.Heartbeat); err != nil {
		return nil, err
	}
	go func() {
		for await.Sleep(ctx, heartbeatInterval) == nil {
			_ = group.Heartbeat(ctx) // The workers fail if it matters.
		}
	}()
	return shareGroup{group}, nil
}

func (g shareGroup) producer(ctx context.Context, lane int) (func([][]byte) error, error) {
	partition := wire.Partition{Topic: g.Topic, Index: int32(lane)}
	route := wire.ToLeader(g.Brokers, partition)
	var batch []byte
	return func(jobs [][]byte) error {
		if jobs == nil {
			route.Close()
			return nil
		}
		batch = wire.AppendBatch(batch[:0], wire.NoProducer, len(jobs), func(i int) []byte { return jobs[i] })
		return route.Do(ctx, func(ctx context.Context, conn *wire.Conn) error {
			_, err := conn.Append(ctx, partition, batch)
			return err
		})
	}, nil
}

func (g shareGroup) work(ctx context.Context, lane, limit int, done func(uint64)) error {
	session := g.Session(int32(lane), limit)
	defer session.Close()
	var held, next []uint64
	for {
		if err := session.Next(ctx, func(job []byte) { next = append(next, idOf(job)) }); err != nil {
			return err
		}
		for _, id := range held {
			done(id)
		}
		held, next = next, held[:0]
	}
}
