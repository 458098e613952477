package host

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// The functions in this file take the path at which the agent opens a file, not a host path. See [Root.Path].

// ReadText reads at most a page, the size of a sysfs attribute, and trims it.
func ReadText(file string) (string, error) {
	var page [4096]byte
	n, err := readOnce(file, page[:])
	return string(bytes.Trim(page[:n], " \t\r\n\x00")), err
}

// ReadStart reads at most the first size bytes of a binary file.
func ReadStart(file string, size int) ([]byte, error) {
	data := make([]byte, size)
	n, err := readOnce(file, data)
	return data[:n], err
}

// HasContent reports whether a file holds exactly data.
func HasContent(file string, data []byte) bool {
	// The extra byte reveals a file that starts with data and is longer.
	content, err := ReadStart(file, len(data)+1)
	return err == nil && bytes.Equal(content, data)
}

// readOnce reads a file that gives all its content in one read. It avoids package os, whose poller would wait for
// ever on the EAGAIN that a rebinding driver returns.
func readOnce(file string, buffer []byte) (int, error) {
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, &os.PathError{Op: "open", Path: file, Err: err}
	}
	defer func() { _ = unix.Close(fd) }() // Nothing was written, so a failed close loses nothing.
	for {
		n, err := unix.Read(fd, buffer)
		if err == nil {
			return n, nil
		} else if !errors.Is(err, unix.EINTR) {
			return 0, &os.PathError{Op: "read", Path: file, Err: err}
		}
	}
}

// WriteFile replaces a file in one step, and makes its directory if need be.
func WriteFile(file string, data []byte, mode fs.FileMode) error {
	dir := filepath.Dir(file)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(file, data, mode, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode))
}

// WriteFileIfChanged writes a file unless it already has that content, and reports whether it had to write.
func WriteFileIfChanged(file string, data []byte, mode fs.FileMode) (changed bool, err error) {
	if HasContent(file, data) {
		return false, nil
	}
	return true, WriteFile(file, data, mode)
}

// RemoveFile deletes a file if it exists.
func RemoveFile(file string) error {
	if err := os.Remove(file); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// WriteOrRemove gives a file this content if it is wanted, and otherwise removes it.
func WriteOrRemove(path, content string, wanted bool) error {
	if !wanted {
		return RemoveFile(path)
	}
	_, err := WriteFileIfChanged(path, []byte(content), 0o644)
	return err
}
