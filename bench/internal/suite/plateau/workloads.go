package plateau

import (
	"context"
	"fmt"

	"plait/bench/internal/await"
	"plait/bench/internal/bulk"
	"plait/bench/internal/disk"
	"plait/bench/internal/load"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
	"plait/bench/internal/wire"
)

const (
	commitGroups      = 100
	commitPartitions  = 100
	pipelinedRequests = 250
	// producersRetainedBytes, in each partition, keeps the producers' records from growing the disk.
	producersRetainedBytes = 256 << 10
)

// Workloads lists the names by which workloads are chosen.
var Workloads = []string{"retention", "commits", "producers"}

var prepare = map[string]func(Options, context.Context, *system.Cluster) (workload, error){
	"retention": Options.retention, "commits": Options.commits, "producers": Options.producers,
}

// workload is work that a cluster should be able to take for ever.
type workload struct {
	description string
	// step does an equal share of it, and keeps no connection over the restart that follows.
	step func(context.Context) error
	// check fails unless the cluster holds what the steps should have left.
	check func(context.Context) error
}

func (o Options) retainingTopic(ctx context.Context, cluster *system.Cluster, partitionBytes int64) (system.Topic, error) {
	return cluster.CreateTopicWith(ctx, o.Shape.Partitions, map[string]string{"retention.bytes": fmt.Sprint(partitionBytes)})
}

// share divides total among the steps and the workers, rounding up.
func (o Options) share(total, workers int) int { return (total-1)/(o.Steps*workers) + 1 }

func (o Options) retention(ctx context.Context, cluster *system.Cluster) (workload, error) {
	// Room for all of it, in case retention is what fails.
	if err := disk.Require(cluster.Dir, system.Size*o.WrittenBytes); err != nil {
		return workload{}, err
	}
	topic, err := o.retainingTopic(ctx, cluster, o.RetainedBytes/int64(o.Shape.Partitions))
	job := bulk.NewJob(cluster, topic, load.NewRecords(o.Shape.RecordBytes), max(1, o.WrittenBytes/int64(o.Steps)))
	return workload{
		description: fmt.Sprintf("%.0f MiB of %d-byte records go at full speed to %d partitions, whose `retention.bytes` add up to %.0f MiB",
			stats.MiB(job.Bytes())*float64(o.Steps), o.Shape.RecordBytes, topic.Partitions, stats.MiB(o.RetainedBytes)),
		step: job.Produce,
		check: func(ctx context.Context) error {
			// These batches are not idempotent, so one that is retried may be written twice.
			return checkEnds(ctx, cluster, topic, func(end int64) bool { return end >= job.PerPartition*int64(o.Steps) })
		},
	}, err
}

func (o Options) commits(ctx context.Context, cluster *system.Cluster) (workload, error) {
	topic, err := cluster.CreateTopic(ctx, commitPartitions)
	requests := o.share(o.Commits, commitGroups*commitPartitions)
	groups := make([]*wire.Group, commitGroups)
	for i := range groups {
		groups[i] = wire.NewGroup(cluster.Addresses(), fmt.Sprintf("group-%d", i), topic.Name, commitPartitions)
	}
	repeat := func(times int, do func(*wire.Group, context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			return await.Each(ctx, len(groups), func(ctx context.Context, i int) error {
				defer groups[i].Close()
				for range times {
					if err := do(groups[i], ctx); err != nil {
						return err
					}
				}
				return nil
			})
		}
	}
	return workload{
		description: fmt.Sprintf("%d groups without members commit %d offsets, %d to a request",
			commitGroups, requests*o.Steps*commitGroups*commitPartitions, commitPartitions),
		step:  repeat(requests, (*wire.Group).Commit),
		check: repeat(1, (*wire.Group).Check),
	}, err
}

func (o Options) producers(ctx context.Context, cluster *system.Cluster) (workload, error) {
	topic, err := o.retainingTopic(ctx, cluster, producersRetainedBytes)
	each := o.share(o.Producers, o.Shape.Partitions)
	return workload{
		description: fmt.Sprintf("%d idempotent producers each ask for an id, and write one small record to one of %d partitions, "+
			"which each retain %d KiB. They share a connection for each partition, with %d requests in flight",
			each*o.Steps*topic.Partitions, topic.Partitions, producersRetainedBytes>>10, pipelinedRequests),
		step: func(ctx context.Context) error {
			return eachLeader(ctx, cluster, topic, func(ctx context.Context, route *wire.Route, partition system.Partition) error {
				for left := each; left > 0; left -= pipelinedRequests {
					if err := comeAndGo(ctx, route, partition, min(left, pipelinedRequests)); err != nil {
						return err
					}
				}
				return nil
			})
		},
		check: func(ctx context.Context) error {
			// An id that was given out twice would have had its record taken for a retry.
			return checkEnds(ctx, cluster, topic, func(end int64) bool { return end == int64(each*o.Steps) })
		},
	}, err
}

var smallValue = []byte("short-lived")

func comeAndGo(ctx context.Context, route *wire.Route, partition system.Partition, count int) error {
	var batches [][]byte
	return route.Do(ctx, func(ctx context.Context, conn *wire.Conn) error {
		// A retry sends the same batches.
		if batches == nil {
			producers, err := conn.NewProducers(ctx, count)
			if err != nil {
				return err
			}
			for _, producer := range producers {
				batches = append(batches, wire.AppendBatch(nil, producer, 1, func(int) []byte { return smallValue }))
			}
		}
		_, err := conn.Append(ctx, partition, batches...)
		return err
	})
}

// checkEnds finds where each partition ends by writing one more record to it.
func checkEnds(ctx context.Context, cluster *system.Cluster, topic system.Topic, right func(end int64) bool) error {
	batch := wire.AppendBatch(nil, wire.NoProducer, 1, func(int) []byte { return smallValue })
	return eachLeader(ctx, cluster, topic, func(ctx context.Context, route *wire.Route, partition system.Partition) error {
		return route.Do(ctx, func(ctx context.Context, conn *wire.Conn) error {
			end, err := conn.Append(ctx, partition, batch)
			if err == nil && !right(end) {
				err = fmt.Errorf("partition %d ends at offset %d, which is not what was written", partition.Index, end)
			}
			return err
		})
	})
}

func eachLeader(ctx context.Context, cluster *system.Cluster, topic system.Topic, work func(context.Context, *wire.Route, system.Partition) error) error {
	return await.Each(ctx, topic.Partitions, func(ctx context.Context, index int) error {
		partition := system.Partition{Topic: topic.Name, Index: int32(index)}
		route := wire.ToLeader(cluster.Addresses(), partition)
		defer route.Close()
		return work(ctx, route, partition)
	})
}
