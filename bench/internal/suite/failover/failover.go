// Package failover breaks the node that leads a partition, and measures how long writes stop.
package failover

import (
	"context"
	"fmt"
	"log"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"plait/bench/internal/network"
	"plait/bench/internal/report"
	"plait/bench/internal/system"
)

// Options are the suite's flags.
type Options struct {
	Faults     []Fault
	Trials     int
	PeerTrials int
	// Clusters is how many Plait clusters take turns: one is measured while the others mend and rest.
	Clusters       int
	ManyPartitions int
	// LoadBytes is offered each second in a trial under load.
	LoadBytes int64
	DrillTime time.Duration
	GiveUp    time.Duration
}

// Cuts reports whether any of the faults needs a network of the harness's own.
func (o Options) Cuts() bool {
	return slices.ContainsFunc(o.Faults, func(f Fault) bool { return f.Cuts })
}

// row is the trials of one fault on one system.
type row struct {
	Fault   string   `json:"fault"`
	System  string   `json:"system"`
	Samples []sample `json:"trials"`
}

// Run takes each system through the faults that apply to it.
func Run(ctx context.Context, systems []system.System, o Options) report.Page {
	var rows []row
	var failures []error
	for _, s := range systems {
		r := runner{options: o, system: s}
		for _, fault := range o.Faults {
			if ctx.Err() != nil || fault.drill && s.Name != system.Plait || fault.Cuts && !network.Isolated() {
				continue
			}
			samples, err := r.run(ctx, fault)
			if len(samples) > 0 {
				rows = append(rows, row{fault.Name, s.Name, samples})
			}
			if err != nil {
				err = fmt.Errorf("%s, %s: %w", s.Label, fault.Name, err)
				log.Print(err)
				failures = append(failures, err)
			}
		}
		r.close()
	}
	page := o.page(systems, rows)
	page.Failures = failures
	if o.Cuts() && !network.Isolated() {
		page.Notes = append(page.Notes, "The cuts were skipped: they need iproute2, nftables, and root or user namespaces.")
	}
	return page
}

// runner keeps one system's clusters from fault to fault.
type runner struct {
	options Options
	system  system.System
	stages  []*stage
	// turn is held by the one cluster that is being measured.
	turn sync.Mutex
}

// run stops at a trial that fails or does not recover, since the rest would each take as long.
func (r *runner) run(ctx context.Context, fault Fault) ([]sample, error) {
	trials, clusters := r.options.PeerTrials, 1
	if r.system.Name == system.Plait {
		trials, clusters = r.options.Trials, r.options.Clusters
	}
	if fault.victim == leaderOfMost {
		// Its recovery is heavy enough to disturb any other cluster.
		clusters = 1
		r.close()
		defer r.close()
	}
	for len(r.stages) < min(clusters, trials) {
		log.Printf("%s: starting a cluster", r.system.Label)
		cluster, err := r.system.Start(ctx, system.Needs{Namespaces: network.Isolated(), Drills: true})
		if err != nil {
			return nil, err
		}
		r.stages = append(r.stages, &stage{cluster: cluster})
	}

	var samples []sample
	var begun atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range r.stages {
		group.Go(func() error {
			for n := int(begun.Add(1)) - 1; n < trials; n = int(begun.Add(1)) - 1 {
				t := &trial{options: r.options, fault: fault, number: n, idle: n%2 == 0, cluster: s.cluster}
				if err := s.cluster.Guard(ctx, func(ctx context.Context) error { return r.conduct(ctx, s, t, &samples) }); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	if err != nil {
		r.close()
	}
	// A peer that does not recover has given its result. Plait has failed.
	if err == errNoRecovery && r.system.Name != system.Plait {
		err = nil
	}
	return samples, err
}

func (r *runner) conduct(ctx context.Context, s *stage, t *trial, samples *[]sample) error {
	if err := s.set(ctx, t); err != nil {
		return fmt.Errorf("preparing trial %d: %w", t.number+1, err)
	}
	r.turn.Lock()
	found, err := t.measure(ctx)
	if err == nil {
		*samples = append(*samples, found)
	}
	r.turn.Unlock()
	if err != nil {
		return fmt.Errorf("trial %d: %w", t.number+1, err)
	}
	log.Printf("%s, %s, trial %d (%s, node %d): %s ms", r.system.Label, t.fault.Name, t.number+1,
		map[bool]string{true: "idle", false: "loaded"}[t.idle], t.victim.ID, gapText(found.GapMillis, found.Unrecovered))
	if found.Unrecovered {
		return errNoRecovery
	}
	if err := t.heal(ctx); err != nil {
		return fmt.Errorf("healing after trial %d: %w", t.number+1, err)
	}
	return nil
}

func (r *runner) close() {
	for _, s := range r.stages {
		s.cluster.Close()
	}
	r.stages = nil
}
