package failover

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"plait/bench/internal/await"
	"plait/bench/internal/probe"
	"plait/bench/internal/system"
)

const (
	// trialPartitions gives each node several to lead, on several of its threads.
	trialPartitions = 12
	// restTime is how long an idle partition has been idle.
	restTime = 2 * time.Second
	// stageAttempts bounds the tries at getting a victim that leads, and stays the leader.
	stageAttempts = 10
)

// stage is a cluster, and the topics that it has for trials.
type stage struct {
	cluster *system.Cluster
	topics  []system.Topic
}

// set picks the trial's victim and partitions. When it returns, they have been written to, and have
// then rested if the trial is an idle one.
func (s *stage) set(ctx context.Context, t *trial) error {
	for range stageAttempts {
		if err := s.makeTopics(ctx, t); err != nil {
			return err
		}
		var err error
		if t.leaders, err = s.cluster.Leaders(ctx, s.topics...); err != nil {
			return err
		}
		if t.controller, err = s.cluster.Controller(ctx); err != nil {
			return err
		}
		t.victim = t.chooseVictim()
		if t.watched = system.LedBy(t.victim, t.leaders); len(t.watched) == 0 {
			continue
		}
		if t.fault.victim != leaderOfMost && !t.fault.creeping {
			t.watched = t.watched[:1]
		}
		if t.fault.aim != nil {
			if err := t.fault.aim(ctx, t); err != nil {
				return err
			}
		}
		if t.idle {
			if err := await.Sleep(ctx, restTime); err != nil {
				return err
			}
		}
		if same, err := s.unchanged(ctx, t); same || err != nil {
			return err
		}
	}
	return errors.New("leadership does not stay where a trial needs it")
}

// makeTopics gives each trial a fresh topic, so that its leaders are spread whatever the last fault
// did. Many partitions take too long to make, and are kept.
func (s *stage) makeTopics(ctx context.Context, t *trial) (err error) {
	count := trialPartitions
	if t.fault.victim == leaderOfMost {
		if len(s.topics) > 0 {
			return nil
		}
		count = t.options.ManyPartitions
	}
	if err := s.clear(ctx); err != nil {
		return err
	}
	if s.topics, err = s.cluster.CreatePartitions(ctx, count); err != nil {
		return err
	}
	leaders, err := s.cluster.Leaders(ctx, s.topics...)
	if err != nil {
		return err
	}
	if err := probe.WriteOnce(ctx, s.cluster, slices.Collect(maps.Keys(leaders)), t.options.GiveUp); err != nil {
		return err
	}
	return s.cluster.AwaitHealthy(ctx)
}

func (s *stage) clear(ctx context.Context) error {
	topics := s.topics
	s.topics = nil
	return s.cluster.DeleteTopics(ctx, topics...)
}

// unchanged reports whether the leaders and the controller are still those that the trial was set for.
func (s *stage) unchanged(ctx context.Context, t *trial) (bool, error) {
	leaders, err := s.cluster.Leaders(ctx, s.topics...)
	if err != nil {
		return false, err
	}
	controller, err := s.cluster.Controller(ctx)
	return controller == t.controller && maps.Equal(leaders, t.leaders), err
}

func (t *trial) chooseVictim() *system.Node {
	// Trials alternate between idle and loaded, and each node should meet both.
	nodes, turn := t.cluster.Nodes, t.number/2
	switch t.fault.victim {
	case theController:
		return t.controller
	case notTheController:
		return nodes[(slices.Index(nodes, t.controller)+1+turn%(system.Size-1))%system.Size]
	case leaderOfMost:
		return slices.MaxFunc(nodes, func(a, b *system.Node) int {
			return len(system.LedBy(a, t.leaders)) - len(system.LedBy(b, t.leaders))
		})
	default:
		return nodes[turn%system.Size]
	}
}
