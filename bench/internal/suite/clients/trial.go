package clients

import (
	"context"
	"fmt"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"plait/bench/internal/await"
	"plait/bench/internal/probe"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

const (
	// leadIn outlasts the five seconds for which franz-go will not refresh new metadata, so that
	// each client meets the fault as one that has long been running would.
	leadIn = 6 * time.Second
	// tail lets replies from the old leader arrive, so that they are not taken for recovery.
	tail = 500 * time.Millisecond
)

// tally is what one client has been told in one trial.
type tally struct {
	name    string
	version string
	gaps    *probe.Gaps[string]

	mutex      sync.Mutex
	errors     int
	firstError string
}

func (t *tally) delivered() {
	now := time.Now()
	t.gaps.Ack(t.name, now, now)
}

func (t *tally) failed(reason string) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.errors++; t.errors == 1 {
		t.firstError = reason
	}
}

// sample is what one client saw of one fault.
type sample struct {
	System       string  `json:"system"`
	Fault        string  `json:"fault"`
	Client       string  `json:"client"`
	Version      string  `json:"client_version,omitempty"`
	OnController bool    `json:"victim_led_the_controller"`
	GapMillis    float64 `json:"gap_ms"`
	Errors       int     `json:"delivery_errors"`
	FirstError   string  `json:"first_error,omitempty"`
}

// trial has all the clients write to one fresh partition, and signals its leader.
func (o Options) trial(ctx context.Context, cluster *system.Cluster, producers map[string]producer, f fault) ([]sample, error) {
	topic, err := cluster.CreateTopic(ctx, 1)
	if err != nil {
		return nil, err
	}
	limit := leadIn + 3*o.GiveUp
	bounded, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the trial did not end within %s", limit))
	defer cancel()
	group, running := errgroup.WithContext(bounded)
	stop := make(chan struct{})
	var tallies []*tally
	for _, name := range o.Clients {
		t := &tally{name: name, gaps: probe.NewGaps(name)}
		tallies = append(tallies, t)
		group.Go(func() error {
			if err := producers[name](running, cluster.Addresses(), topic.Name, t, stop); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	var victim, controller *system.Node
	group.Go(func() (err error) {
		if victim, controller, err = o.strike(running, cluster, topic, tallies, f.signal); err == nil {
			close(stop)
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}

	var samples []sample
	for _, t := range tallies {
		samples = append(samples, sample{
			cluster.System.Name, f.name, t.name, t.version, victim == controller,
			stats.Millis(t.gaps.Longest()), t.errors, t.firstError,
		})
	}
	if err := victim.Start(); err != nil {
		return samples, err
	}
	if err := cluster.AwaitHealthy(ctx); err != nil {
		return samples, err
	}
	return samples, cluster.DeleteTopics(ctx, topic)
}

// strike waits for the clients to settle, signals the leader, and waits for them to recover.
func (o Options) strike(ctx context.Context, cluster *system.Cluster, topic system.Topic, tallies []*tally, signal syscall.Signal) (victim, controller *system.Node, err error) {
	servedAfter := func(pause time.Duration) error {
		when := time.Now().Add(pause)
		return await.Until(ctx, pause+o.GiveUp, func(context.Context) error {
			for _, t := range tallies {
				if t.gaps.Served(when) != nil {
					return fmt.Errorf("%s has had nothing acknowledged", t.name)
				}
			}
			return nil
		})
	}
	if err := servedAfter(leadIn); err != nil {
		return nil, nil, fmt.Errorf("before the fault: %w", err)
	}
	leaders, err := cluster.Leaders(ctx, topic)
	if err != nil {
		return nil, nil, err
	}
	if controller, err = cluster.Controller(ctx); err != nil {
		return nil, nil, err
	}
	victim = cluster.Nodes[leaders[system.Partition{Topic: topic.Name}].Node-1]
	for _, t := range tallies {
		t.gaps.Begin(time.Now())
	}
	if err := victim.Signal(signal); err != nil {
		return nil, nil, err
	}
	if err := victim.Wait(ctx); err != nil {
		return nil, nil, fmt.Errorf("node %d did not exit: %w", victim.ID, err)
	}
	return victim, controller, servedAfter(tail)
}
