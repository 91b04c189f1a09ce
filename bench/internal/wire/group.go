package wire

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const sessionMillis = 45_000

// Group commits one offset for all the partitions of a topic, as the only member of a consumer group
// or, if it has not joined, as an outsider.
type Group struct {
	*Route
	name, topic string
	partitions  []int32
	member      string
	generation  int32
	committed   int64
}

// NewGroup connects to nothing yet. The caller must close it.
func NewGroup(brokers []string, name, topic string, partitions int) *Group {
	g := &Group{name: name, topic: topic, generation: -1}
	for partition := range int32(partitions) {
		g.partitions = append(g.partitions, partition)
	}
	g.Route = &Route{brokers: brokers, locate: func(ctx context.Context, broker string) (string, error) {
		reply, err := ask[*kmsg.FindCoordinatorResponse](ctx, broker, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: name})
		if err != nil {
			return "", err
		}
		return address(reply.Host, reply.Port), kerr.ErrorForCode(reply.ErrorCode)
	}}
	return g
}

// Join becomes the group's member by the classic protocol, and takes every partition.
func (g *Group) Join(ctx context.Context) error {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{g.topic}}
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: g.topic, Partitions: g.partitions}}}
	return g.Do(ctx, func(ctx context.Context, conn *Conn) error {
		// From version 4, a new member has to ask twice.
		reply, err := conn.Request(ctx, &kmsg.JoinGroupRequest{
			Version: 3, Group: g.name, MemberID: g.member, ProtocolType: "consumer",
			SessionTimeoutMillis: sessionMillis, RebalanceTimeoutMillis: sessionMillis,
			Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
		})
		if err != nil {
			return err
		}
		joined := reply.(*kmsg.JoinGroupResponse)
		if err := g.refusal("joining", joined.ErrorCode); err != nil {
			return err
		}
		g.member, g.generation = joined.MemberID, joined.Generation
		reply, err = conn.Request(ctx, &kmsg.SyncGroupRequest{
			Version: 3, Group: g.name, MemberID: g.member, Generation: g.generation,
			GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: g.member, MemberAssignment: assignment.AppendTo(nil)}},
		})
		if err != nil {
			return err
		}
		return g.refusal("syncing", reply.(*kmsg.SyncGroupResponse).ErrorCode)
	})
}

// Heartbeat keeps the member in the group.
func (g *Group) Heartbeat(ctx context.Context) error {
	return g.Do(ctx, func(ctx context.Context, conn *Conn) error {
		reply, err := conn.Request(ctx, &kmsg.HeartbeatRequest{Version: 4, Group: g.name, MemberID: g.member, Generation: g.generation})
		if err != nil {
			return err
		}
		return g.refusal("a heartbeat of", reply.(*kmsg.HeartbeatResponse).ErrorCode)
	})
}

// Commit moves every partition's offset on by one, in one request.
func (g *Group) Commit(ctx context.Context) error {
	g.committed++
	offsets := make([]kmsg.OffsetCommitRequestTopicPartition, len(g.partitions))
	for i, partition := range g.partitions {
		offsets[i] = kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: g.committed, LeaderEpoch: -1}
	}
	return g.Do(ctx, func(ctx context.Context, conn *Conn) error {
		reply, err := conn.Request(ctx, &kmsg.OffsetCommitRequest{
			Version: 8, Group: g.name, MemberID: g.member, Generation: g.generation,
			Topics: []kmsg.OffsetCommitRequestTopic{{Topic: g.topic, Partitions: offsets}},
		})
		if err != nil {
			return err
		}
		topics := reply.(*kmsg.OffsetCommitResponse).Topics
		if len(topics) != 1 || len(topics[0].Partitions) != len(offsets) {
			return errMisshapen
		}
		for _, p := range topics[0].Partitions {
			err = cmp.Or(err, g.refusal("committing for", p.ErrorCode))
		}
		return err
	})
}

// Check reads the offsets back, and fails unless each is the last that was committed.
func (g *Group) Check(ctx context.Context) error {
	return g.Do(ctx, func(ctx context.Context, conn *Conn) error {
		reply, err := conn.Request(ctx, &kmsg.OffsetFetchRequest{
			Version: 7, Group: g.name, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: g.topic, Partitions: g.partitions}},
		})
		if err != nil {
			return err
		}
		fetched := reply.(*kmsg.OffsetFetchResponse)
		if err := g.refusal("fetching the offsets of", fetched.ErrorCode); err != nil {
			return err
		}
		if len(fetched.Topics) != 1 || len(fetched.Topics[0].Partitions) != len(g.partitions) {
			return errMisshapen
		}
		for _, p := range fetched.Topics[0].Partitions {
			if p.Offset != g.committed {
				return fmt.Errorf("%s committed %d for partition %d, and has %d", g.name, g.committed, p.Partition, p.Offset)
			}
		}
		return nil
	})
}

func (g *Group) refusal(doing string, code int16) error {
	if err := kerr.ErrorForCode(code); err != nil {
		return fmt.Errorf("%s %s: %w", doing, g.name, err)
	}
	return nil
}
