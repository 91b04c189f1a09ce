package plateau

import (
	"math"
	"slices"

	"plait/bench/internal/stats"
)

// tolerance is the growth that still counts as level.
const tolerance = 0.05

// trend compares the last third of a run with its middle third. The first is for caches to fill.
type trend struct {
	Thirds [3]float64 `json:"mean_of_each_third"`
	Growth float64    `json:"growth"`
	// Noise is two standard errors of the growth.
	Noise float64 `json:"noise"`
	Level bool    `json:"levels_off"`
}

func trendOf(samples []float64) trend {
	var t trend
	var errors [3]float64
	for i := range 3 {
		t.Thirds[i], errors[i] = stats.Mean(trimmed(samples[i*len(samples)/3 : (i+1)*len(samples)/3]))
	}
	t.Growth = t.Thirds[2]/t.Thirds[1] - 1
	t.Noise = 2 * math.Hypot(errors[1], errors[2]) / t.Thirds[1]
	t.Level = t.Growth <= tolerance
	return t
}

// trimmed leaves out the highest and lowest tenth, since one slow restart would outweigh any trend.
func trimmed(samples []float64) []float64 {
	cut := len(samples) / 10
	return slices.Sorted(slices.Values(samples))[cut : len(samples)-cut]
}

// verdict says so when noise alone could have changed the answer.
func (t trend) verdict() string {
	answer := "no"
	if t.Level {
		answer = "yes"
	}
	if math.Abs(t.Growth-tolerance) < t.Noise {
		answer += ", within noise"
	}
	return answer
}
