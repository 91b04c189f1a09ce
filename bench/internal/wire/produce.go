package wire

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Partition names one partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

// Produce appends value to each partition with acks=all, in one request, and returns those that
// acknowledged it.
func (c *Conn) Produce(ctx context.Context, partitions []Partition, value []byte, timeout time.Duration) ([]Partition, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	batch := batchOf(value, time.Now())
	request := &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: int32(timeout.Milliseconds())}
	places := map[string]int{}
	for _, partition := range partitions {
		if _, ok := places[partition.Topic]; !ok {
			places[partition.Topic] = len(request.Topics)
			request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{Topic: partition.Topic})
		}
		topic := &request.Topics[places[partition.Topic]]
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition.Index, Records: batch})
	}
	reply, err := c.Request(ctx, request)
	if err != nil {
		return nil, err
	}
	var acknowledged []Partition
	for _, topic := range reply.(*kmsg.ProduceResponse).Topics {
		for _, partition := range topic.Partitions {
			if partition.ErrorCode == 0 {
				acknowledged = append(acknowledged, Partition{topic.Topic, partition.Partition})
			}
		}
	}
	return acknowledged, nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// batchOf encodes a batch of one record, from a producer without an id.
func batchOf(value []byte, now time.Time) []byte {
	const lengthAt, crcAt = 8, 17 // Each covers all that follows its four bytes.

	record := kmsg.Record{Value: value}
	record.Length = int32(len(record.AppendTo(nil)) - 1) // A length of zero takes one byte.
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2,
		FirstTimestamp: now.UnixMilli(), MaxTimestamp: now.UnixMilli(),
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: 1, Records: record.AppendTo(nil),
	}
	bytes := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(bytes[lengthAt:], uint32(len(bytes[lengthAt+4:])))
	binary.BigEndian.PutUint32(bytes[crcAt:], crc32.Checksum(bytes[crcAt+4:], castagnoli))
	return bytes
}
