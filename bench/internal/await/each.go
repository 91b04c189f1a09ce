package await

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Each runs count pieces of work at once. The first to fail interrupts the rest, and gives the error.
func Each(ctx context.Context, count int, work func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for i := range count {
		group.Go(func() error { return work(ctx, i) })
	}
	return group.Wait()
}
