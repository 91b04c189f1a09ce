package single

import (
	"bytes"
	"context"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"plait/bench/internal/system"
)

// ConnectNATS makes a publisher to a stream, through the server at address.
func ConnectNATS(ctx context.Context, address, stream string, valueBytes int) (Publish, error) {
	s, err := Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	inbox := nats.NewInbox()
	if _, err := fmt.Fprintf(s, "CONNECT {\"verbose\":false}\r\nSUB %s 1\r\n", inbox); err != nil {
		return nil, err
	}
	head := fmt.Sprintf("PUB %s %s %d\r\n", stream, inbox, valueBytes)
	return func(value []byte) (int64, error) {
		s.Out = append(append(append(s.Out[:0], head...), value...), "\r\n"...)
		if _, err := s.Write(s.Out); err != nil {
			return 0, err
		}
		reply, err := s.message()
		if err != nil {
			return 0, err
		}
		if bytes.Contains(reply, []byte(`"error"`)) {
			return 0, fmt.Errorf("a publish was refused: %.300s", reply)
		}
		sequence, err := Number(reply, `"seq":`)
		return sequence - 1, err
	}, nil
}

// message returns the payload of the next NATS message, and keeps the connection alive meanwhile.
func (s *Socket) message() ([]byte, error) {
	for {
		line, err := s.Reader.ReadSlice('\n')
		if err != nil {
			return nil, err
		}
		line = bytes.TrimSpace(line)
		switch {
		case bytes.HasPrefix(line, []byte("MSG ")):
			length, err := strconv.Atoi(string(line[bytes.LastIndexByte(line, ' ')+1:]))
			if err != nil {
				return nil, err
			}
			return s.Take(length + len("\r\n"))
		case bytes.Equal(line, []byte("PING")):
			if _, err := s.Write([]byte("PONG\r\n")); err != nil {
				return nil, err
			}
		case !bytes.HasPrefix(line, []byte("INFO ")):
			return nil, fmt.Errorf("NATS said %.300q", line)
		}
	}
}

// consumeBack reads a topic's streams.
func consumeBack(cluster *system.Cluster, topic system.Topic) ReadBack {
	return func(ctx context.Context, index int, count int64, visit func(int64, []byte) error) error {
		return consume(ctx, cluster.Nodes[0].Address, system.StreamOf(topic.Name, index), count, visit)
	}
}

func consume(ctx context.Context, address, stream string, count int64, visit func(int64, []byte) error) error {
	js, err := system.DialJetStream(address)
	if err != nil {
		return err
	}
	defer js.Conn().Close()
	consumer, err := js.OrderedConsumer(ctx, stream, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages()
	if err != nil {
		return err
	}
	defer messages.Stop()
	for range count {
		message, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		place, err := message.Metadata()
		if err != nil {
			return err
		}
		if err := visit(int64(place.Sequence.Stream)-1, message.Data()); err != nil {
			return err
		}
	}
	return nil
}
