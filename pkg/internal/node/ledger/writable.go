package ledger

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/internal/node/host"
)

const (
	// minFreeBytes and minFreeFiles leave room for a record on each chip of the largest server. With less,
	// each pod that ends would free just enough for the node to offer all its chips again.
	minFreeBytes = 256 << 10
	minFreeFiles = 64
	// trialInterval bounds how long a failure goes unnoticed that only a write shows, such as a user's quota.
	trialInterval = time.Minute
	// trialFile starts with a dot, so that Open removes it after a crash.
	trialFile = ".write-check"
)

// WriteCheck tells whether the ledger could store another record. It is not safe for concurrent use.
type WriteCheck struct {
	StateDir string
	// passedAt is when a trial write last succeeded. It is zero after any failure.
	passedAt time.Time
}

// Run returns why no record can be stored, or nil. On a sound disk most runs only read its flags and counts.
func (c *WriteCheck) Run() error {
	dir := filepath.Join(c.StateDir, "ledger")
	if _, err := os.Stat(dir); err != nil {
		dir = c.StateDir // The first record makes the directory.
	}
	err := checkFreeSpace(dir)
	if err == nil && time.Since(c.passedAt) >= trialInterval {
		c.passedAt, err = time.Now(), tryWrite(dir)
	}
	if err != nil {
		c.passedAt = time.Time{}
		return fmt.Errorf("the state directory %s cannot be written: %w", c.StateDir, err)
	}
	return nil
}

func checkFreeSpace(dir string) error {
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return err
	}
	// A file system without a limit reports a total of zero.
	noBytes := disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < minFreeBytes
	noFiles := disk.Files > 0 && disk.Ffree < minFreeFiles
	if noBytes || noFiles {
		return errors.New("its file system is full")
	}
	return nil
}

func tryWrite(dir string) error {
	file := filepath.Join(dir, trialFile)
	err := host.WriteFile(file, []byte("\n"), 0o600)
	if err == nil {
		err = host.RemoveFile(file)
	}
	// The name of the temporary file differs each time, and would change the node's status with each try.
	if errno, found := errors.AsType[unix.Errno](err); found {
		return errno
	}
	return err
}
