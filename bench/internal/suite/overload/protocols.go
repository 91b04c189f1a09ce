package overload

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"strconv"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"plait/bench/internal/system"
	"plait/bench/internal/wire"
)

// greedyBytes is what a consumer that never reads asks for.
const greedyBytes = 50 << 20

type protocol interface {
	// address is where the nth connection goes, for a partition with that leader.
	address(cluster *system.Cluster, n int, leader system.Leader) string
	appendWrite(dst []byte, topic string, partition int32, count int, value func(i int) []byte) []byte
	// greedyRead asks for much of a partition, from its start.
	greedyRead(topic string, partition int32) []byte
	// answer reads the reply to a write.
	answer(*bufio.Reader) (answer, error)
}

type kafka struct{}

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("plait-bench"))

func (kafka) address(cluster *system.Cluster, _ int, leader system.Leader) string {
	return cluster.Nodes[leader.Node-1].Address
}

func (kafka) appendWrite(dst []byte, topic string, partition int32, count int, value func(int) []byte) []byte {
	batch := wire.AppendBatch(nil, wire.NoProducer, count, value)
	return append(dst, formatter.AppendRequest(nil, &kmsg.ProduceRequest{
		Version: 7, Acks: -1, TimeoutMillis: 30_000,
		Topics: []kmsg.ProduceRequestTopic{
			{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
		},
	}, 0)...)
}

func (kafka) greedyRead(topic string, partition int32) []byte {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.PartitionMaxBytes = partition, greedyBytes
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MinBytes, request.MaxBytes, request.MaxWaitMillis = 11, 1, greedyBytes, 500
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	return formatter.AppendRequest(nil, request, 0)
}

// answer allocates nothing, where kmsg would cost the client as much as the node spends.
func (kafka) answer(replies *bufio.Reader) (answer, error) {
	prefix, err := replies.Peek(4)
	if err != nil {
		return answer{}, err
	}
	frame, err := replies.Peek(4 + int(binary.BigEndian.Uint32(prefix)))
	if err != nil {
		return answer{}, err
	}
	defer replies.Discard(len(frame))
	reply := kbin.Reader{Src: frame}
	reply.Span(12)                     // The size, the correlation id and the count of topics.
	reply.Span(int(reply.Int16()) + 8) // The name, the count of partitions and the index.
	code, offset := reply.Int16(), reply.Int64()
	if !reply.Ok() {
		return answer{}, unclear("a reply that is cut short")
	}
	if err := kerr.ErrorForCode(code); err != nil && !kerr.IsRetriable(err) {
		return answer{}, unclear(err.Error())
	}
	return answer{offset, code != 0}, nil
}

type jsonLines struct{}

// address meets the leader one time in three, as a load balancer would. Counting from the leader keeps
// that so for any number of connections, however the leaders were dealt.
func (jsonLines) address(cluster *system.Cluster, n int, leader system.Leader) string {
	return cluster.Nodes[(leader.Node+n)%system.Size].HTTPAddress
}

func (jsonLines) appendWrite(dst []byte, topic string, partition int32, count int, value func(int) []byte) []byte {
	route, body := "records", value(0)
	if count > 1 {
		route, body = "records/batch", nil
		for i := range count {
			body = fmt.Appendf(body, "{\"value\":\"%s\"}\n", value(i))
		}
	}
	return fmt.Appendf(dst, "POST /v1/topics/%s/%s?partition=%d HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s",
		topic, route, partition, len(body), body)
}

func (jsonLines) greedyRead(topic string, partition int32) []byte {
	return fmt.Appendf(nil, "GET /v1/topics/%s/records?partition=%d&limit=%d HTTP/1.1\r\nHost: localhost\r\n\r\n",
		topic, partition, greedyBytes>>10)
}

func (jsonLines) answer(replies *bufio.Reader) (answer, error) {
	const statusAt, lengthField = len("HTTP/1.1 "), "content-length: "
	var status, length int
	for {
		line, err := replies.ReadSlice('\n')
		if err != nil {
			return answer{}, err
		}
		if status == 0 && len(line) > statusAt {
			status = int(leadingNumber(line[statusAt:]))
		} else if rest, ok := bytes.CutPrefix(line, []byte(lengthField)); ok {
			length = int(leadingNumber(rest))
		} else if len(line) <= len("\r\n") {
			break
		}
	}
	body := make([]byte, max(0, length))
	if _, err := io.ReadFull(replies, body); err != nil {
		return answer{}, err
	}
	_, rest, _ := bytes.Cut(body, []byte(`"offset":`))
	switch offset := leadingNumber(rest); {
	case status == 200 && offset >= 0:
		return answer{offset: offset}, nil
	case status == 429 || status == 503:
		return answer{refused: true}, nil
	}
	return answer{}, unclear(fmt.Sprintf("%d: %s", status, body))
}

// leadingNumber is -1 if text does not begin with one.
func leadingNumber(text []byte) int64 {
	digits := len(text) - len(bytes.TrimLeft(text, "0123456789"))
	number, err := strconv.ParseInt(string(text[:digits]), 10, 64)
	if err != nil {
		return -1
	}
	return number
}
