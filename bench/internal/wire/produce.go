package wire

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Partition names one partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

// Produce appends value to each partition with acks=all, in one request, and returns what each
// answered: nil for an acknowledgement.
func (c *Conn) Produce(ctx context.Context, partitions []Partition, value []byte, timeout time.Duration) (map[Partition]error, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	batch := AppendBatch(nil, NoProducer, 1, func(int) []byte { return value })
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
	answers := make(map[Partition]error, len(partitions))
	for _, topic := range reply.(*kmsg.ProduceResponse).Topics {
		for _, partition := range topic.Partitions {
			answers[Partition{topic.Topic, partition.Partition}] = kerr.ErrorForCode(partition.ErrorCode)
		}
	}
	return answers, nil
}

// Append writes the batches to a partition with acks=all, a request for each, all sent at once. It
// returns the first offset of the last.
func (c *Conn) Append(ctx context.Context, to Partition, batches ...[]byte) (offset int64, err error) {
	requests := make([]kmsg.Request, len(batches))
	for i, batch := range batches {
		requests[i] = &kmsg.ProduceRequest{
			Version: 9, Acks: -1, TimeoutMillis: int32(routePatience.Milliseconds()),
			Topics: []kmsg.ProduceRequestTopic{
				{Topic: to.Topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: to.Index, Records: batch}}},
			},
		}
	}
	var refusal error
	err = c.Pipeline(ctx, requests, func(reply kmsg.Response) {
		topics := reply.(*kmsg.ProduceResponse).Topics
		if len(topics) != 1 || len(topics[0].Partitions) != 1 {
			refusal = errMisshapen
			return
		}
		answer := topics[0].Partitions[0]
		offset, refusal = answer.BaseOffset, cmp.Or(refusal, kerr.ErrorForCode(answer.ErrorCode))
	})
	return offset, cmp.Or(err, refusal)
}

// NewProducers asks for count idempotent producers, a request for each, all sent at once.
func (c *Conn) NewProducers(ctx context.Context, count int) ([]Producer, error) {
	request := &kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1}
	var producers []Producer
	var refusal error
	err := c.Pipeline(ctx, slices.Repeat([]kmsg.Request{request}, count), func(reply kmsg.Response) {
		answer := reply.(*kmsg.InitProducerIDResponse)
		producers = append(producers, Producer{ID: answer.ProducerID, Epoch: answer.ProducerEpoch})
		refusal = cmp.Or(refusal, kerr.ErrorForCode(answer.ErrorCode))
	})
	return producers, cmp.Or(err, refusal)
}
