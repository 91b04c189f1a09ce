package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"plait/bench/internal/process"
)

// Unflushed returns how many bytes of the files under dir are in the page cache and not yet on disk.
// Before Linux 6.5 it can only count the whole machine's.
func Unflushed(dir string) (int64, error) {
	var pages uint64
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var count uint64
			count, err = unflushedPages(path)
			pages += count
		}
		// The brokers are still running, and may have deleted it.
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		memory, err := process.ReadSizes("/proc/meminfo")
		return memory["Dirty"] + memory["Writeback"], err
	}
	return int64(pages) * int64(os.Getpagesize()), err
}

func unflushedPages(path string) (uint64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	var cache unix.Cachestat_t
	err = unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &cache, 0)
	return cache.Dirty + cache.Writeback, err
}

// Flush writes out dir's file system, so that one run does not pay for the one before.
func Flush(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return unix.Syncfs(int(file.Fd()))
}
