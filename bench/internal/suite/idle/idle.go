// Package idle measures what partitions cost when nobody uses them.
package idle

import (
	"context"
	"fmt"
	"log"
	"maps"
	"slices"
	"syscall"
	"time"

	"plait/bench/internal/await"
	"plait/bench/internal/probe"
	"plait/bench/internal/process"
	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

const (
	// settleTime lets the partitions fall asleep before they are measured.
	settleTime = 5 * time.Second
	patience   = 3 * time.Minute
)

// Options are the suite's flags.
type Options struct {
	Partitions int
	Time       time.Duration
}

// result has the figures of the worst node, and the restart of one.
type result struct {
	label           string
	System          string  `json:"system"`
	EmptyBytes      int64   `json:"empty_node_memory_bytes"`
	CreateSeconds   float64 `json:"create_seconds"`
	CoreShare       float64 `json:"share_of_a_core"`
	BytesPerReplica float64 `json:"memory_bytes_per_replica"`
	ReadySeconds    float64 `json:"restart_until_ready_seconds"`
	HealthySeconds  float64 `json:"restart_until_healthy_seconds"`

	Scrapes []scrape `json:"scrapes,omitempty"`
}

// Run measures each system on a fresh cluster.
func Run(ctx context.Context, systems []system.System, o Options) report.Page {
	page := report.Page{
		Title: "Idle partitions",
		Method: fmt.Sprintf("%d partitions with three replicas are written to once, left for %s, and watched for %s. "+
			"CPU and memory are those of the worst node, and a replica's memory is the growth from an empty node. "+
			"Plait's metrics are then scraped, with a group that is behind in every partition. "+
			"One node is then stopped with SIGTERM, and timed from its start.", o.Partitions, settleTime, o.Time),
	}
	table := report.Table{Header: []string{
		"System", "Empty node MiB", "Creation s", "% of a core", "KiB a replica", "Restart: ready s", "Restart: healthy s",
	}}
	blank := func(s system.System) result { return result{System: s.Name, label: s.Label} }
	results, failures := system.MeasureEach(ctx, systems, blank, o.measure)
	for _, r := range results {
		table.Add(r.label, report.Number(stats.MiB(r.EmptyBytes)), report.Number(r.CreateSeconds), report.Number(100*r.CoreShare),
			report.Number(r.BytesPerReplica/1024), report.Number(r.ReadySeconds), report.Number(r.HealthySeconds))
	}
	page.Tables, page.Data, page.Failures = []report.Table{table}, results, failures
	for _, r := range results {
		if r.Scrapes != nil {
			page.Tables = append(page.Tables, scrapeTable(r.Scrapes))
		}
	}
	return page
}

func (o Options) measure(ctx context.Context, cluster *system.Cluster, r *result) error {
	s := cluster.System
	empty, err := cluster.Usage()
	if err != nil {
		return err
	}
	log.Printf("%s: creating %d partitions", s.Label, o.Partitions)
	topics, err := o.fill(ctx, cluster, r)
	if err != nil {
		return err
	}
	log.Printf("%s: watching them idle", s.Label)
	if err := o.watch(ctx, cluster, empty, r); err != nil {
		return err
	}
	if s.Name == system.Plait {
		if r.Scrapes, err = scrapeAll(ctx, cluster, topics); err != nil {
			return err
		}
	}
	log.Printf("%s: %.2f%% of a core, %.1f KiB a replica; restarting a node", s.Label, 100*r.CoreShare, r.BytesPerReplica/1024)
	return restart(ctx, cluster, r)
}

func (o Options) fill(ctx context.Context, cluster *system.Cluster, r *result) ([]system.Topic, error) {
	start := time.Now()
	topics, err := cluster.CreatePartitions(ctx, o.Partitions)
	if err != nil {
		return nil, err
	}
	r.CreateSeconds = time.Since(start).Seconds()
	leaders, err := cluster.Leaders(ctx, topics...)
	if err != nil {
		return nil, err
	}
	if err := probe.WriteOnce(ctx, cluster, slices.Collect(maps.Keys(leaders)), patience); err != nil {
		return nil, err
	}
	return topics, cluster.AwaitHealthy(ctx)
}

func (o Options) watch(ctx context.Context, cluster *system.Cluster, empty []process.Usage, r *result) error {
	usageAfter := func(pause time.Duration) ([]process.Usage, error) {
		if err := await.Sleep(ctx, pause); err != nil {
			return nil, err
		}
		return cluster.Usage()
	}
	before, err := usageAfter(settleTime)
	if err != nil {
		return err
	}
	after, err := usageAfter(o.Time)
	for i := range after {
		r.EmptyBytes = max(r.EmptyBytes, empty[i].ResidentBytes)
		r.CoreShare = max(r.CoreShare, (after[i].CPU-before[i].CPU).Seconds()/o.Time.Seconds())
		r.BytesPerReplica = max(r.BytesPerReplica, float64(after[i].ResidentBytes-empty[i].ResidentBytes)/float64(o.Partitions))
	}
	return err
}

func restart(ctx context.Context, cluster *system.Cluster, r *result) error {
	node := cluster.Nodes[0]
	if err := node.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	exit, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := node.Wait(exit); err != nil {
		return fmt.Errorf("node %d did not exit: %w", node.ID, err)
	}
	start := time.Now()
	if err := node.Start(); err != nil {
		return err
	}
	if err := cluster.AwaitReady(ctx, node); err != nil {
		return err
	}
	r.ReadySeconds = time.Since(start).Seconds()
	err := cluster.AwaitHealthy(ctx)
	r.HealthySeconds = time.Since(start).Seconds()
	return err
}
