package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"plait/bench/internal/await"
	"plait/bench/internal/bulk"
	"plait/bench/internal/load"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

// singlesWarm is not measured, and lets every connection start.
const singlesWarm = time.Second

type singlesResult struct {
	System          string        `json:"system"`
	Rate            float64       `json:"records_per_second"`
	BrokerCPUMicros float64       `json:"broker_cpu_microseconds_per_record"`
	ClientCPUMicros float64       `json:"client_cpu_microseconds_per_record"`
	Latency         stats.Latency `json:"latency"`

	label string
}

// publish writes one value, waits for its acknowledgement, and returns its offset.
type publish func(value []byte) (offset int64, err error)

// protocol is how a system takes single records into one partition, and gives them back.
type protocol struct {
	connect  func(ctx context.Context, node *system.Node, topic system.Topic, valueBytes int) (publish, error)
	readBack func(ctx context.Context, cluster *system.Cluster, topic system.Topic, count int64, visit func(offset int64, value []byte) error) error
}

var protocols = map[string]protocol{system.Plait: {connectHTTP, fetchBack}, system.NATS: {connectNATS, consumeBack}}

type ack struct {
	offset int64
	value  []byte
}

// singles keeps one record in flight on each connection, and then reads them all back.
func (o Options) singles(ctx context.Context, cluster *system.Cluster, records load.Records, found *results) error {
	p := protocols[cluster.System.Name]
	topic, err := cluster.CreateTopic(ctx, 1)
	if err != nil {
		return err
	}
	ctx, cancel := await.Within(ctx, o.SinglesTime+patience)
	defer cancel()
	brokersBefore, clientBefore, err := cluster.CPU()
	if err != nil {
		return err
	}
	from := time.Now().Add(singlesWarm)
	to := from.Add(o.SinglesTime)
	acks, delays := make([][]ack, o.Connections), make([][]time.Duration, o.Connections)
	err = await.Each(ctx, o.Connections, func(ctx context.Context, i int) error {
		send, err := p.connect(ctx, cluster.Nodes[i%system.Size], topic, o.Shape.RecordBytes)
		if err != nil {
			return err
		}
		for sent := time.Now(); sent.Before(to); {
			value := records.Value(int32(i), int64(len(acks[i])))
			offset, err := send(value)
			if err != nil {
				return cmp.Or(context.Cause(ctx), err)
			}
			now := time.Now()
			acks[i] = append(acks[i], ack{offset, value})
			if now.After(from) && now.Before(to) {
				delays[i] = append(delays[i], now.Sub(sent))
			}
			sent = now
		}
		return nil
	})
	if err != nil {
		return err
	}
	brokers, client, err := cluster.CPU()
	if err != nil {
		return err
	}
	written, measured := slices.Concat(acks...), slices.Concat(delays...)
	if len(measured) == 0 {
		return errors.New("no record was acknowledged in the time")
	}
	if err := p.check(ctx, cluster, topic, written); err != nil {
		return fmt.Errorf("reading back: %w", err)
	}
	perRecord := func(cpu time.Duration) float64 { return 1e6 * cpu.Seconds() / float64(len(written)) }
	r := singlesResult{
		cluster.System.Name, float64(len(measured)) / o.SinglesTime.Seconds(),
		perRecord(brokers - brokersBefore), perRecord(client - clientBefore), stats.LatencyOf(measured), cluster.System.Label,
	}
	log.Printf("%.0f records a second", r.Rate)
	found.Singles = append(found.Singles, r)
	return nil
}

// check fails unless the acknowledged offsets run from zero without a gap, and each holds its value.
func (p protocol) check(ctx context.Context, cluster *system.Cluster, topic system.Topic, written []ack) error {
	slices.SortFunc(written, func(a, b ack) int { return cmp.Compare(a.offset, b.offset) })
	return p.readBack(ctx, cluster, topic, int64(len(written)), func(offset int64, value []byte) error {
		if len(written) == 0 || written[0].offset != offset || !bytes.Equal(written[0].value, value) {
			return fmt.Errorf("offset %d does not hold the record that was acknowledged there", offset)
		}
		written = written[1:]
		return nil
	})
}

func connectHTTP(ctx context.Context, node *system.Node, topic system.Topic, valueBytes int) (publish, error) {
	s, err := dial(ctx, node.HTTPAddress)
	if err != nil {
		return nil, err
	}
	head := s.head("/v1/topics/"+topic.Name+"/records", "application/octet-stream", valueBytes)
	return func(value []byte) (int64, error) {
		s.out = append(append(s.out[:0], head...), value...)
		reply, err := s.post()
		if err != nil {
			return 0, err
		}
		return number(reply, `"offset":`)
	}, nil
}

func fetchBack(ctx context.Context, cluster *system.Cluster, topic system.Topic, count int64, visit func(int64, []byte) error) error {
	job := bulk.Job{Cluster: cluster, Topic: topic, PerPartition: count}
	return job.Scan(ctx, func(_ int32, offset int64, value []byte) error { return visit(offset, value) })
}
