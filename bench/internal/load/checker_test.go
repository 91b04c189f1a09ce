package load

import (
	"bytes"
	"compress/flate"
	"errors"
	"slices"
	"testing"
)

func TestTheCheckerCatchesEachWayOfGettingALogWrong(t *testing.T) {
	const partitions, each = 2, 5
	records := NewRecords(1024)
	// Each case spoils the second partition. The offsets stay in order, as a broker would number them.
	cases := map[string]struct {
		spoil func(log [][]byte) [][]byte
		want  error
	}{
		"nothing wrong":     {func(log [][]byte) [][]byte { return log }, nil},
		"a loss":            {func(log [][]byte) [][]byte { return slices.Delete(log, 2, 3) }, ErrMissing},
		"a loss at the end": {func(log [][]byte) [][]byte { return log[:each-1] }, ErrMissing},
		"a duplicate":       {func(log [][]byte) [][]byte { return slices.Insert(log, 3, log[2]) }, ErrRepeated},
		"a reordering":      {func(log [][]byte) [][]byte { log[1], log[2] = log[2], log[1]; return log }, ErrMissing},
		"a changed byte":    {func(log [][]byte) [][]byte { log[3][1023] ^= 1; return log }, ErrChanged},
		"a short value":     {func(log [][]byte) [][]byte { log[3] = log[3][:1023]; return log }, ErrChanged},
		"another partition's record": {
			func(log [][]byte) [][]byte { log[3] = records.Value(0, 3); return log }, ErrChanged,
		},
	}
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			logs := make([][][]byte, partitions)
			for partition := range logs {
				for offset := range int64(each) {
					logs[partition] = append(logs[partition], slices.Clone(records.Value(int32(partition), offset)))
				}
			}
			logs[1] = test.spoil(logs[1])
			if err := check(records, logs, partitions*each); !errors.Is(err, test.want) {
				t.Errorf("the checker said %v, want %v", err, test.want)
			}
		})
	}
}

func check(records Records, logs [][][]byte, written int64) error {
	checker := NewChecker(records, len(logs))
	for partition, log := range logs {
		for offset, value := range log {
			if err := checker.Read(int32(partition), int64(offset), value); err != nil {
				return err
			}
		}
	}
	return checker.Finish(written)
}

func TestTheCheckerCatchesAGapInTheOffsets(t *testing.T) {
	records := NewRecords(100)
	if err := NewChecker(records, 1).Read(0, 1, records.Value(0, 0)); !errors.Is(err, ErrChanged) {
		t.Errorf("the checker said %v", err)
	}
}

func TestABatchOfRecordsDoesNotCompress(t *testing.T) {
	records := NewRecords(1024)
	var compressed bytes.Buffer
	compressor, _ := flate.NewWriter(&compressed, flate.DefaultCompression)
	for offset := range int64(1000) {
		compressor.Write(records.Value(3, offset))
	}
	compressor.Close()
	if compressed.Len() < 1000*1024 {
		t.Errorf("1000 KiB shrank to %d bytes", compressed.Len())
	}
}
