package wire

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Where two fields of a batch lie. Each covers all that follows its four bytes.
const lengthAt, crcAt = 8, 17

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Producer is who a batch comes from, and the sequence number of its first record.
type Producer struct {
	ID       int64
	Epoch    int16
	Sequence int32
}

// NoProducer sends batches that are not idempotent.
var NoProducer = Producer{-1, -1, -1}

// AppendBatch encodes an uncompressed batch of count values, without keys.
func AppendBatch(dst []byte, from Producer, count int, value func(i int) []byte) []byte {
	now, start := time.Now().UnixMilli(), len(dst)
	header := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: from.ID, ProducerEpoch: from.Epoch, FirstSequence: from.Sequence,
		LastOffsetDelta: int32(count - 1), NumRecords: int32(count),
	}
	dst = header.AppendTo(dst)
	for i := range count {
		const emptyFields = 4 // Attributes, time, key and headers take a byte each.
		v := value(i)
		dst = kbin.AppendVarint(dst, int32(emptyFields+kbin.VarintLen(int32(i))+kbin.VarintLen(int32(len(v)))+len(v)))
		dst = kbin.AppendVarint(append(dst, 0, 0), int32(i))
		dst = append(kbin.AppendVarintBytes(kbin.AppendVarintBytes(dst, nil), v), 0)
	}
	batch := dst[start:]
	binary.BigEndian.PutUint32(batch[lengthAt:], uint32(len(batch[lengthAt+4:])))
	binary.BigEndian.PutUint32(batch[crcAt:], crc32.Checksum(batch[crcAt+4:], castagnoli))
	return dst
}

// eachValue visits the records of uncompressed batches. Kafka may cut the last batch short, and
// that one is left for the next fetch.
func eachValue(batches []byte, visit func(offset int64, value []byte) error) error {
	for len(batches) >= lengthAt+4 {
		end := lengthAt + 4 + int(binary.BigEndian.Uint32(batches[lengthAt:]))
		if end > len(batches) {
			break
		}
		var batch kmsg.RecordBatch
		if err := batch.ReadFrom(batches[:end]); err != nil {
			return err
		}
		records := kbin.Reader{Src: batch.Records}
		for range batch.NumRecords {
			record := kbin.Reader{Src: records.VarintBytes()}
			record.Int8()
			record.Varlong()
			delta, _, value := record.Varint(), record.VarintBytes(), record.VarintBytes()
			if !record.Ok() {
				return errors.New("a fetched record is malformed")
			}
			if err := visit(batch.FirstOffset+int64(delta), value); err != nil {
				return err
			}
		}
		batches = batches[end:]
	}
	return nil
}
