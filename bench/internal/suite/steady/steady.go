// Package steady counts the elections that a saturating load causes. There should be none.
package steady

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

const (
	electionsMetric = "plait_elections_total"
	// witnessPartitions last the whole run, so that an election between two topics is seen as well.
	witnessPartitions = 3
	// topicsOfRoom allows for deleted topics that the brokers have yet to reclaim.
	topicsOfRoom = 2
)

// Options are the suite's flags.
type Options struct {
	Shape load.Shape
	Time  time.Duration
	// TopicBytes is how much a topic takes before the load moves to a fresh one.
	TopicBytes int64
}

type result struct {
	System string `json:"system"`
	Bytes  int64  `json:"bytes"`
	// Seconds leaves out the pauses between topics.
	Seconds           float64   `json:"seconds_under_load"`
	Rates             []float64 `json:"mib_per_second_by_topic"`
	EpochChanges      int       `json:"leader_epoch_changes"`
	ControllerChanges int       `json:"controller_changes"`
	// Counted is the growth of Plait's own counter, apart from the first elections of new topics.
	Counted         float64 `json:"elections_counted_by_plait"`
	PeakMemoryBytes int64   `json:"largest_node_peak_memory_bytes"`
}

// Run loads each system on a fresh cluster.
func Run(ctx context.Context, systems []system.System, o Options) report.Page {
	page := report.Page{
		Title: "Elections under load",
		Method: fmt.Sprintf("Records of %d bytes go to %d partitions at full speed for %s, and are read back and checked. "+
			"After each %.0f MiB the load moves to a fresh topic, and the old one is deleted.",
			o.Shape.RecordBytes, o.Shape.Partitions, o.Time, stats.MiB(o.TopicBytes)),
	}
	table := report.Table{Header: []string{
		"System", "Loaded for s", "GiB", "MiB/s", "Leader epoch changes", "Controller changes", "`" + electionsMetric + "`", "Peak MiB a node",
	}}
	var results []result
	for _, s := range systems {
		r := result{System: s.Name}
		err := s.With(ctx, system.Needs{}, func(ctx context.Context, cluster *system.Cluster) error { return o.measure(ctx, cluster, &r) })
		if err != nil {
			page.Failures = append(page.Failures, fmt.Errorf("%s: %w", s.Label, err))
		}
		if r.Bytes == 0 {
			continue
		}
		results = append(results, r)
		counted := ""
		if s.Name == system.Plait {
			counted = fmt.Sprint(r.Counted)
		}
		table.Add(s.Label, report.Number(r.Seconds), report.Number(stats.MiB(r.Bytes)/1024), report.Number(stats.MiB(r.Bytes)/r.Seconds),
			fmt.Sprint(r.EpochChanges), fmt.Sprint(r.ControllerChanges), counted, report.Number(stats.MiB(r.PeakMemoryBytes)))
	}
	page.Tables, page.Data = []report.Table{table}, results
	return page
}

func (o Options) measure(ctx context.Context, cluster *system.Cluster, r *result) error {
	witness, err := cluster.CreateTopic(ctx, witnessPartitions)
	if err != nil {
		return err
	}
	last, err := observe(ctx, cluster, witness)
	if err != nil {
		return err
	}
	for r.Seconds < o.Time.Seconds() {
		if last, err = o.fillTopic(ctx, cluster, witness, last, r); err != nil {
			return err
		}
		log.Printf("%s: %.0f s, %.0f MiB/s, %d epoch changes so far", cluster.System.Label, r.Seconds, r.Rates[len(r.Rates)-1], r.EpochChanges)
	}
	return nil
}

// fillTopic takes one topic from creation to deletion, and returns the view at the end of its load.
func (o Options) fillTopic(ctx context.Context, cluster *system.Cluster, witness system.Topic, last view, r *result) (view, error) {
	if err := disk.Require(cluster.Dir, topicsOfRoom*system.Size*o.TopicBytes); err != nil {
		return view{}, err
	}
	topic, err := cluster.CreateTopic(ctx, o.Shape.Partitions)
	if err != nil {
		return view{}, err
	}
	before, err := observe(ctx, cluster, witness, topic)
	if err != nil {
		return view{}, err
	}
	run, err := load.Run(ctx, load.Spec{
		Shape: o.Shape, Brokers: cluster.Addresses(), Topic: topic.Name, MaxBytes: o.TopicBytes,
		MaxTime: o.Time - time.Duration(r.Seconds*float64(time.Second)),
	})
	if err != nil {
		return view{}, err
	}
	after, err := observe(ctx, cluster, witness, topic)
	if err != nil {
		return view{}, err
	}
	r.Bytes += run.Bytes
	r.Seconds += run.Elapsed.Seconds()
	r.Rates = append(r.Rates, stats.MiB(run.Bytes)/run.Elapsed.Seconds())
	r.compare(last, before)
	r.compare(before, after)
	r.Counted += after.counted - before.counted
	usages, err := cluster.Usage()
	if err != nil {
		return view{}, err
	}
	for _, usage := range usages {
		r.PeakMemoryBytes = max(r.PeakMemoryBytes, usage.PeakResidentBytes)
	}
	return after, cluster.DeleteTopics(ctx, topic)
}

// view is who leads what at one moment.
type view struct {
	leaders    map[system.Partition]system.Leader
	controller *system.Node
	counted    float64
}

func observe(ctx context.Context, cluster *system.Cluster, topics ...system.Topic) (v view, err error) {
	if v.leaders, err = cluster.Leaders(ctx, topics...); err != nil {
		return v, err
	}
	if v.controller, err = cluster.Controller(ctx); err != nil || cluster.System.Name != system.Plait {
		return v, err
	}
	for _, node := range cluster.Nodes {
		count, err := system.PlaitMetric(ctx, node, electionsMetric)
		if err != nil {
			return v, err
		}
		v.counted += count
	}
	return v, nil
}

// compare counts the elections between two views. An epoch only rises, so none can hide between them.
func (r *result) compare(earlier, later view) {
	for partition, leader := range later.leaders {
		if was, ok := earlier.leaders[partition]; ok {
			r.EpochChanges += int(leader.Epoch - was.Epoch)
		}
	}
	if later.controller != earlier.controller {
		r.ControllerChanges++
	}
}
