// Package overload offers Plait twice what it can carry, and judges how it bears that.
package overload

import (
	"context"
	"fmt"
	"slices"
	"time"

	"plait/bench/internal/await"
	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

// foundingTime lets a founder that was slow to stand take its coordinators back, which it does after
// ten seconds, and which counts as elections.
const foundingTime = 11500 * time.Millisecond

// Options are the suite's flags.
type Options struct {
	Loads  []string
	Rounds int
	// Time is how long the overload is timed. The closed loops take one and a half times that.
	Time        time.Duration
	Connections int
	// Consumers ask for records, and never read them.
	Consumers   int
	BudgetBytes int64
}

// Run tries each workload on a fresh cluster, once in each round. A broken promise is a failure.
func Run(ctx context.Context, plait system.System, o Options) report.Page {
	page := report.Page{
		Title: "Overload",
		Method: fmt.Sprintf("The best of three closed loops gives what the cluster can carry, timed before and after the overload. "+
			"Twice its highest rate is then offered for %s on a fixed schedule, over %d connections. For half as long again, %d consumers also ask for "+
			"large replies and never read them. Rates are requests a second. Memory is the peak resident size of the largest "+
			"node over its whole life, with nothing taken off, and its budget is %.0f MiB.",
			o.Time, o.Connections, o.Consumers, stats.MiB(o.BudgetBytes)),
	}
	table := report.Table{Header: []string{
		"Requests", "Before", "After", "Offered", "Carried", "Kept", "With consumers", "Blocked sockets", "Refusals", "Peak MiB", "Elections", "Records read back",
	}}
	results := map[string][]result{}
	for range o.Rounds {
		page.Failures = append(page.Failures, o.round(ctx, plait, results)...)
	}
	for _, w := range workloads {
		for _, r := range results[w.name] {
			table.Add(w.label, report.Number(r.Before), report.Number(r.After), report.Number(r.Offered), report.Number(r.Carried),
				report.Share(r.Carried, r.capacity()), report.Share(r.WithConsumers, r.capacity()), fmt.Sprint(r.Blocked), fmt.Sprint(r.Refused),
				report.Number(stats.MiB(slices.Max(r.PeakBytes))), fmt.Sprint(r.Elections), fmt.Sprint(r.Records-r.Missing))
		}
		if rounds := results[w.name]; len(rounds) > 0 {
			if err := slowdown(rounds); err != nil {
				page.Failures = append(page.Failures, fmt.Errorf("%s: %w", w.label, err))
			}
		}
	}
	page.Tables, page.Data = []report.Table{table}, results
	return page
}

// round adds one result for each workload that it could measure.
func (o Options) round(ctx context.Context, plait system.System, results map[string][]result) (failures []error) {
	trials, err := o.found(ctx, plait)
	defer func() {
		for _, t := range trials {
			t.cluster.Close()
		}
	}()
	if err != nil {
		return []error{err}
	}
	for len(trials) > 0 {
		t := trials[0]
		w, r := t.workload, result{Load: t.name}
		err := t.cluster.Guard(ctx, func(ctx context.Context) error { return t.measure(ctx, &r) })
		t.cluster.Close()
		trials[0], trials = nil, trials[1:]
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", w.label, err))
			continue
		}
		for _, fault := range r.faults(o.BudgetBytes) {
			failures = append(failures, fmt.Errorf("%s: %s", w.label, fault))
		}
		results[w.name] = append(results[w.name], r)
	}
	return failures
}

// found starts all the clusters first, so that they wait out their founding together.
func (o Options) found(ctx context.Context, plait system.System) (trials []*trial, err error) {
	for _, w := range workloads {
		if slices.Contains(o.Loads, w.name) {
			cluster, err := plait.Start(ctx, system.Needs{})
			if err != nil {
				return trials, err
			}
			trials = append(trials, &trial{Options: o, workload: w, cluster: cluster})
		}
	}
	return trials, await.Sleep(ctx, foundingTime)
}
