// Package load drives a Kafka-protocol cluster with franz-go, and checks that what it reads is what
// it wrote. It shares the machine with the brokers, so it does as little as it can for each record.
package load

import (
	"crypto/rand"
	"encoding/base64"
)

// noiseBytes is prime, so the values of a partition start at this many different places before one
// repeats. It is also several batches long, so nothing in a batch repeats.
const noiseBytes = 4_194_301

// Records says what each record of each partition holds. A value is a window on one block of
// random bytes: it costs nothing to make, does not compress, and is checked by one comparison.
type Records struct {
	noise      []byte
	valueBytes int64
}

// NewRecords makes values that no earlier run has written.
func NewRecords(valueBytes int) Records {
	noise := make([]byte, noiseBytes+valueBytes)
	rand.Read(noise)
	return Records{noise, int64(valueBytes)}
}

// NewTextRecords makes values of letters, digits, - and _, which fit in a line or a JSON string.
func NewTextRecords(valueBytes int) Records {
	r := NewRecords(valueBytes)
	r.noise = base64.URLEncoding.AppendEncode(nil, r.noise)[:len(r.noise)]
	return r
}

// Value returns the value that belongs at an offset of a partition. It must not be changed.
func (r Records) Value(partition int32, offset int64) []byte {
	const partitionStride = 2_592_221 // The golden section of the noise spreads partitions evenly.
	start := (int64(partition)*partitionStride + offset*r.valueBytes) % noiseBytes
	return r.noise[start : start+r.valueBytes]
}
