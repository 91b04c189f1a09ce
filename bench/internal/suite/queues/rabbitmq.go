package queues

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"plait/bench/internal/await"
	"plait/bench/internal/system"
)

// rabbitQueue has a quorum queue for each lane, which is led by the node that declared it.
type rabbitQueue struct {
	name  string
	nodes []*system.Node
}

func (q rabbitQueue) channel(ctx context.Context, lane int) (*amqp.Channel, error) {
	conn, err := system.DialRabbitMQ(q.nodes[lane])
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	return conn.Channel()
}

func openRabbitMQ(ctx context.Context, cluster *system.Cluster, name string) (queue, error) {
	q := rabbitQueue{name, cluster.Nodes}
	for lane := range lanes {
		channel, err := q.channel(ctx, lane)
		if err == nil {
			_, err = channel.QueueDeclare(system.StreamOf(name, lane), true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
		}
		if err != nil {
			return nil, err
		}
	}
	// Nodes that had not found each other would each have a queue of one member.
	return q, await.Until(ctx, patience, func(ctx context.Context) error {
		members, err := system.RabbitMQMembers(ctx, q.nodes[0], system.StreamOf(name, 0))
		if err == nil && members != system.Size {
			err = fmt.Errorf("the quorum queue has %d members", members)
		}
		return err
	})
}

func (q rabbitQueue) producer(ctx context.Context, lane int) (func([][]byte) error, error) {
	channel, err := q.channel(ctx, lane)
	if err == nil {
		err = channel.Confirm(false)
	}
	name := system.StreamOf(q.name, lane)
	return func(jobs [][]byte) (err error) {
		replies := make([]*amqp.DeferredConfirmation, len(jobs))
		for i, job := range jobs {
			message := amqp.Publishing{Body: job, DeliveryMode: amqp.Persistent}
			if replies[i], err = channel.PublishWithDeferredConfirm("", name, false, false, message); err != nil {
				return err
			}
		}
		for _, reply := range replies {
			if taken, err := reply.WaitContext(ctx); !taken {
				return errors.Join(errors.New("a job was not confirmed"), err)
			}
		}
		return nil
	}, err
}

// work acknowledges whatever has arrived at once. AMQP has no reply to that, so a job counts as it
// is sent, and the prefetch holds the worker to the pace at which the queue takes them.
func (q rabbitQueue) work(ctx context.Context, lane, limit int, done func(uint64)) error {
	channel, err := q.channel(ctx, lane)
	if err == nil {
		err = channel.Qos(limit, 0, false)
	}
	if err != nil {
		return err
	}
	jobs, err := channel.Consume(system.StreamOf(q.name, lane), "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	var held []uint64
	for job := range jobs {
		held = append(held[:0], idOf(job.Body))
		for more := true; more; {
			select {
			case next, open := <-jobs:
				if more = open; open {
					job, held = next, append(held, idOf(next.Body))
				}
			default:
				more = false
			}
		}
		if err := job.Ack(true); err != nil {
			return err
		}
		for _, id := range held {
			done(id)
		}
	}
	return errors.New("RabbitMQ closed the channel")
}
