package overload

import (
	"strings"
	"testing"

	"plait/bench/internal/load"
)

func TestEachPromiseCanBeBroken(t *testing.T) {
	const budget = 384 << 20
	for complaint, spoil := range map[string]func(*result){
		"":                    func(*result) {},
		"not offered":         func(r *result) { r.Late = 101 },
		"nothing pushed back": func(r *result) { r.Blocked = 0 },
		"did not recover":     func(r *result) { r.After = 73 },
		"cut off":             func(r *result) { r.Dropped = 1 },
		"nothing was carried": func(r *result) { r.Carried = 0 },
		"reached 385 MiB":     func(r *result) { r.PeakBytes[1] = 385 << 20 },
		"1 elections":         func(r *result) { r.Elections = 1 },
		"1 leader epochs":     func(r *result) { r.EpochsPassed = 1 },
		"read back":           func(r *result) { r.Missing = 1 },
	} {
		r := result{Before: 110, After: 90, Carried: 91, Due: 1000, Late: 100, Blocked: 1, PeakBytes: []int64{1, budget, 1}}
		spoil(&r)
		faults := r.faults(budget)
		if len(faults) != min(1, len(complaint)) || !strings.Contains(strings.Join(faults, ""), complaint) {
			t.Errorf("wanted %q, and got %q", complaint, faults)
		}
	}
}

func TestThroughputIsJudgedByTheMedianRound(t *testing.T) {
	judge := func(carried ...float64) error {
		var rounds []result
		for _, rate := range carried {
			rounds = append(rounds, result{Before: 110, After: 90, Carried: rate})
		}
		return slowdown(rounds)
	}
	if err := judge(95, 70, 91); err != nil {
		t.Error(err)
	}
	for _, err := range []error{judge(89), judge(150, 89), judge(89, 150, 70)} {
		if err == nil || !strings.Contains(err.Error(), "fell to 89%") {
			t.Errorf("got %v", err)
		}
	}
}

func TestTheLedgerMissesALostOrChangedRecordAndRefusesAnOffsetGivenTwice(t *testing.T) {
	l := ledger{values: load.NewTextRecords(16)}
	if err := l.enter(5, receipt{offset: 10, variant: 1}, 3); err != nil {
		t.Fatal(err)
	}
	l.read(5, 9, []byte("never acknowledged"))
	l.read(5, 10, l.values.Value(5, 3))
	l.read(5, 11, l.values.Value(5, 3))
	if got := l.missing(); got != 2 {
		t.Errorf("%d records are missing, where one was changed and one lost", got)
	}
	if l.enter(5, receipt{offset: 12}, 3) == nil {
		t.Error("offset 12 was given twice")
	}
}

func TestUnreadBytesAreThoseInBothQueuesOfOneDirection(t *testing.T) {
	u := parseUnread(`  sl  local_address rem_address   st tx_queue rx_queue
   0: 0100007F:000A 0100007F:000B 01 00000100:00000001 00:00000000
   1: 0100007F:000B 0100007F:000A 01 00000002:00000020 00:00000000
`)
	if there, back := u[[2]int{10, 11}], u[[2]int{11, 10}]; there != 0x120 || back != 3 {
		t.Errorf("%d bytes one way, and %d back", there, back)
	}
}
