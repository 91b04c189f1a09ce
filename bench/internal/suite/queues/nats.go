package queues

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"plait/bench/internal/await"
	"plait/bench/internal/system"
)

const natsConsumer = "workers"

// natsQueue has a work-queue stream for each lane, with one durable consumer.
type natsQueue struct {
	name string
	// leaders has the address of each stream's.
	leaders [lanes]string
}

func connectNATS(ctx context.Context, address string) (jetstream.JetStream, error) {
	js, err := system.DialJetStream(address, jetstream.WithDefaultTimeout(patience))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, js.Conn().Close)
	return js, nil
}

func openNATS(ctx context.Context, cluster *system.Cluster, name string) (queue, error) {
	js, err := connectNATS(ctx, cluster.Nodes[0].Address)
	if err != nil {
		return nil, err
	}
	q := natsQueue{name: name}
	for lane := range lanes {
		stream := system.StreamOf(name, lane)
		err := await.Until(ctx, patience, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			made, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
				Name: stream, Replicas: system.Size, Storage: jetstream.FileStorage, Retention: jetstream.WorkQueuePolicy,
			})
			if err == nil {
				_, err = made.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: natsConsumer, AckPolicy: jetstream.AckExplicitPolicy})
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	leaders, err := cluster.Leaders(ctx, system.Topic{Name: name, Partitions: lanes})
	for partition, leader := range leaders {
		q.leaders[partition.Index] = cluster.Nodes[leader.Node-1].Address
	}
	return q, err
}

func (q natsQueue) producer(ctx context.Context, lane int) (func([][]byte) error, error) {
	js, err := connectNATS(ctx, q.leaders[lane])
	subject := system.StreamOf(q.name, lane)
	return func(jobs [][]byte) (err error) {
		replies := make([]jetstream.PubAckFuture, len(jobs))
		for i, job := range jobs {
			if replies[i], err = js.PublishAsync(subject, job); err != nil {
				return err
			}
		}
		for _, reply := range replies {
			select {
			case <-reply.Ok():
			case err := <-reply.Err():
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	}, err
}

// work waits only for the last of a batch's acknowledgements, which are applied in order.
func (q natsQueue) work(ctx context.Context, lane, limit int, done func(uint64)) error {
	js, err := connectNATS(ctx, q.leaders[lane])
	if err != nil {
		return err
	}
	consumer, err := js.Consumer(ctx, system.StreamOf(q.name, lane), natsConsumer)
	for err == nil && ctx.Err() == nil {
		var batch jetstream.MessageBatch
		if batch, err = consumer.Fetch(limit, jetstream.FetchMaxWait(time.Second)); err != nil {
			break
		}
		var jobs []jetstream.Msg
		for job := range batch.Messages() {
			jobs = append(jobs, job)
		}
		for i, job := range jobs {
			if i < len(jobs)-1 {
				err = job.Ack()
			} else {
				err = job.DoubleAck(ctx)
			}
			if err != nil {
				return err
			}
		}
		for _, job := range jobs {
			done(idOf(job.Data()))
		}
		err = batch.Error()
	}
	return err
}
