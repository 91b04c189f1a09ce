package probe

import (
	"testing"
	"time"
)

func at(ms int) time.Time { return time.Unix(1000, 0).Add(time.Duration(ms) * time.Millisecond) }

func wantLongest(t *testing.T, gaps *Gaps[string], ms time.Duration) {
	t.Helper()
	if got := gaps.Longest(); got != ms*time.Millisecond {
		t.Errorf("the longest gap is %s, want %d ms", got, ms)
	}
}

func TestAGapUnderLoadRunsFromTheLastAcknowledgementBeforeTheFault(t *testing.T) {
	gaps := NewGaps("p")
	gaps.Ack("p", at(0), at(1))
	gaps.Ack("p", at(900), at(901))
	gaps.Begin(at(904))
	gaps.Ack("p", at(1100), at(1101))
	gaps.Ack("p", at(1105), at(1106))
	wantLongest(t, gaps, 200)
}

func TestAnIdlePartitionsGapRunsFromTheFault(t *testing.T) {
	gaps := NewGaps("p")
	gaps.Begin(at(2000))
	gaps.Ack("p", at(2070), at(2080))
	wantLongest(t, gaps, 80)
}

func TestAReplyAlreadyOnItsWayDoesNotEndATrial(t *testing.T) {
	gaps := NewGaps("p")
	gaps.Begin(at(10))
	gaps.Ack("p", at(9), at(11))
	if gaps.Served(at(10)) == nil {
		t.Error("a write from before the fault counted as recovery")
	}
	gaps.Ack("p", at(300), at(311))
	if err := gaps.Served(at(10)); err != nil {
		t.Error(err)
	}
	wantLongest(t, gaps, 300)
}

func TestOnePartitionsAcknowledgementsDoNotHideAnothersGap(t *testing.T) {
	gaps := NewGaps("quick", "slow")
	gaps.Begin(at(0))
	for ms := 5; ms < 500; ms += 5 {
		gaps.Ack("quick", at(ms), at(ms))
	}
	if gaps.Served(at(0)) == nil {
		t.Error("the slow partition counted as served")
	}
	gaps.Ack("slow", at(495), at(500))
	wantLongest(t, gaps, 500)
}
