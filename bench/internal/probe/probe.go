package probe

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"plait/bench/internal/await"
	"plait/bench/internal/system"
)

const (
	// Interval is how often each node is tried.
	Interval = 5 * time.Millisecond
	// writeTimeout is how long a node may sit on a write before it is tried on a new connection.
	writeTimeout = 5 * time.Second
	// sweepPartitions is the most partitions in one request of a sweep.
	sweepPartitions = 500
)

var probeValue = []byte("probe")

// Watch writes to the partitions through every node, over and over, until it is stopped.
// Stopping it gives the count of delivery errors.
func Watch(ctx context.Context, cluster *system.Cluster, partitions []system.Partition, gaps *Gaps[system.Partition]) (stop func() int) {
	return start(ctx, cluster, recordIn(gaps), func(*system.Node, int) ([]system.Partition, []byte) {
		return partitions, probeValue
	})
}

// Sweep writes through every node to the partitions that gaps follows, until each has acknowledged
// once. There may be too many to write to every few milliseconds.
func Sweep(ctx context.Context, cluster *system.Cluster, gaps *Gaps[system.Partition], limit time.Duration) error {
	began := time.Now()
	defer start(ctx, cluster, recordIn(gaps), func(*system.Node, int) ([]system.Partition, []byte) {
		return gaps.Behind(began, sweepPartitions), probeValue
	})()
	return await.Until(ctx, limit, func(context.Context) error { return gaps.Served(began) })
}

// Load offers the cluster up to bytesPerSecond, spread over the partitions, each at the leader given.
func Load(ctx context.Context, cluster *system.Cluster, leaders map[system.Partition]system.Leader, bytesPerSecond int64) (stop func() int) {
	const partitionsPerRequest = 16
	noise := make([]byte, bytesPerSecond/int64(time.Second/Interval)/system.Size)
	rand.Read(noise)
	led := map[*system.Node][]system.Partition{}
	for _, node := range cluster.Nodes {
		led[node] = system.LedBy(node, leaders)
	}
	return start(ctx, cluster, func(system.Partition, time.Time) {}, func(node *system.Node, turn int) ([]system.Partition, []byte) {
		if len(led[node]) == 0 {
			return nil, nil
		}
		partitions := make([]system.Partition, min(len(led[node]), partitionsPerRequest))
		for i := range partitions {
			partitions[i] = led[node][(turn*len(partitions)+i)%len(led[node])]
		}
		return partitions, noise[:len(noise)/len(partitions)]
	})
}

func recordIn(gaps *Gaps[system.Partition]) system.OnAck {
	return func(partition system.Partition, sent time.Time) { gaps.Ack(partition, sent, time.Now()) }
}

// start gives each node a writer of its own, so that one which hangs holds up no other.
func start(ctx context.Context, cluster *system.Cluster, onAck system.OnAck, next func(node *system.Node, turn int) ([]system.Partition, []byte)) (stop func() int) {
	ctx, cancel := context.WithCancel(ctx)
	var writers sync.WaitGroup
	var errors atomic.Int64
	for _, node := range cluster.Nodes {
		writers.Go(func() {
			writer := cluster.Writer(node, writeTimeout, onAck)
			defer writer.Close()
			if counter, ok := writer.(system.ErrorCounter); ok {
				defer func() { errors.Add(int64(counter.DeliveryErrors())) }()
			}
			ticker := time.NewTicker(Interval)
			defer ticker.Stop()
			for turn := 0; ctx.Err() == nil; turn++ {
				if partitions, value := next(node, turn); len(partitions) > 0 {
					writer.Write(ctx, partitions, value)
				}
				select {
				case <-ticker.C:
				case <-ctx.Done():
				}
			}
		})
	}
	return func() int {
		cancel()
		writers.Wait()
		return int(errors.Load())
	}
}

// WriteOnce writes a record to each partition, to show that all of them work.
func WriteOnce(ctx context.Context, cluster *system.Cluster, partitions []system.Partition, limit time.Duration) error {
	return Sweep(ctx, cluster, NewGaps(partitions...), limit)
}
