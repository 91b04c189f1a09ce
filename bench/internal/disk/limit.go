// Package disk measures the disk under the brokers: its limit, its room, and what it has yet to write.
package disk

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"plait/bench/internal/stats"
)

const appendBytes = 1 << 20

// Limit returns the MiB/s of one writer that appends 1 MiB and syncs, over and over, as the mean of
// several that run at once. Each stops after maxBytes or maxTime.
func Limit(ctx context.Context, dir string, writers int, maxBytes int64, maxTime time.Duration) (float64, error) {
	if err := Flush(dir); err != nil {
		return 0, err
	}
	block := make([]byte, appendBytes)
	rand.Read(block)
	files := make([]*os.File, writers)
	for i := range files {
		file, err := os.CreateTemp(dir, "limit-")
		if err != nil {
			return 0, err
		}
		defer os.Remove(file.Name())
		defer file.Close()
		files[i] = file
	}

	// The first to finish stops the rest, so that none is measured with the disk to itself.
	running, stop := context.WithTimeout(ctx, maxTime)
	defer stop()
	written := make([]int64, writers)
	var group errgroup.Group
	start := time.Now()
	for i, file := range files {
		group.Go(func() error {
			defer stop()
			for written[i] < maxBytes && running.Err() == nil {
				if _, err := file.Write(block); err != nil {
					return err
				}
				if err := unix.Fdatasync(int(file.Fd())); err != nil {
					return err
				}
				written[i] += appendBytes
			}
			return context.Cause(ctx)
		})
	}
	if err := group.Wait(); err != nil {
		return 0, fmt.Errorf("measuring the disk: %w", err)
	}
	var total int64
	for _, bytes := range written {
		total += bytes
	}
	return stats.MiB(total) / float64(writers) / time.Since(start).Seconds(), nil
}
