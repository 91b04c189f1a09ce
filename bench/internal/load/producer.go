package load

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// slabBytes is roughly how much the producer waits to have acknowledged before it sends more.
const slabBytes = 256 << 10

// producer deals records to the partitions in turn. It reuses them by the slab, which also bounds
// what is in flight: franz-go's own limit starts a goroutine for each record that has to wait.
type producer struct {
	client  *kgo.Client
	spec    Spec
	records Records
	free    chan *slab
	slab    *slab
	used    int
	sent    int64
}

type slab struct {
	records []kgo.Record
	waiting atomic.Int32
	promise func(*kgo.Record, error)
}

// newProducer calls onAck, and fail, from one goroutine at a time.
func newProducer(spec Spec, records Records, onAck func(*kgo.Record), fail func(error)) (*producer, error) {
	perSlab := max(1, slabBytes/spec.RecordBytes)
	slabs := max(2, int(spec.InFlightBytes)/(perSlab*spec.RecordBytes))
	options := append(clientOptions(spec),
		kgo.RequiredAcks(kgo.AllISRAcks()), // Idempotent, as franz-go is unless told otherwise.
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MaxBufferedRecords(2*slabs*perSlab),
		kgo.BrokerMaxWriteBytes(16<<20),
	)
	if spec.Rate > 0 {
		options = append(options, kgo.ProducerLinger(0))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return nil, err
	}
	p := &producer{client: client, spec: spec, records: records, free: make(chan *slab, slabs)}
	for range slabs {
		s := &slab{records: make([]kgo.Record, perSlab)}
		s.promise = func(record *kgo.Record, err error) {
			if err != nil {
				fail(fmt.Errorf("writing to partition %d: %w", record.Partition, err))
				return
			}
			onAck(record)
			if s.waiting.Add(-1) == 0 {
				p.free <- s
			}
		}
		p.free <- s
	}
	return p, nil
}

// send hands the client the next count records, and waits only if too many are in flight.
func (p *producer) send(ctx context.Context, count int64) error {
	now, partitions := time.Now(), int64(p.spec.Partitions)
	for range count {
		if p.slab == nil || p.used == len(p.slab.records) {
			select {
			case p.slab = <-p.free:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
			p.slab.waiting.Store(int32(len(p.slab.records)))
			p.used = 0
		}
		partition := int32(p.sent % partitions)
		record := &p.slab.records[p.used]
		*record = kgo.Record{
			Topic: p.spec.Topic, Partition: partition, Timestamp: now,
			Value: p.records.Value(partition, p.sent/partitions),
		}
		p.client.Produce(context.Background(), record, p.slab.promise)
		p.used++
		p.sent++
	}
	return context.Cause(ctx)
}

// flush waits until all that was sent is acknowledged.
func (p *producer) flush(ctx context.Context) error {
	_ = p.client.Flush(ctx) // It fails only when ctx ends, and the cause says more.
	return context.Cause(ctx)
}
