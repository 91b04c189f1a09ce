package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Used returns the space that the files under dir take on disk, preallocated space included.
func Used(dir string) (bytes int64, err error) {
	const blockBytes = 512
	err = eachFile(dir, func(file *os.File) error {
		var stat unix.Stat_t
		err := unix.Fstat(int(file.Fd()), &stat)
		bytes += stat.Blocks * blockBytes
		return err
	})
	return bytes, err
}

// Evict drops the files under dir from the page cache. Only clean pages can go, so it flushes first.
func Evict(dir string) error {
	if err := Flush(dir); err != nil {
		return err
	}
	return eachFile(dir, func(file *os.File) error { return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) })
}

func eachFile(dir string, visit func(*os.File) error) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var file *os.File
			if file, err = os.Open(path); err == nil {
				defer file.Close()
				err = visit(file)
			}
		}
		// The brokers are still running, and may have deleted it.
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}
