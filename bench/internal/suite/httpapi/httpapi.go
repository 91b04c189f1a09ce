// Package httpapi measures Plait's HTTP API and its CLI: in bulk beside its own Kafka port, and a
// record at a time beside NATS JetStream.
package httpapi

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"time"

	"plait/bench/internal/await"
	"plait/bench/internal/bulk"
	"plait/bench/internal/disk"
	"plait/bench/internal/load"
	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

// patience bounds one write or read of all the records.
const patience = 2 * time.Minute

// Options are the suite's flags.
type Options struct {
	Shape load.Shape
	Bytes int64
	// ToLeaders spares batches and reads the hop from the node that takes them to the leader.
	ToLeaders   bool
	Connections int
	SinglesTime time.Duration
}

// way is one way to write a job's records and read them back.
type way struct {
	label string
	// prepare, if set, runs before the clock starts.
	prepare     func(bulk.Job) error
	write, read func(bulk.Job, context.Context) error
	// childCPU, if set, is what the way's own processes have used so far.
	childCPU func() time.Duration
}

// The ways that the others are measured against.
const (
	stockClient = "Kafka port, franz-go"
	bareClient  = "Kafka port, bare sockets"
)

type transfer struct {
	MiBPerSecond    float64 `json:"mib_per_second"`
	BrokerCPUPerGiB float64 `json:"broker_cpu_seconds_per_gib"`
	ClientCPUPerGiB float64 `json:"client_cpu_seconds_per_gib"`
}

type bulkResult struct {
	Way   string   `json:"way"`
	Write transfer `json:"write"`
	Read  transfer `json:"read"`
}

type results struct {
	Bulk    []bulkResult    `json:"bulk"`
	Singles []singlesResult `json:"single_records"`
}

// Run gives each measurement a fresh cluster, so that none pays for clearing up after another.
func Run(ctx context.Context, systems []system.System, plaitBinary string, o Options) report.Page {
	var found results
	var failures []error
	measure := func(s system.System, label string, work func(context.Context, *system.Cluster) error) {
		log.Printf("%s: %s", s.Label, label)
		if err := s.With(ctx, system.Needs{SyncAlways: true}, work); err != nil {
			failures = append(failures, fmt.Errorf("%s, %s: %w", s.Label, label, err))
		}
	}
	records := load.NewTextRecords(o.Shape.RecordBytes)
	for _, s := range systems {
		if s.Name == system.Plait {
			for _, w := range o.ways(plaitBinary) {
				measure(s, w.label, func(ctx context.Context, cluster *system.Cluster) error {
					return o.roundTrip(ctx, cluster, records, w, &found)
				})
			}
		}
		measure(s, "single records", func(ctx context.Context, cluster *system.Cluster) error {
			return o.singles(ctx, cluster, records, &found)
		})
	}
	page := o.page(found)
	page.Failures = failures
	return page
}

func (o Options) ways(plaitBinary string) []way {
	franz := func(half func(context.Context, load.Spec, load.Records, int64) error) func(bulk.Job, context.Context) error {
		return func(j bulk.Job, ctx context.Context) error {
			return half(ctx, load.Spec{Shape: o.Shape, Brokers: j.Cluster.Addresses(), Topic: j.Topic.Name}, j.Records, j.Count())
		}
	}
	c := &cli{binary: plaitBinary}
	return []way{
		{label: stockClient, write: franz(load.Write), read: franz(load.Read)},
		{label: bareClient, write: bulk.Job.Produce, read: bulk.Job.Fetch},
		{label: "HTTP, JSON lines", write: o.postBatches, read: o.stream},
		{label: "plait produce, consume", prepare: c.writeFile, write: c.produce, read: c.consume, childCPU: func() time.Duration { return c.cpu }},
	}
}

func (o Options) roundTrip(ctx context.Context, cluster *system.Cluster, records load.Records, w way, found *results) error {
	if err := disk.Require(cluster.Dir, (system.Size+2)*o.Bytes); err != nil {
		return err
	}
	topic, err := cluster.CreateTopic(ctx, o.Shape.Partitions)
	if err != nil {
		return err
	}
	job := bulk.NewJob(cluster, topic, records, o.Bytes)
	if w.prepare != nil {
		if err := w.prepare(job); err != nil {
			return err
		}
	}
	r := bulkResult{Way: w.label}
	if r.Write, err = w.time(ctx, job, w.write); err != nil {
		return fmt.Errorf("writing: %w", err)
	}
	if r.Read, err = w.time(ctx, job, w.read); err != nil {
		return fmt.Errorf("reading: %w", err)
	}
	log.Printf("wrote at %.0f MiB/s, and read at %.0f", r.Write.MiBPerSecond, r.Read.MiBPerSecond)
	found.Bulk = append(found.Bulk, r)
	return nil
}

func (w way) time(ctx context.Context, job bulk.Job, move func(bulk.Job, context.Context) error) (transfer, error) {
	cpu := func() (brokers, client time.Duration, err error) {
		brokers, client, err = job.Cluster.CPU()
		if w.childCPU != nil {
			client += w.childCPU()
		}
		return brokers, client, err
	}
	if err := disk.Flush(job.Cluster.Dir); err != nil {
		return transfer{}, err
	}
	brokersBefore, clientBefore, err := cpu()
	if err != nil {
		return transfer{}, err
	}
	ctx, cancel := await.Within(ctx, patience)
	defer cancel()
	start := time.Now()
	if err := move(job, ctx); err != nil {
		return transfer{}, cmp.Or(context.Cause(ctx), err)
	}
	seconds, mib := time.Since(start).Seconds(), stats.MiB(job.Bytes())
	brokers, client, err := cpu()
	return transfer{mib / seconds, (brokers - brokersBefore).Seconds() * 1024 / mib, (client - clientBefore).Seconds() * 1024 / mib}, err
}
