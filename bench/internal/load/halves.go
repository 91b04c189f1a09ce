package load

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"plait/bench/internal/await"
)

// Write sends count records to an empty topic at full speed, with nobody reading.
func Write(ctx context.Context, spec Spec, records Records, count int64) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	p, err := newProducer(spec, records, func(*kgo.Record) {}, fail)
	if err != nil {
		return err
	}
	defer p.client.Close()
	if err := p.send(ctx, count); err != nil {
		return err
	}
	return p.flush(ctx)
}

// Read reads and checks the count records that Write sent.
func Read(ctx context.Context, spec Spec, records Records, count int64) error {
	c, err := newConsumer(spec, records)
	if err != nil {
		return err
	}
	defer c.client.Close()
	following, stop := context.WithCancel(ctx)
	defer stop()
	var read int64
	err = c.follow(following, func(*kgo.Record, time.Time) {
		if read++; read == count {
			stop()
		}
	})
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return c.checker.Finish(count)
}

// Pace writes to an empty topic at the spec's rate, with nobody reading, for as long as meanwhile
// runs. It returns, sorted, the time from when each record was due to its acknowledgement.
func Pace(ctx context.Context, spec Spec, meanwhile func(context.Context) error) (acked []time.Duration, err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r := &run{spec: spec}
	r.producer, err = newProducer(spec, NewRecords(spec.RecordBytes), func(record *kgo.Record) {
		if plan := r.schedule.Load(); plan != nil {
			acked = append(acked, time.Since(r.due(plan, record)))
		}
	}, fail)
	if err != nil {
		return nil, err
	}
	defer r.producer.client.Close()
	if err := r.producer.send(ctx, int64(spec.Partitions)); err != nil {
		return nil, err
	}
	if err := r.producer.flush(ctx); err != nil {
		return nil, err
	}
	var ended atomic.Pointer[time.Time]
	err = await.Each(ctx, 2, func(ctx context.Context, i int) error {
		if i == 0 {
			err := meanwhile(ctx)
			ended.Store(new(time.Now()))
			return err
		}
		return r.paceWhile(ctx, func(n int64, due time.Time) bool {
			end := ended.Load()
			return n == 0 || end == nil || due.Before(*end)
		})
	})
	if err != nil {
		return nil, err
	}
	if err := r.producer.flush(ctx); err != nil {
		return nil, err
	}
	slices.Sort(acked)
	return acked, nil
}
