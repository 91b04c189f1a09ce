package wire

import (
	"bytes"
	"slices"
	"testing"
)

func TestABatchThatIsCutShortWaitsForTheNextFetch(t *testing.T) {
	value := func(i int) []byte { return bytes.Repeat([]byte{'v'}, i+1) }
	batches := AppendBatch(AppendBatch(nil, NoProducer, 200, value), NoProducer, 5, value)
	var read [][]byte
	err := eachValue(batches[:len(batches)-1], func(offset int64, value []byte) error {
		if offset != int64(len(read)) {
			t.Errorf("record %d has offset %d", len(read), offset)
		}
		read = append(read, value)
		return nil
	})
	if err != nil || len(read) != 200 || !slices.Equal(read[199], value(199)) {
		t.Fatalf("read %d records: %v", len(read), err)
	}
}
