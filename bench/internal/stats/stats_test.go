package stats

import (
	"testing"
	"time"
)

func TestQuantilesAreSamplesByNearestRank(t *testing.T) {
	sorted := make([]time.Duration, 1000)
	for i := range sorted {
		sorted[i] = time.Duration(i + 1)
	}
	for q, want := range map[float64]time.Duration{0: 1, 0.5: 500, 0.99: 990, 0.999: 999, 1: 1000} {
		if got := Quantile(sorted, q); got != want {
			t.Errorf("quantile %v is %d, want %d", q, got, want)
		}
	}
}

func TestTheMedianOfAnEvenCountLiesBetweenTheMiddleTwo(t *testing.T) {
	if got := Median([]float64{9, 1, 4, 2}); got != 3 {
		t.Errorf("median is %v, want 3", got)
	}
}
