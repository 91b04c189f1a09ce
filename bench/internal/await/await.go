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
		// Pausing for a twentieth of the wait so far keeps short waits exact and long ones cheap.
		if Sleep(bounded, max(5*time.Millisecond, time.Since(start)/20)) != nil {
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
