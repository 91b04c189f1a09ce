package wire

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	shareWaitMillis = 100
	accept          = 1
	// recordLimit has the broker lease no more than was asked for.
	recordLimit = 1
)

// ShareGroup is a share group on one topic.
type ShareGroup struct {
	Brokers     []string
	Name, Topic string

	topicID [16]byte
	member  string
	epoch   int32
}

// Begin has the group start at the topic's start.
func (g *ShareGroup) Begin(ctx context.Context) error {
	metadata, err := ask[*kmsg.MetadataResponse](ctx, g.Brokers[0],
		&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &g.Topic}}})
	if err != nil {
		return err
	}
	g.topicID, g.member = metadata.Topics[0].TopicID, rand.Text()
	reply, err := ask[*kmsg.IncrementalAlterConfigsResponse](ctx, g.Brokers[0], &kmsg.IncrementalAlterConfigsRequest{
		Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: g.Name,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
		}},
	})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(reply.Resources[0].ErrorCode)
}

// Heartbeat joins the group or stays in it, and fails until the member has partitions. Kafka
// prepares them only for a group with a member, though it then lets any session fetch.
func (g *ShareGroup) Heartbeat(ctx context.Context) error {
	found, err := ask[*kmsg.FindCoordinatorResponse](ctx, g.Brokers[0], &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: g.Name})
	if err != nil || found.ErrorCode != 0 {
		return cmp.Or(err, errors.New("there is no coordinator yet"))
	}
	reply, err := ask[*kmsg.ShareGroupHeartbeatResponse](ctx, address(found.Host, found.Port), &kmsg.ShareGroupHeartbeatRequest{
		Version: 1, GroupID: g.Name, MemberID: g.member, MemberEpoch: g.epoch, SubscribedTopicNames: []string{g.Topic},
	})
	if err != nil {
		return err
	}
	if g.epoch = reply.MemberEpoch; reply.Assignment == nil || len(reply.Assignment.TopicPartitions) == 0 {
		return cmp.Or(kerr.ErrorForCode(reply.ErrorCode), errors.New("the member has no partitions yet"))
	}
	return nil
}

// ShareSession takes one partition's records from its leader.
type ShareSession struct {
	*Route
	request kmsg.ShareFetchRequest
}

// Session returns one that takes up to limit records at a time. The caller must close it.
func (g *ShareGroup) Session(partition int32, limit int) *ShareSession {
	return &ShareSession{ToLeader(g.Brokers, Partition{g.Topic, partition}), kmsg.ShareFetchRequest{
		Version: 2, GroupID: &g.Name, MemberID: new(rand.Text()), ShareAcquireMode: recordLimit,
		MaxWaitMillis: shareWaitMillis, MinBytes: 1, MaxBytes: 50 << 20, MaxRecords: int32(limit), BatchSize: int32(limit),
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: g.topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{Partition: partition}}}},
	}}
}

// Next accepts what the last call gave, and visits the values that are leased next, in one request.
// The acceptance is confirmed unless it fails.
func (s *ShareSession) Next(ctx context.Context, visit func(value []byte)) error {
	return s.Do(ctx, func(ctx context.Context, conn *Conn) error {
		answer, err := conn.Request(ctx, &s.request)
		if err != nil {
			return err
		}
		reply, own := answer.(*kmsg.ShareFetchResponse), &s.request.Topics[0].Partitions[0]
		if reply.ErrorCode != 0 {
			return fmt.Errorf("the share session: %v", kerr.ErrorForCode(reply.ErrorCode))
		}
		s.request.ShareSessionEpoch++
		own.AcknowledgementBatches = own.AcknowledgementBatches[:0]
		if len(reply.Topics) == 0 || len(reply.Topics[0].Partitions) == 0 {
			return nil
		}
		got := reply.Topics[0].Partitions[0]
		// A partition that is not ready yet is asked again in the same session.
		if failure := kerr.ErrorForCode(got.ErrorCode); got.AcknowledgeErrorCode != 0 || (failure != nil && !kerr.IsRetriable(failure)) {
			return fmt.Errorf("the share fetch: %v", cmp.Or(kerr.ErrorForCode(got.AcknowledgeErrorCode), failure))
		}
		leased := got.AcquiredRecords
		for _, run := range leased {
			own.AcknowledgementBatches = append(own.AcknowledgementBatches, kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{
				FirstOffset: run.FirstOffset, LastOffset: run.LastOffset, AcknowledgeTypes: []int8{accept},
			})
		}
		return eachValue(got.Records, func(offset int64, value []byte) error {
			for len(leased) > 0 && leased[0].LastOffset < offset {
				leased = leased[1:]
			}
			if len(leased) > 0 && leased[0].FirstOffset <= offset {
				visit(value)
			}
			return nil
		})
	})
}
