// Package await waits for conditions and for time, and stops when the run is interrupted.
package await

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrHopeless marks a failed check that no amount of waiting will mend.
var ErrHopeless = errors.New("giving up")

// Until repeats check until it succeeds. After limit it returns the last complaint.
func Until(ctx context.Context, limit time.Duration, check func(context.Context) error) error {
	// Pausing for a twentieth of the wait so far keeps short waits exact and long ones cheap.
	return repeat(ctx, limit, func(waited time.Duration) time.Duration { return max(5*time.Millisecond, waited/20) }, check)
}

// Closely is Until for a cheap check whose wait is itself the measurement.
func Closely(ctx context.Context, limit time.Duration, check func(context.Context) error) error {
	return repeat(ctx, limit, func(waited time.Duration) time.Duration { return max(2*time.Millisecond, waited/100) }, check)
}

func repeat(ctx context.Context, limit time.Duration, pause func(waited time.Duration) time.Duration, check func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	start := time.Now()
	var complaint error
	for {
		err := check(bounded)
		if err == nil || errors.Is(err, ErrHopeless) {
			return err
		}
		// A check cut short by the limit says less than the one before it.
		if complaint == nil || bounded.Err() == nil {
			complaint = err
		}
		if Sleep(bounded, pause(time.Since(start))) != nil {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return fmt.Errorf("after %s: %w", limit, complaint)
		}
	}
}

// Sleep pauses for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// Within returns a context that ends after limit, with a cause that says so.
func Within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("it did not finish within %s", limit))
}
