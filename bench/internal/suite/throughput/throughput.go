// Package throughput measures how much each system carries, how fast it answers, and what that costs.
package throughput

import (
	"context"
	"fmt"
	"log"
	"time"

	"plait/bench/internal/disk"
	"plait/bench/internal/load"
	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

// Options are the suite's flags.
type Options struct {
	Shape    load.Shape
	MaxBytes int64
	MaxTime  time.Duration
	// Rates lists the fixed rates at which latency is measured, in records a second.
	Rates       []int64
	LatencyTime time.Duration
	Warm        time.Duration
	WarmJVM     time.Duration
	DiskTime    time.Duration
	Rounds      int
}

// round is one system's figures from one fresh cluster.
type round struct {
	Bytes           int64     `json:"bytes"`
	Seconds         float64   `json:"seconds"`
	MiBPerSecond    float64   `json:"mib_per_second"`
	BrokerCPUPerGiB float64   `json:"broker_cpu_seconds_per_gib"`
	ClientCPUPerGiB float64   `json:"client_cpu_seconds_per_gib"`
	PeakMemoryBytes int64     `json:"largest_node_peak_memory_bytes"`
	UnflushedBytes  int64     `json:"unflushed_bytes"`
	Latencies       []latency `json:"latencies"`
}

type latency struct {
	Rate int64 `json:"records_per_second"`
	// Acked and Read are keyed by the names in percentiles.
	Acked map[string]float64 `json:"acknowledged_ms"`
	Read  map[string]float64 `json:"end_to_end_ms"`
}

var percentiles = []struct {
	name  string
	share float64
}{{"p50", 0.5}, {"p99", 0.99}, {"p99.9", 0.999}}

type results struct {
	// DiskLimits has a figure for each round, unless it was not measured.
	DiskLimits []float64          `json:"disk_limit_mib_per_second"`
	Rounds     map[string][]round `json:"rounds"`
}

// Run takes the systems in turn, once a round, so that a drift in the machine touches all alike.
func Run(ctx context.Context, systems []system.System, dataDir string, o Options) report.Page {
	// A cluster keeps all that it is sent, since deleting would disturb the next run.
	if err := disk.Require(dataDir, system.Size*(2*o.MaxBytes+o.pacedBytes())); err != nil {
		page := o.page(nil, results{})
		page.Failures = []error{err}
		return page
	}
	found := results{Rounds: map[string][]round{}}
	var failures []error
	for n := 0; n < o.Rounds && ctx.Err() == nil; n++ {
		if o.DiskTime > 0 {
			if limit, err := disk.Limit(ctx, dataDir, system.Size, o.MaxBytes, o.DiskTime); err != nil {
				failures = append(failures, err)
			} else {
				log.Printf("disk: %.0f MiB/s for each of %d synced writers", limit, system.Size)
				found.DiskLimits = append(found.DiskLimits, limit)
			}
		}
		for _, s := range systems {
			if ctx.Err() != nil {
				break
			}
			log.Printf("%s: starting and warming up", s.Label)
			var r round
			err := s.With(ctx, system.Needs{}, func(ctx context.Context, cluster *system.Cluster) (err error) {
				r, err = o.measure(ctx, cluster)
				return err
			})
			if err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", s.Label, err))
			} else {
				found.Rounds[s.Name] = append(found.Rounds[s.Name], r)
			}
		}
	}
	page := o.page(systems, found)
	page.Failures = failures
	return page
}

// pacedBytes bounds what one cluster is sent at fixed rates.
func (o Options) pacedBytes() int64 {
	var total int64
	for _, rate := range o.Rates {
		seconds := (o.LatencyTime + max(o.Warm, o.WarmJVM)).Seconds()
		total += min(2*o.MaxBytes, int64(seconds*float64(rate))*int64(o.Shape.RecordBytes))
	}
	return total
}

