package system

import (
	"context"
	"fmt"
	"log"
)

// MeasureEach has measure fill in a blank result on a fresh cluster of each system in turn. One
// that fails gives an error in place of its result, and the rest go on.
func MeasureEach[R any](
	ctx context.Context, systems []System, blank func(System) R, measure func(context.Context, *Cluster, *R) error,
) (results []R, failures []error) {
	for _, s := range systems {
		log.Printf("%s: starting a cluster", s.Label)
		r := blank(s)
		err := s.With(ctx, Needs{}, func(ctx context.Context, cluster *Cluster) error { return measure(ctx, cluster, &r) })
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", s.Label, err))
		} else {
			results = append(results, r)
		}
	}
	return results, failures
}
