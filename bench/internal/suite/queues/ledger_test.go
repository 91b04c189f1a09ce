package queues

import "testing"

func TestNeitherARepeatNorAStrangerStandsInForALostJob(t *testing.T) {
	l := newLedger(jobsAtOnce)
	l.issued.Store(3)
	for _, id := range []uint64{0, 2, 2, 7} {
		l.finish(id)
	}
	if finished, repeats := l.finished.Load(), l.repeats.Load(); finished != 2 || repeats != 2 {
		t.Errorf("%d finished and %d repeats", finished, repeats)
	}
}
