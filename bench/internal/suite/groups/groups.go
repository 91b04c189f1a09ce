// Package groups measures what many committing groups cost, and how soon a new consumer starts.
package groups

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"plait/bench/internal/await"
	"plait/bench/internal/probe"
	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
	"plait/bench/internal/wire"
)

const (
	heartbeatInterval = 3 * time.Second
	patience          = 20 * time.Second
)

// Options are the suite's flags.
type Options struct {
	Groups   int
	Interval time.Duration
	Time     time.Duration
	WarmJVM  time.Duration
	// Newcomers is how many lone consumers are timed.
	Newcomers int
}

type result struct {
	System      string        `json:"system"`
	Rate        float64       `json:"commits_per_second"`
	BrokerCores float64       `json:"broker_cores"`
	ClientCores float64       `json:"client_cores"`
	Latency     stats.Latency `json:"commit_latency"`
	FirstRecord []float64     `json:"first_record_ms"`

	label string
}

// microsPerCommit is the figure to compare, since a system may fall short of the rate.
func (r result) microsPerCommit() float64 { return 1e6 * r.BrokerCores / r.Rate }

// Run measures each system on a fresh cluster.
func Run(ctx context.Context, systems []system.System, o Options) report.Page {
	blank := func(s system.System) result { return result{System: s.Name, label: s.Label} }
	results, failures := system.MeasureEach(ctx, systems, blank, o.measure)
	page := o.page(results)
	page.Failures = failures
	return page
}

func (o Options) measure(ctx context.Context, cluster *system.Cluster, r *result) error {
	topic, err := cluster.CreateTopic(ctx, 1)
	if err != nil {
		return err
	}
	if err := probe.WriteOnce(ctx, cluster, []system.Partition{{Topic: topic.Name}}, patience); err != nil {
		return err
	}
	groups := make([]*wire.Group, o.Groups)
	for i := range groups {
		groups[i] = wire.NewGroup(cluster.Addresses(), fmt.Sprintf("group-%d", i), topic.Name, 1)
		defer groups[i].Close()
	}
	log.Printf("%s: %d groups join", r.label, o.Groups)
	// One commit has Kafka make its topic of offsets before a thousand clients ask for it.
	if err := groups[0].Commit(ctx); err != nil {
		return err
	}
	if err := await.Each(ctx, len(groups), func(ctx context.Context, i int) error { return groups[i].Join(ctx) }); err != nil {
		return err
	}
	log.Printf("%s: they commit", r.label)
	if err := o.commit(ctx, cluster, groups, r); err != nil {
		return err
	}
	if err := await.Each(ctx, len(groups), func(ctx context.Context, i int) error { return groups[i].Check(ctx) }); err != nil {
		return err
	}
	log.Printf("%s: %.0f commits a second on %.2f cores; timing new consumers", r.label, r.Rate, r.BrokerCores)
	for i := range o.Newcomers {
		took, err := firstRecord(ctx, cluster, topic, fmt.Sprintf("newcomer-%d", i))
		if err != nil {
			return fmt.Errorf("a new consumer: %w", err)
		}
		r.FirstRecord = append(r.FirstRecord, stats.Millis(took))
	}
	return nil
}

// commit runs the groups through the warm-up and the measurement, without a break between them.
func (o Options) commit(ctx context.Context, cluster *system.Cluster, groups []*wire.Group, r *result) error {
	start := time.Now()
	from := start.Add(cluster.System.Warming(o.WarmJVM))
	to := from.Add(o.Time)
	delays := make([][]time.Duration, len(groups))
	err := await.Each(ctx, len(groups)+1, func(ctx context.Context, i int) (err error) {
		if i == len(groups) {
			return watchCPU(ctx, cluster, from, to, r)
		}
		phase := func(interval time.Duration) time.Time {
			return start.Add(interval * time.Duration(i) / time.Duration(len(groups)))
		}
		due, heartbeat := phase(o.Interval), phase(heartbeatInterval)
		for due.Before(to) {
			if err := await.Sleep(ctx, time.Until(due)); err != nil {
				return err
			}
			sent := time.Now()
			if err := groups[i].Commit(ctx); err != nil {
				return err
			}
			now := time.Now()
			if now.After(from) && now.Before(to) {
				delays[i] = append(delays[i], now.Sub(sent))
			}
			if now.After(heartbeat) {
				if err := groups[i].Heartbeat(ctx); err != nil {
					return err
				}
				heartbeat = heartbeat.Add(heartbeatInterval)
			}
			// A consumer that is late commits once, and not once for each turn that it missed.
			due = due.Add(max(o.Interval, now.Sub(due).Truncate(o.Interval)))
		}
		return nil
	})
	if err != nil {
		return err
	}
	all := slices.Concat(delays...)
	if len(all) == 0 {
		return errors.New("no commit was acknowledged in the time")
	}
	r.Rate, r.Latency = float64(len(all))/o.Time.Seconds(), stats.LatencyOf(all)
	return nil
}

func watchCPU(ctx context.Context, cluster *system.Cluster, from, to time.Time, r *result) error {
	var brokers, client [2]time.Duration
	var read [2]time.Time
	for i, when := range []time.Time{from, to} {
		err := await.Sleep(ctx, time.Until(when))
		if err != nil {
			return err
		}
		read[i] = time.Now()
		if brokers[i], client[i], err = cluster.CPU(); err != nil {
			return err
		}
	}
	seconds := read[1].Sub(read[0]).Seconds()
	r.BrokerCores, r.ClientCores = (brokers[1]-brokers[0]).Seconds()/seconds, (client[1]-client[0]).Seconds()/seconds
	return nil
}

// firstRecord times a stock consumer in a new group, from its creation.
func firstRecord(ctx context.Context, cluster *system.Cluster, topic system.Topic, group string) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	start := time.Now()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addresses()...), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic.Name))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	for {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil || fetches.NumRecords() > 0 {
			return time.Since(start), err
		}
	}
}
