package disk

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Require refuses a directory that lacks the room for a run, or that is not on a disk at all.
func Require(dir string, bytes int64) error {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	if fs.Type == unix.TMPFS_MAGIC {
		return fmt.Errorf("%s is in memory, where a sync costs nothing: choose another -dir", dir)
	}
	if free := int64(fs.Bavail) * int64(fs.Bsize); free < bytes {
		return fmt.Errorf("%s has %d MiB free, and the run may write %d MiB: lower -bytes, or choose another -dir",
			dir, free>>20, bytes>>20)
	}
	return nil
}
