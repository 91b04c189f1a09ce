package load

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// consumer reads every partition from its start, with no group.
type consumer struct {
	client  *kgo.Client
	checker *Checker
	read    atomic.Int64
	// progress has a signal in it whenever read has grown.
	progress chan struct{}
}

func newConsumer(spec Spec, records Records) (*consumer, error) {
	starts := map[int32]kgo.Offset{}
	for partition := range int32(spec.Partitions) {
		starts[partition] = kgo.NewOffset().At(0)
	}
	client, err := kgo.NewClient(append(clientOptions(spec),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{spec.Topic: starts}),
		kgo.DisableFetchCRCValidation(), // The checker compares every byte.
		kgo.WithPools(new(recordPool)),
	)...)
	return &consumer{client: client, checker: NewChecker(records, spec.Partitions), progress: make(chan struct{}, 1)}, err
}

// follow checks records until ctx ends or one is wrong.
func (c *consumer) follow(ctx context.Context, onRead func(*kgo.Record, time.Time)) error {
	for {
		fetches := c.client.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("reading: %w", err)
		}
		now, count := time.Now(), int64(fetches.NumRecords())
		for record := range fetches.RecordsAll() {
			if err := c.checker.Read(record.Partition, record.Offset, record.Value); err != nil {
				return err
			}
			onRead(record, now)
			record.Recycle()
		}
		c.read.Add(count)
		select {
		case c.progress <- struct{}{}:
		default:
		}
	}
}

// await returns once count records have been read.
func (c *consumer) await(ctx context.Context, count int64) error {
	for c.read.Load() < count {
		select {
		case <-c.progress:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// recordPool lends franz-go the slices that it decodes batches into.
type recordPool struct{ sync.Pool }

func (p *recordPool) GetRecords(count int) []kgo.Record {
	if records, ok := p.Get().(*[]kgo.Record); ok && cap(*records) >= count {
		return (*records)[:count]
	}
	return make([]kgo.Record, count)
}

func (p *recordPool) PutRecords(records []kgo.Record) { p.Put(&records) }
