// Package plateau checks that Plait's memory, disk and restart time stop growing under endless work.
package plateau

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"time"

	"plait/bench/internal/await"
	"plait/bench/internal/disk"
	"plait/bench/internal/load"
	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

const sampleInterval = 100 * time.Millisecond

// Options are the suite's flags.
type Options struct {
	Shape     load.Shape
	Workloads []string
	// Steps is a multiple of three.
	Steps         int
	WrittenBytes  int64
	RetainedBytes int64
	Commits       int
	Producers     int
}

// step has the means over one step's work, and the restart that followed it.
type step struct {
	Seconds       float64 `json:"seconds_of_work"`
	MemoryMiB     float64 `json:"memory_mib"`
	DiskMiB       float64 `json:"disk_mib"`
	RestartMillis float64 `json:"restart_until_ready_ms"`
}

type result struct {
	Workload string           `json:"workload"`
	Work     string           `json:"work"`
	Steps    []step           `json:"steps"`
	Trends   map[string]trend `json:"trends"`
}

// Run gives each workload a fresh cluster.
func Run(ctx context.Context, plait system.System, o Options) report.Page {
	var results []result
	var failures []error
	for _, name := range o.Workloads {
		r := result{Workload: name}
		err := plait.With(ctx, system.Needs{}, func(ctx context.Context, cluster *system.Cluster) error { return o.measure(ctx, cluster, &r) })
		if err != nil {
			failures = append(failures, fmt.Errorf("%s, after %d steps: %w", name, len(r.Steps), err))
		} else {
			results = append(results, r)
		}
	}
	page := o.page(results)
	page.Failures = failures
	return page
}

func (o Options) measure(ctx context.Context, cluster *system.Cluster, r *result) error {
	w, err := prepare[r.Workload](o, ctx, cluster)
	if err != nil {
		return err
	}
	r.Work = w.description
	// A restart would hide a leak, so one node takes them all and the others are watched.
	victim, watched := cluster.Nodes[system.Size-1], cluster.Nodes[:system.Size-1]
	for len(r.Steps) < o.Steps {
		s, err := sampleDuring(ctx, watched, w.step)
		if err != nil {
			return err
		}
		// With no pause, since an idle node writes a checkpoint and then has nothing to replay.
		victim.Kill()
		start := time.Now()
		if err := victim.Start(); err != nil {
			return err
		}
		if err := cluster.AwaitReady(ctx, victim); err != nil {
			return err
		}
		s.RestartMillis = stats.Millis(time.Since(start))
		if err := cluster.AwaitHealthy(ctx); err != nil {
			return err
		}
		r.Steps = append(r.Steps, s)
		log.Printf("%s, step %d of %d: %.1f s, %.0f MiB of memory, %.0f MiB of disk, restart in %.0f ms",
			r.Workload, len(r.Steps), o.Steps, s.Seconds, s.MemoryMiB, s.DiskMiB, s.RestartMillis)
	}
	r.Trends = map[string]trend{}
	for _, f := range figures {
		r.Trends[f.name] = trendOf(stats.Of(r.Steps, f.of))
	}
	return w.check(ctx)
}

// sampleDuring does the work, and samples the nodes all the while and once more at its end.
func sampleDuring(ctx context.Context, nodes []*system.Node, work func(context.Context) error) (step, error) {
	start := time.Now()
	working, finish := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() {
		defer finish()
		done <- work(working)
	}()
	var memory, used []float64
	var err error
	for more := true; more && err == nil; {
		more = await.Sleep(working, sampleInterval) == nil
		var memoryBytes, diskBytes int64
		memoryBytes, diskBytes, err = largest(nodes)
		memory, used = append(memory, stats.MiB(memoryBytes)), append(used, stats.MiB(diskBytes))
	}
	finish()
	s := step{Seconds: time.Since(start).Seconds()}
	s.MemoryMiB, _ = stats.Mean(memory)
	s.DiskMiB, _ = stats.Mean(used)
	return s, cmp.Or(err, <-done)
}

func largest(nodes []*system.Node) (memoryBytes, diskBytes int64, err error) {
	for _, node := range nodes {
		usage, err := node.Usage()
		if err != nil {
			return 0, 0, err
		}
		used, err := disk.Used(node.Dir)
		if err != nil {
			return 0, 0, err
		}
		memoryBytes, diskBytes = max(memoryBytes, usage.ResidentBytes), max(diskBytes, used)
	}
	return memoryBytes, diskBytes, nil
}
