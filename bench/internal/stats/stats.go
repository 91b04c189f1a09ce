// Package stats summarises samples.
package stats

import (
	"math"
	"slices"
	"time"
)

// Quantile returns the smallest of the sorted samples that has the share q at or below it.
func Quantile(sorted []time.Duration, q float64) time.Duration {
	rank := int(math.Ceil(q*float64(len(sorted)) - 1e-9))
	return sorted[max(rank, 1)-1]
}

// Median returns the middle sample, or the mean of the middle two.
func Median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Of picks one figure from each item.
func Of[T any](items []T, figure func(T) float64) []float64 {
	samples := make([]float64, len(items))
	for i, item := range items {
		samples[i] = figure(item)
	}
	return samples
}

// Millis converts d to milliseconds, keeping the fraction.
func Millis(d time.Duration) float64 {
	return float64(d) / float64(time.Millisecond)
}

// MiB converts bytes to mebibytes.
func MiB(bytes int64) float64 {
	return float64(bytes) / (1 << 20)
}

// Mean returns the mean of the samples, and its standard error. That takes at least two.
func Mean(samples []float64) (mean, standardError float64) {
	count := float64(len(samples))
	for _, sample := range samples {
		mean += sample / count
	}
	var squares float64
	for _, sample := range samples {
		squares += (sample - mean) * (sample - mean)
	}
	return mean, math.Sqrt(squares / (count - 1) / count)
}

// Latency summarises delays.
type Latency struct {
	P50  float64 `json:"p50_ms"`
	P99  float64 `json:"p99_ms"`
	P999 float64 `json:"p99.9_ms"`
}

// LatencyOf summarises the delays of several sources together. There must be at least one delay.
func LatencyOf(sources ...[]time.Duration) Latency {
	all := slices.Concat(sources...)
	slices.Sort(all)
	return Latency{Millis(Quantile(all, 0.5)), Millis(Quantile(all, 0.99)), Millis(Quantile(all, 0.999))}
}
