package failover

import (
	"context"
	"errors"
	"fmt"
	"time"

	"plait/bench/internal/await"
	"plait/bench/internal/network"
	"plait/bench/internal/probe"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

const (
	// leadIn is how long the load runs before the fault.
	leadIn = 200 * time.Millisecond
	// tail is how long writes must go on after they resume, in case the new leader does not last.
	tail = 100 * time.Millisecond
	// creepTime is how long a creeping fault is given to show, and creepTail how long then to bite.
	creepTime = 2500 * time.Millisecond
	creepTail = 250 * time.Millisecond
)

// errNoRecovery means that writes did not resume while the fault lasted. That is a finding.
var errNoRecovery = errors.New("writes did not resume")

// trial is one fault on one cluster.
type trial struct {
	options Options
	fault   Fault
	number  int
	idle    bool
	cluster *system.Cluster

	leaders    map[system.Partition]system.Leader
	controller *system.Node
	victim     *system.Node
	watched    []system.Partition
	connection network.Connection
	injected   time.Time
}

// sample is what a trial found.
type sample struct {
	Idle         bool    `json:"idle"`
	Victim       int     `json:"victim"`
	OnController bool    `json:"victim_led_the_controller"`
	Partitions   int     `json:"partitions_watched"`
	GapMillis    float64 `json:"gap_ms"`
	// Errors counts the writes that a leader neither acknowledged nor sent elsewhere.
	Errors int `json:"delivery_errors"`
	// Unrecovered means that the gap was still open when the trial gave up.
	Unrecovered bool `json:"unrecovered,omitempty"`
	// ShownMillis is when Plait's health first showed a creeping fault, if it did.
	ShownMillis float64 `json:"shown_in_health_ms,omitempty"`
}

// measure injects the fault, and returns once writes have resumed or the trial has given up.
func (t *trial) measure(ctx context.Context) (sample, error) {
	s := sample{Idle: t.idle, Victim: t.victim.ID, OnController: t.victim == t.controller, Partitions: len(t.watched)}
	if !t.idle {
		defer probe.Load(ctx, t.cluster, t.leaders, t.options.LoadBytes)()
	}
	gaps := probe.NewGaps(t.watched...)
	var err error
	if t.fault.victim == leaderOfMost {
		err = t.sweep(ctx, gaps)
	} else {
		err = t.watch(ctx, gaps, &s)
	}
	s.GapMillis = stats.Millis(gaps.Longest())
	if errors.Is(err, errNoRecovery) && ctx.Err() == nil {
		s.GapMillis, s.Unrecovered = stats.Millis(t.options.GiveUp), true
		err = nil
	}
	return s, err
}

// watch measures the longest gap in a steady stream of writes.
func (t *trial) watch(ctx context.Context, gaps *probe.Gaps[system.Partition], s *sample) error {
	servedAfter := func(when time.Time) error {
		return await.Until(ctx, t.options.GiveUp, func(context.Context) error { return gaps.Served(when) })
	}
	write := func() (stop func()) {
		finish := probe.Watch(ctx, t.cluster, t.watched, gaps)
		return func() { s.Errors = finish() }
	}
	if !t.idle {
		defer write()()
		if err := servedAfter(time.Now().Add(leadIn)); err != nil {
			return fmt.Errorf("before the fault: %w", err)
		}
	}
	if err := t.inject(ctx, gaps); err != nil {
		return err
	}
	if t.idle {
		defer write()()
	}

	// Only a write sent after the fault has taken hold shows that the cluster has got over it.
	if t.fault.ends {
		exit, cancel := context.WithTimeout(ctx, t.options.GiveUp)
		defer cancel()
		if err := t.victim.Wait(exit); err != nil {
			return fmt.Errorf("node %d did not exit: %w", t.victim.ID, err)
		}
	}
	held := time.Now()
	if t.fault.creeping {
		s.ShownMillis = stats.Millis(t.awaitUnhealthy(ctx))
		held = time.Now().Add(creepTail)
	}
	if servedAfter(held) != nil || servedAfter(time.Now().Add(tail)) != nil {
		return errNoRecovery
	}
	return nil
}

// sweep measures the time from the fault until the last of the victim's partitions is writable.
func (t *trial) sweep(ctx context.Context, gaps *probe.Gaps[system.Partition]) error {
	if !t.idle {
		if err := await.Sleep(ctx, leadIn); err != nil {
			return err
		}
	}
	if err := t.inject(ctx, gaps); err != nil {
		return err
	}
	if probe.Sweep(ctx, t.cluster, gaps, t.options.GiveUp) != nil {
		return errNoRecovery
	}
	return nil
}

// inject starts the clock first, so the time taken to cause the fault counts against the system.
func (t *trial) inject(ctx context.Context, gaps *probe.Gaps[system.Partition]) error {
	t.injected = time.Now()
	gaps.Begin(t.injected)
	return t.fault.inject(ctx, t)
}

// awaitUnhealthy returns how long after the fault any Plait node first called the cluster unhealthy.
// It returns zero after creepTime if none did, or if the system is another.
func (t *trial) awaitUnhealthy(ctx context.Context) time.Duration {
	ctx, cancel := context.WithDeadline(ctx, t.injected.Add(creepTime))
	defer cancel()
	shown := make(chan time.Duration, system.Size)
	if t.cluster.System.Name == system.Plait {
		for _, node := range t.cluster.Nodes {
			go func() {
				for await.Sleep(ctx, 20*time.Millisecond) == nil {
					if health, err := system.PlaitHealth(ctx, node); err == nil && !health.Healthy {
						shown <- time.Since(t.injected)
						return
					}
				}
			}()
		}
	}
	select {
	case after := <-shown:
		return after
	case <-ctx.Done():
		return 0
	}
}

// heal undoes the fault, and waits until the cluster is whole.
func (t *trial) heal(ctx context.Context) error {
	if t.fault.heal != nil {
		if err := t.fault.heal(ctx, t); err != nil {
			return err
		}
	}
	if t.fault.drill {
		if err := await.Sleep(ctx, time.Until(t.injected.Add(t.options.DrillTime))); err != nil {
			return err
		}
	}
	if t.fault.ends {
		if err := t.victim.Wait(ctx); err != nil {
			return err
		}
	}
	t.victim.AllowExit(!t.victim.Running())
	if t.fault.ends || t.fault.drill && !t.victim.Running() {
		if err := t.victim.Start(); err != nil {
			return err
		}
	}
	return t.cluster.AwaitHealthy(ctx)
}
