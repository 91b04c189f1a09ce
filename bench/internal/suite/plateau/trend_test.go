package plateau

import "testing"

func TestOnlyGrowthAfterTheFirstThirdCounts(t *testing.T) {
	for _, c := range []struct {
		name    string
		samples []float64
		want    string
	}{
		{"a cache that fills", []float64{10, 50, 90, 100, 101, 100, 101, 100, 101}, "yes"},
		{"a slow leak", []float64{100, 103, 106, 109, 112, 115, 118, 121, 124}, "no, within noise"},
		{"a leak", []float64{10, 20, 30, 40, 50, 60, 70, 80, 90}, "no"},
		{"a figure that falls", []float64{90, 90, 90, 80, 80, 80, 50, 50, 50}, "yes"},
		{"a saw", []float64{50, 150, 100, 150, 50, 100, 50, 100, 150}, "yes, within noise"},
	} {
		if got := trendOf(c.samples).verdict(); got != c.want {
			t.Errorf("%s: %q, want %q", c.name, got, c.want)
		}
	}
}

func TestOneSlowStepIsNoTrend(t *testing.T) {
	samples := make([]float64, 30)
	for i := range samples {
		samples[i] = 80
	}
	samples[25] = 900
	if growth := trendOf(samples).Growth; growth != 0 {
		t.Errorf("the growth is %v", growth)
	}
}
