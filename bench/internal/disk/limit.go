// Package disk measures the disk under the brokers: its limit, its room, and what it has yet to write.
package disk

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"plait/bench/internal/stats"
)

const appendBytes = 1 << 20

// Limit returns the MiB/s of one writer that appends 1 MiB and syncs, over and over, as the mean of
// several that run at once. It is the better of two runs, through the page cache and past it. Each
// writer stops after maxBytes or maxTime.
func Limit(ctx context.Context, dir string, writers int, maxBytes int64, maxTime time.Duration) (float64, error) {
	buffered, err := syncedRate(ctx, dir, writers, 0, maxBytes, maxTime)
	if err != nil {
		return 0, err
	}
	direct, err := syncedRate(ctx, dir, writers, unix.O_DIRECT, maxBytes, maxTime)
	// Not every file system can bypass the cache.
	if err != nil && !errors.Is(err, unix.EINVAL) {
		return 0, err
	}
	return max(buffered, direct), nil
}

func syncedRate(ctx context.Context, dir string, writers, flags int, maxBytes int64, maxTime time.Duration) (float64, error) {
	if err := Flush(dir); err != nil {
		return 0, err
	}
	// A mapping is aligned as direct writes require.
	block, err := unix.Mmap(-1, 0, appendBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return 0, err
	}
	defer unix.Munmap(block)
	rand.Read(block)
	files := make([]*os.File, writers)
	for i := range files {
		file, err := os.CreateTemp(dir, "limit-")
		if err != nil {
			return 0, err
		}
		defer os.Remove(file.Name())
		defer file.Close()
		if _, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, flags); err != nil {
			return 0, err
		}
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
