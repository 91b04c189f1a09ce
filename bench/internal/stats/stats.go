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