func (o Options) measure(ctx context.Context, cluster *system.Cluster) (round, error) {
	if err := o.warm(ctx, cluster); err != nil {
		return round{}, fmt.Errorf("warming up: %w", err)
	}
	r, err := o.saturate(ctx, cluster)
	if err != nil {
		return round{}, err
	}
	for _, rate := range o.Rates {
		l, err := o.time(ctx, cluster, rate)
		if err != nil {
			return round{}, err
		}
		r.Latencies = append(r.Latencies, l)
	}
	usages, err := cluster.Usage()
	for _, usage := range usages {
		r.PeakMemoryBytes = max(r.PeakMemoryBytes, usage.PeakResidentBytes)
	}
	return r, err
}

// warm runs both kinds of load, as large requests and small ones heat different code.
func (o Options) warm(ctx context.Context, cluster *system.Cluster) error {
	left := o.Warm
	if cluster.System.JVM {
		left = o.WarmJVM
	}
	rates := append([]int64{0}, o.Rates[:min(1, len(o.Rates))]...)
	for i, rate := range rates {
		if left <= 0 {
			break
		}
		spec, err := o.prepare(ctx, cluster, rate, left/time.Duration(len(rates)-i))
		if err != nil {
			return err
		}
		result, err := load.Run(ctx, spec)
		if err != nil {
			return err
		}
		left -= result.Elapsed
	}
	return nil
}

// prepare gives a run a fresh topic, and a disk with nothing left to write.
func (o Options) prepare(ctx context.Context, cluster *system.Cluster, rate int64, limit time.Duration) (load.Spec, error) {
	topic, err := cluster.CreateTopic(ctx, o.Shape.Partitions)
	if err != nil {
		return load.Spec{}, err
	}
	spec := load.Spec{
		Shape: o.Shape, Brokers: cluster.Addresses(), SignIn: cluster.SignIn(), Topic: topic.Name,
		Rate: rate, MaxBytes: o.MaxBytes, MaxTime: limit,
	}
	return spec, disk.Flush(cluster.Dir)
}

func (o Options) saturate(ctx context.Context, cluster *system.Cluster) (round, error) {
	spec, err := o.prepare(ctx, cluster, 0, o.MaxTime)
	if err != nil {
		return round{}, err
	}
	log.Printf("%s: at full speed", cluster.System.Label)
	brokersBefore, clientBefore, err := cluster.CPU()
	if err != nil {
		return round{}, err
	}
	result, err := load.Run(ctx, spec)
	if err != nil {
		return round{}, err
	}
	brokers, client, err := cluster.CPU()
	if err != nil {
		return round{}, err
	}
	unflushed, err := disk.Unflushed(cluster.Dir)
	gib := stats.MiB(result.Bytes) / 1024
	r := round{
		Bytes:           result.Bytes,
		Seconds:         result.Elapsed.Seconds(),
		MiBPerSecond:    stats.MiB(result.Bytes) / result.Elapsed.Seconds(),
		BrokerCPUPerGiB: (brokers - brokersBefore).Seconds() / gib,
		ClientCPUPerGiB: (client - clientBefore).Seconds() / gib,
		UnflushedBytes:  unflushed,
	}
	log.Printf("%s: %.0f MiB/s for %.1f s", cluster.System.Label, r.MiBPerSecond, r.Seconds)
	return r, err
}

func (o Options) time(ctx context.Context, cluster *system.Cluster, rate int64) (latency, error) {
	spec, err := o.prepare(ctx, cluster, rate, o.LatencyTime)
	if err != nil {
		return latency{}, err
	}
	log.Printf("%s: at %d records a second", cluster.System.Label, rate)
	result, err := load.Run(ctx, spec)
	if err != nil {
		return latency{}, err
	}
	l := latency{rate, map[string]float64{}, map[string]float64{}}
	for _, p := range percentiles {
		l.Acked[p.name] = stats.Millis(stats.Quantile(result.Acked, p.share))
		l.Read[p.name] = stats.Millis(stats.Quantile(result.Read, p.share))
	}
	return l, nil
}
