// Package transactions measures how many transactions a second are committed.
package transactions

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"plait/bench/internal/await"
	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

const (
	partitions = 16
	// legs is how many partitions a transaction writes to, one record each.
	legs        = 3
	recordBytes = 1 << 10
	patience    = time.Minute
)

// Options are the suite's flags.
type Options struct {
	Producers int
	Time      time.Duration
	WarmJVM   time.Duration
}

type run struct {
	Producers int           `json:"producers"`
	Rate      float64       `json:"transactions_per_second"`
	Latency   stats.Latency `json:"transaction_latency"`
	BrokerCPU float64       `json:"broker_cpu_us_per_transaction"`
}

type result struct {
	System string `json:"system"`
	Runs   []run  `json:"runs"`

	label string
}

// Run measures each system on a fresh cluster.
func Run(ctx context.Context, systems []system.System, o Options) report.Page {
	blank := func(s system.System) result { return result{System: s.Name, label: s.Label} }
	results, failures := system.MeasureEach(ctx, systems, blank, o.measure)
	page := o.page(results)
	page.Failures = failures
	return page
}

func (o Options) measure(ctx context.Context, cluster *system.Cluster, r *result) error {
	if warm := cluster.System.Warming(o.WarmJVM); warm > 0 {
		log.Printf("%s: warming up", r.label)
		if _, err := load(ctx, cluster, o.Producers, warm); err != nil {
			return err
		}
	}
	for _, producers := range slices.Compact([]int{o.Producers, 1}) {
		measured, err := load(ctx, cluster, producers, o.Time)
		if err != nil {
			return err
		}
		log.Printf("%s: %d producers commit %.0f transactions a second", r.label, producers, measured.Rate)
		r.Runs = append(r.Runs, measured)
	}
	return nil
}

// load has each producer commit one transaction after another, to a fresh topic.
func load(ctx context.Context, cluster *system.Cluster, producers int, lasting time.Duration) (run, error) {
	ctx, cancel := context.WithTimeout(ctx, lasting+2*patience)
	defer cancel()
	topic, err := cluster.CreateTopic(ctx, partitions)
	if err != nil {
		return run{}, err
	}
	clients := make([]*kgo.Client, producers)
	for i := range clients {
		clients[i], err = kgo.NewClient(kgo.SeedBrokers(cluster.Addresses()...),
			kgo.TransactionalID(fmt.Sprintf("%s-%d", topic.Name, i)), kgo.DefaultProduceTopic(topic.Name),
			kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
			kgo.ManualFlushing())
		if err != nil {
			return run{}, err
		}
		defer clients[i].Close()
	}
	// The first transaction finds the coordinator and the leaders, and is not timed.
	if err := await.Each(ctx, producers, func(ctx context.Context, i int) error { return commit(ctx, clients[i], i, 0) }); err != nil {
		return run{}, err
	}
	before, _, err := cluster.CPU()
	if err != nil {
		return run{}, err
	}
	start, delays := time.Now(), make([][]time.Duration, producers)
	err = await.Each(ctx, producers, func(ctx context.Context, i int) error {
		for began := time.Now(); began.Sub(start) < lasting; began = time.Now() {
			if err := commit(ctx, clients[i], i, len(delays[i])+1); err != nil {
				return err
			}
			delays[i] = append(delays[i], time.Since(began))
		}
		return nil
	})
	took := time.Since(start)
	after, _, cpuErr := cluster.CPU()
	if err = errors.Join(err, cpuErr); err != nil {
		return run{}, err
	}
	all := slices.Concat(delays...)
	count := float64(len(all))
	measured := run{producers, count / took.Seconds(), stats.LatencyOf(all), float64((after - before).Microseconds()) / count}
	return measured, readBack(ctx, cluster, topic, len(all)+producers)
}

func commit(ctx context.Context, client *kgo.Client, producer, number int) error {
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	value := make([]byte, recordBytes)
	binary.BigEndian.PutUint64(value, uint64(producer)<<32|uint64(number))
	written := kgo.AbortingFirstErrPromise(client)
	for leg := range legs {
		partition := int32((producer + number*legs + leg) % partitions)
		client.Produce(ctx, &kgo.Record{Partition: partition, Value: value}, written.Promise())
	}
	if err := client.Flush(ctx); err != nil {
		return err
	}
	if err := written.Err(); err != nil {
		return err
	}
	return client.EndTransaction(ctx, kgo.TryCommit)
}

// readBack fails unless a reader of committed records finds that many transactions, each whole.
func readBack(ctx context.Context, cluster *system.Cluster, topic system.Topic, count int) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addresses()...), kgo.ConsumeTopics(topic.Name),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	defer client.Close()
	found := make(map[uint64]int, count)
	for read := 0; read < count*legs; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("after %d of %d committed records: %w", read, count*legs, err)
		}
		fetches.EachRecord(func(record *kgo.Record) { found[binary.BigEndian.Uint64(record.Value)]++ })
		read += fetches.NumRecords()
	}
	for id, records := range found {
		if records != legs {
			return fmt.Errorf("transaction %#x has %d records, and not %d", id, records, legs)
		}
	}
	return nil
}
