// Package clients measures the gap that stock clients see, at their defaults, when a leader goes.
package clients

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strings"
	"syscall"
	"time"

	"plait/bench/internal/peers"
	"plait/bench/internal/probe"
	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

// Options are the suite's flags.
type Options struct {
	Clients []string
	// Faults may name others too, which this suite passes over.
	Faults     []string
	Trials     int
	PeerTrials int
	GiveUp     time.Duration
}

type fault struct {
	name, label string
	signal      syscall.Signal
}

var faults = []fault{{"term", "SIGTERM", syscall.SIGTERM}, {"kill", "SIGKILL", syscall.SIGKILL}}

// Run builds the clients in dir, and runs them side by side against each system.
func Run(ctx context.Context, systems []system.System, dir string, cache peers.Cache, o Options) report.Page {
	var failures []error
	producers := map[string]producer{}
	var built []string
	for _, name := range o.Clients {
		if p, err := build(ctx, name, dir, cache); err != nil {
			failures = append(failures, fmt.Errorf("building the %s producer: %w", name, err))
		} else {
			producers[name], built = p, append(built, name)
		}
	}
	o.Clients = built
	var samples []sample
	for _, s := range systems {
		if ctx.Err() != nil || len(built) == 0 {
			break
		}
		log.Printf("%s: starting a cluster", s.Label)
		err := s.With(ctx, system.Needs{}, func(ctx context.Context, cluster *system.Cluster) error {
			found, err := o.measure(ctx, cluster, producers)
			samples = append(samples, found...)
			return err
		})
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", s.Label, err))
		}
	}
	page := o.page(systems, samples)
	page.Failures = failures
	return page
}

func (o Options) measure(ctx context.Context, cluster *system.Cluster, producers map[string]producer) ([]sample, error) {
	s := cluster.System
	trials := o.PeerTrials
	if s.Name == system.Plait {
		trials = o.Trials
	}
	var samples []sample
	for _, f := range faults {
		for n := 1; n <= trials && slices.Contains(o.Faults, f.name); n++ {
			found, err := o.trial(ctx, cluster, producers, f)
			samples = append(samples, found...)
			for _, seen := range found {
				log.Printf("%s, %s, trial %d: %s %.0f ms, %d errors", s.Label, f.name, n, seen.Client, seen.GapMillis, seen.Errors)
			}
			if err != nil {
				return samples, fmt.Errorf("%s, trial %d: %w", f.name, n, err)
			}
		}
	}
	return samples, nil
}

func (o Options) page(systems []system.System, samples []sample) report.Page {
	table := report.Table{Header: []string{"Fault", "Client", "System", "Trials", "Median ms", "Worst ms", "Delivery errors"}}
	chart := report.Chart{Name: "median", Title: "Median gap that a stock client sees, ms", Logarithmic: true}
	for _, f := range faults {
		for _, client := range o.Clients {
			for _, s := range systems {
				var gaps []float64
				var errors int
				var label string
				for _, seen := range samples {
					if seen.Fault == f.name && seen.Client == client && seen.System == s.Name {
						gaps, errors = append(gaps, seen.GapMillis), errors+seen.Errors
						label = strings.TrimSpace(client + " " + seen.Version)
					}
				}
				if len(gaps) > 0 {
					table.Add(f.label, label, s.Label, fmt.Sprint(len(gaps)),
						report.Number(stats.Median(gaps)), report.Number(slices.Max(gaps)), fmt.Sprint(errors))
					chart.Add(f.label+", "+label, s.Label, stats.Median(gaps))
				}
			}
		}
	}
	return report.Page{
		Title: "Failover, as stock clients see it",
		Method: fmt.Sprintf("The longest gap between deliveries, for clients at their default settings "+
			"that each write a record every %s to one partition, whose leader is signalled.", probe.Interval),
		Tables: []report.Table{table},
		Charts: []report.Chart{chart},
		Data:   samples,
	}
}
