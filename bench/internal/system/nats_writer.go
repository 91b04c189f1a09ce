package system

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// natsWriter does not wait for replies, because a write to a dead leader gets none.
type natsWriter struct {
	address string
	timeout time.Duration
	onAck   OnAck
	inbox   string
	epoch   time.Time
	conn    *nats.Conn
}

func (natsJetStream) writer(node *Node, timeout time.Duration, onAck OnAck) Writer {
	return &natsWriter{address: node.Address, timeout: timeout, onAck: onAck, inbox: nats.NewInbox() + ".", epoch: time.Now()}
}

func (w *natsWriter) Write(_ context.Context, partitions []Partition, value []byte) {
	if (w.conn == nil || w.conn.IsClosed()) && w.dial() != nil {
		return
	}
	for _, p := range partitions {
		// The reply's subject says which write it answers.
		reply := fmt.Sprintf("%s%s.%d.%d", w.inbox, p.Topic, p.Index, time.Since(w.epoch))
		if w.conn.PublishRequest(StreamOf(p.Topic, int(p.Index)), reply, value) != nil {
			return
		}
	}
}

func (w *natsWriter) dial() error {
	conn, err := nats.Connect(w.address, nats.NoReconnect(), nats.Timeout(w.timeout), nats.FlusherTimeout(w.timeout),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err != nil {
		return err
	}
	w.conn = conn
	_, err = conn.Subscribe(w.inbox+">", w.receive)
	return err
}

func (w *natsWriter) receive(reply *nats.Msg) {
	var ack struct {
		Sequence uint64 `json:"seq"`
		Error    any    `json:"error"`
	}
	if json.Unmarshal(reply.Data, &ack) != nil || ack.Error != nil || ack.Sequence == 0 {
		return
	}
	var partition Partition
	var sent time.Duration
	write := strings.ReplaceAll(strings.TrimPrefix(reply.Subject, w.inbox), ".", " ")
	if _, err := fmt.Sscan(write, &partition.Topic, &partition.Index, &sent); err == nil {
		w.onAck(partition, w.epoch.Add(sent))
	}
}

func (w *natsWriter) Close() {
	if w.conn != nil {
		w.conn.Close()
	}
}
