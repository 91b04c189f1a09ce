// Package backlog measures a read that has to go to the disk, and what it does to producers.
package backlog

import (
	"context"
	"fmt"
	"log"
	"runtime"
	"time"

	"plait/bench/internal/await"
	"plait/bench/internal/bulk"
	"plait/bench/internal/disk"
	"plait/bench/internal/load"
	"plait/bench/internal/process"
	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

// patience bounds one write or read of the backlog.
const patience = 2 * time.Minute

// Options are the suite's flags.
type Options struct {
	Shape load.Shape
	Bytes int64
	// FillerBytes are written after the backlog, to push it out of a broker's own cache.
	FillerBytes int64
	// Rate is the producer's, in records a second.
	Rate      int
	Reads     int
	QuietTime time.Duration
	WarmJVM   time.Duration
}

type result struct {
	System string    `json:"system"`
	Rates  []float64 `json:"mib_per_second"`
	// FromDisk is what the nodes read from disk, for each byte of the backlog.
	FromDisk []float64     `json:"share_read_from_disk"`
	Before   stats.Latency `json:"producer_before"`
	During   stats.Latency `json:"producer_during"`

	label string
}

// Run measures each system on a fresh cluster.
func Run(ctx context.Context, systems []system.System, o Options) report.Page {
	// With threads to spare, the producer waits for the kernel as another process would, and not
	// for the reader's goroutines.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + system.Size))
	blank := func(s system.System) result { return result{System: s.Name, label: s.Label} }
	results, failures := system.MeasureEach(ctx, systems, blank, o.measure)
	page := o.page(results)
	page.Failures = failures
	return page
}

func (o Options) measure(ctx context.Context, cluster *system.Cluster, r *result) error {
	if err := disk.Require(cluster.Dir, 2*system.Size*(o.Bytes+o.FillerBytes)); err != nil {
		return err
	}
	log.Printf("%s: writing the backlog, and warming up", r.label)
	backlog, err := o.fill(ctx, cluster, o.Bytes)
	if err != nil {
		return err
	}
	filler, err := o.fill(ctx, cluster, o.FillerBytes)
	if err != nil {
		return err
	}
	_, err = o.pace(ctx, cluster, func(ctx context.Context) error {
		end := time.Now().Add(cluster.System.Warming(o.WarmJVM))
		if err := filler.Fetch(ctx); err != nil {
			return err
		}
		return await.Sleep(ctx, time.Until(end))
	})
	if err != nil {
		return fmt.Errorf("warming up: %w", err)
	}
	before, during := make([][]time.Duration, o.Reads), make([][]time.Duration, o.Reads)
	for i := range o.Reads {
		if before[i], err = o.pace(ctx, cluster, func(ctx context.Context) error { return await.Sleep(ctx, o.QuietTime) }); err != nil {
			return err
		}
		if during[i], err = o.pace(ctx, cluster, func(ctx context.Context) error { return read(ctx, backlog, r) }); err != nil {
			return err
		}
		log.Printf("%s: read at %.0f MiB/s", r.label, r.Rates[i])
	}
	r.Before, r.During = stats.LatencyOf(before...), stats.LatencyOf(during...)
	return nil
}

func (o Options) fill(ctx context.Context, cluster *system.Cluster, bytes int64) (bulk.Job, error) {
	topic, err := cluster.CreateTopic(ctx, o.Shape.Partitions)
	if err != nil {
		return bulk.Job{}, err
	}
	job := bulk.NewJob(cluster, topic, load.NewRecords(o.Shape.RecordBytes), bytes)
	return job, job.Produce(ctx)
}

// pace times a producer while meanwhile runs. Each turn starts alike: a fresh topic, and an empty cache.
func (o Options) pace(ctx context.Context, cluster *system.Cluster, meanwhile func(context.Context) error) ([]time.Duration, error) {
	topic, err := cluster.CreateTopic(ctx, o.Shape.Partitions)
	if err != nil {
		return nil, err
	}
	if err := disk.Evict(cluster.Dir); err != nil {
		return nil, err
	}
	ctx, cancel := await.Within(ctx, patience+o.QuietTime+o.WarmJVM)
	defer cancel()
	return load.Pace(ctx, load.Spec{Shape: o.Shape, Brokers: cluster.Addresses(), Topic: topic.Name, Rate: int64(o.Rate)}, meanwhile)
}

func read(ctx context.Context, backlog bulk.Job, r *result) error {
	before, err := diskReadBytes(backlog.Cluster)
	if err != nil {
		return err
	}
	start := time.Now()
	if err := backlog.Fetch(ctx); err != nil {
		return fmt.Errorf("reading the backlog: %w", err)
	}
	r.Rates = append(r.Rates, stats.MiB(backlog.Bytes())/time.Since(start).Seconds())
	after, err := diskReadBytes(backlog.Cluster)
	r.FromDisk = append(r.FromDisk, float64(after-before)/float64(backlog.Bytes()))
	return err
}

func diskReadBytes(cluster *system.Cluster) (total int64, err error) {
	for _, node := range cluster.Nodes {
		bytes, err := process.DiskReadBytes(node.PID())
		if err != nil {
			return 0, err
		}
		total += bytes
	}
	return total, nil
}

func (o Options) page(results []result) report.Page {
	table := report.Table{Header: []string{
		"System", "Read MiB/s", "Read from disk", "Producer p50 ms: before", "during", "Producer p99 ms: before", "during", "p99 grows by",
	}}
	rates := report.Chart{Name: "rate", Title: "A cold read, MiB/s"}
	delays := report.Chart{Name: "latency", Title: "The producer's p99, ms"}
	for _, r := range results {
		table.Add(r.label, report.Spread(r.Rates), report.Share(stats.Median(r.FromDisk), 1),
			report.Number(r.Before.P50), report.Number(r.During.P50), report.Number(r.Before.P99), report.Number(r.During.P99),
			report.Number(r.During.P99/r.Before.P99)+"x")
		rates.Add("", r.label, stats.Median(r.Rates))
		delays.Add("Before the read", r.label, r.Before.P99)
		delays.Add("During the read", r.label, r.During.P99)
	}
	return report.Page{
		Title: "A cold backlog",
		Method: fmt.Sprintf("%.0f MiB of %d-byte records go to %d partitions, and then %.0f MiB to another topic, to push them out of "+
			"a broker's own cache. With the nodes' files dropped from the page cache, one consumer reads the backlog at full speed and checks "+
			"every byte. That is done %d times, and the table has the median and range. A producer writes %d records a second "+
			"for %s before each read, and during it. Its latency runs from when a record was due to its acknowledgement. "+
			"\"Read from disk\" is what the kernel read for the nodes, as a share of the backlog: under 100%%, the read was not all cold.",
			stats.MiB(o.Bytes), o.Shape.RecordBytes, o.Shape.Partitions, stats.MiB(o.FillerBytes), o.Reads, o.Rate, o.QuietTime),
		Tables: []report.Table{table},
		Charts: []report.Chart{rates, delays},
		Data:   results,
	}
}
