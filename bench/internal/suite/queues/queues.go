// Package queues measures how many jobs a second go from producers, through a work queue, to
// workers who acknowledge them.
package queues

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"plait/bench/internal/await"
	"plait/bench/internal/report"
	"plait/bench/internal/system"
)

const (
	// A lane is a partition, a stream or a quorum queue. Each node leads about one.
	lanes = system.Size
	// jobsAtOnce is how many jobs a producer writes before it waits for them to be confirmed.
	jobsAtOnce       = 100
	producersPerLane = 4
	patience         = time.Minute
)

// Options are the suite's flags.
type Options struct {
	JobBytes int
	Time     time.Duration
	WarmJVM  time.Duration
}

// shape is how the workers take their jobs.
type shape struct {
	Limit          int `json:"jobs_at_once"`
	WorkersPerLane int `json:"workers_per_lane"`
	// backlog is how many jobs of a lane may be unfinished before its producers wait.
	backlog int
}

var shapes = []shape{{jobsAtOnce, 8, 3000}, {1, 32, 1000}}

// queue is what differs between systems. Its clients last until its context ends.
type queue interface {
	// producer returns a function that writes jobs, and waits until they are confirmed. It is
	// called with none at the end.
	producer(ctx context.Context, lane int) (func(jobs [][]byte) error, error)
	// work takes up to limit jobs at a time for as long as ctx lasts, and tells done of each
	// once it is acknowledged.
	work(ctx context.Context, lane, limit int, done func(id uint64)) error
}

type figures struct {
	shape
	Rate        float64 `json:"jobs_per_second"`
	BrokerCores float64 `json:"broker_cores"`
	ClientCores float64 `json:"client_cores"`
	Repeats     int64   `json:"repeats"`
}

type result struct {
	System string    `json:"system"`
	Shapes []figures `json:"shapes"`

	label string
}

// Run measures each system on a fresh cluster.
func Run(ctx context.Context, systems []system.System, o Options) report.Page {
	var results []result
	var failures []error
	for _, s := range systems {
		log.Printf("%s: starting a cluster", s.Label)
		r := result{System: s.Name, label: s.Label}
		err := s.With(ctx, system.Needs{SyncAlways: true}, func(ctx context.Context, cluster *system.Cluster) error {
			for i, shape := range shapes {
				f := figures{shape: shape}
				if err := o.measure(ctx, cluster, fmt.Sprintf("jobs%d", i), &f); err != nil {
					return err
				}
				log.Printf("%s: %.0f jobs a second, %d at a time", s.Label, f.Rate, f.Limit)
				r.Shapes = append(r.Shapes, f)
			}
			return nil
		})
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", s.Label, err))
		} else {
			results = append(results, r)
		}
	}
	page := o.page(results)
	page.Failures = failures
	return page
}

func open(ctx context.Context, cluster *system.Cluster, name string) (queue, error) {
	switch cluster.System.Name {
	case system.NATS:
		return openNATS(ctx, cluster, name)
	case system.RabbitMQ:
		return openRabbitMQ(ctx, cluster, name)
	default:
		return openShareGroup(ctx, cluster, name)
	}
}

// measure runs the load without a break from its warm-up on, and then waits for every job.
func (o Options) measure(ctx context.Context, cluster *system.Cluster, name string, f *figures) error {
	errFinished := errors.New("finished")
	group, ctx := errgroup.WithContext(ctx)
	var ledgers [lanes]*ledger
	var stopping atomic.Bool
	total := func(count func(*ledger) *atomic.Int64) (sum int64) {
		for _, l := range ledgers {
			sum += count(l).Load()
		}
		return sum
	}
	finished := func() int64 { return total(func(l *ledger) *atomic.Int64 { return &l.finished }) }
	group.Go(func() error {
		q, err := open(ctx, cluster, name)
		if err != nil {
			return err
		}
		for lane := range lanes {
			ledgers[lane] = newLedger(f.backlog)
			for range producersPerLane {
				group.Go(func() error { return ledgers[lane].produce(ctx, q, lane, o.JobBytes, &stopping) })
			}
			for range f.WorkersPerLane {
				group.Go(func() error { return q.work(ctx, lane, f.Limit, ledgers[lane].finish) })
			}
		}
		if err := o.watch(ctx, cluster, finished, f); err != nil {
			return err
		}
		stopping.Store(true)
		err = await.Until(ctx, patience, func(context.Context) error {
			if left := total(func(l *ledger) *atomic.Int64 { return &l.issued }) - finished(); left != 0 {
				return fmt.Errorf("%d jobs were written and never acknowledged", left)
			}
			return nil
		})
		if f.Repeats = total(func(l *ledger) *atomic.Int64 { return &l.repeats }); err != nil {
			return err
		}
		return errFinished
	})
	if err := group.Wait(); err != errFinished {
		return err
	}
	return nil
}

func (o Options) watch(ctx context.Context, cluster *system.Cluster, finished func() int64, f *figures) error {
	err := await.Until(ctx, patience, func(context.Context) error {
		if finished() == 0 {
			return errors.New("no job has been acknowledged")
		}
		return nil
	})
	if err != nil {
		return err
	}
	var brokers, client [2]time.Duration
	var jobs [2]int64
	var at [2]time.Time
	for i, pause := range []time.Duration{cluster.System.Warming(o.WarmJVM), o.Time} {
		if err := await.Sleep(ctx, pause); err != nil {
			return err
		}
		at[i], jobs[i] = time.Now(), finished()
		if brokers[i], client[i], err = cluster.CPU(); err != nil {
			return err
		}
	}
	seconds := at[1].Sub(at[0]).Seconds()
	f.Rate = float64(jobs[1]-jobs[0]) / seconds
	f.BrokerCores, f.ClientCores = (brokers[1]-brokers[0]).Seconds()/seconds, (client[1]-client[0]).Seconds()/seconds
	return nil
}
