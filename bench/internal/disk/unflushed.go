package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"plait/bench/internal/process"
)

// Unflushed returns how many bytes of the files under dir are in the page cache and not yet on disk.
// Before Linux 6.5 it can only count the whole machine's.
func Unflushed(dir string) (int64, error) {
	var pages uint64
	err := eachFile(dir, func(file *os.File) error {
		var cache unix.Cachestat_t
		err := unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &cache, 0)
		pages += cache.Dirty + cache.Writeback
		return err
	})
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		memory, err := process.ReadSizes("/proc/meminfo")
		return memory["Dirty"] + memory["Writeback"], err
	}
	return int64(pages) * int64(os.Getpagesize()), err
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
