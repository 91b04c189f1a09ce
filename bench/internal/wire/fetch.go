package wire

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The defaults of Kafka's Java consumer.
const (
	fetchBytes          = 50 << 20
	fetchPartitionBytes = 1 << 20
	fetchWaitMillis     = 500
)

// Fetch reads once from the given offset of each partition, and moves those offsets on.
func (c *Conn) Fetch(ctx context.Context, topic string, next map[int32]int64, visit func(partition int32, offset int64, value []byte) error) error {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MinBytes, request.MaxBytes, request.MaxWaitMillis = 11, 1, fetchBytes, fetchWaitMillis
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic}}
	for partition, offset := range next {
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = partition, offset, fetchPartitionBytes
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
	}
	reply, err := c.Request(ctx, request)
	if err != nil {
		return err
	}
	fetched := reply.(*kmsg.FetchResponse)
	if len(fetched.Topics) != 1 {
		return cmp.Or(kerr.ErrorForCode(fetched.ErrorCode), errMisshapen)
	}
	for _, p := range fetched.Topics[0].Partitions {
		if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
			return fmt.Errorf("fetching partition %d: %w", p.Partition, err)
		}
		from := next[p.Partition]
		if p.HighWatermark <= from {
			return fmt.Errorf("partition %d ends at offset %d, before all that was written", p.Partition, p.HighWatermark)
		}
		end := from
		err := eachValue(p.RecordBatches, func(offset int64, value []byte) error {
			if offset < from {
				return nil
			}
			end = offset + 1
			return visit(p.Partition, offset, value)
		})
		if err != nil {
			return err
		}
		next[p.Partition] = end
	}
	return nil
}
