package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// drainLimit is how long a run may take, past its time, to finish what it has sent.
const drainLimit = time.Minute

// Shape is what is written, and how.
type Shape struct {
	Partitions    int
	RecordBytes   int
	InFlightBytes int64
}

// Spec is one run, on an empty topic. It stops sending at the first of its two caps.
type Spec struct {
	Shape
	Brokers []string
	// SignIn is what a secured cluster needs of a client.
	SignIn []kgo.Opt
	Topic  string
	// Rate is in records a second. At zero the run goes as fast as it can, and times no records.
	Rate     int64
	MaxBytes int64
	MaxTime  time.Duration
}

// Result describes a run whose every record was acknowledged, read back and found right.
type Result struct {
	// Bytes counts values only.
	Bytes int64
	// Elapsed ends when the last record has been both acknowledged and read.
	Elapsed time.Duration
	// Acked and Read hold, sorted, the time from when each record was due.
	Acked, Read []time.Duration
}

func clientOptions(spec Spec) []kgo.Opt {
	return append([]kgo.Opt{
		kgo.SeedBrokers(spec.Brokers...),
		kgo.DisableClientMetrics(),
		// A topic made a moment ago may need a second look, which would otherwise wait five seconds.
		kgo.MetadataMinAge(250 * time.Millisecond),
	}, spec.SignIn...)
}

type run struct {
	spec     Spec
	producer *producer
	consumer *consumer
	// schedule is set while records are being timed.
	schedule atomic.Pointer[schedule]
}

// Run writes to the topic while a consumer reads along.
func Run(ctx context.Context, spec Spec) (Result, error) {
	limit := spec.MaxTime + drainLimit
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the run did not finish within %s", limit))
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	r := &run{spec: spec}
	var acked, read []time.Duration
	var err error
	records := NewRecords(spec.RecordBytes)
	r.producer, err = newProducer(spec, records, func(record *kgo.Record) {
		if plan := r.schedule.Load(); plan != nil {
			acked = append(acked, time.Since(r.due(plan, record)))
		}
	}, fail)
	if err != nil {
		return Result{}, err
	}
	defer r.producer.client.Close()
	if r.consumer, err = newConsumer(spec, records); err != nil {
		return Result{}, err
	}
	defer r.consumer.client.Close()
	following := make(chan struct{})
	go func() {
		defer close(following)
		fail(r.consumer.follow(ctx, func(record *kgo.Record, now time.Time) {
			if plan := r.schedule.Load(); plan != nil {
				read = append(read, now.Sub(r.due(plan, record)))
			}
		}))
	}()

	elapsed, err := r.drive(ctx)
	fail(nil)
	<-following
	if err != nil {
		return Result{}, fmt.Errorf("with %d records sent and %d read: %w", r.producer.sent, r.consumer.read.Load(), err)
	}
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return Result{}, cause
	}
	slices.Sort(acked)
	slices.Sort(read)
	bytes := (r.producer.sent - int64(spec.Partitions)) * int64(spec.RecordBytes)
	return Result{bytes, elapsed, acked, read}, r.consumer.checker.Finish(r.producer.sent)
}

// drive first sends one untimed record through each partition, so that both clients are connected.
func (r *run) drive(ctx context.Context) (time.Duration, error) {
	if err := r.producer.send(ctx, int64(r.spec.Partitions)); err != nil {
		return 0, err
	}
	if err := r.drain(ctx); err != nil {
		return 0, err
	}
	send := r.saturate
	if r.spec.Rate > 0 {
		send = r.pace
	}
	start := time.Now()
	if err := send(ctx, max(1, r.spec.MaxBytes/int64(r.spec.RecordBytes))); err != nil {
		return 0, err
	}
	err := r.drain(ctx)
	return time.Since(start), err
}

func (r *run) saturate(ctx context.Context, maxRecords int64) error {
	const stride = 256
	deadline := time.Now().Add(r.spec.MaxTime)
	for left := maxRecords; left > 0 && time.Now().Before(deadline); left -= stride {
		if err := r.producer.send(ctx, min(left, stride)); err != nil {
			return err
		}
	}
	return nil
}

// pace sends every record that is due within the run's time, however late a slow broker makes it.
func (r *run) pace(ctx context.Context, maxRecords int64) error {
	count := min(maxRecords, max(1, int64(r.spec.MaxTime.Seconds()*float64(r.spec.Rate))))
	return r.paceWhile(ctx, func(n int64, _ time.Time) bool { return n < count })
}

// paceWhile sends records on schedule, until more turns down the nth, which is due at that time.
func (r *run) paceWhile(ctx context.Context, more func(n int64, due time.Time) bool) error {
	// The schedule starts just before the metronome, so each beat finds its records due.
	plan := &schedule{time.Now(), r.spec.Rate}
	beat, err := newMetronome()
	if err != nil {
		return err
	}
	defer beat.Close()
	r.schedule.Store(plan)
	for n := int64(0); more(n, plan.due(n)); n++ {
		if err := beat.waitUntil(plan.due(n)); err != nil {
			return err
		}
		if err := r.producer.send(ctx, 1); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) drain(ctx context.Context) error {
	if err := r.producer.flush(ctx); err != nil {
		return err
	}
	return r.consumer.await(ctx, r.producer.sent)
}

// due finds a record in the schedule by its offset, which the checker vouches for.
func (r *run) due(plan *schedule, record *kgo.Record) time.Time {
	return plan.due((record.Offset-1)*int64(r.spec.Partitions) + int64(record.Partition))
}
