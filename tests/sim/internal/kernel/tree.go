package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// kind is ordered for creation: links come last, so that what they lead to is complete.
type kind int

const (
	kindDir kind = iota
	kindFile
	kindUnreadable
	kindFIFO
	kindNode
	kindLink
)

type entry struct {
	kind   kind
	text   string
	number Number
}

// tree maps paths below the root to what should be there. A directory is
// listed only if it must exist when empty, or go when its owner does.
type tree map[string]entry

func (t tree) dir(path string)            { t[path] = entry{kind: kindDir} }
func (t tree) file(path, text string)     { t[path] = entry{kind: kindFile, text: text + "\n"} }
func (t tree) node(path string, n Number) { t[path] = entry{kind: kindNode, number: n} }

// link adds a relative link, as sysfs has, so that it resolves wherever the root is mounted.
func (t tree) link(path, target string) {
	relative, _ := filepath.Rel(filepath.Dir(path), target) // both are relative to the root
	t[path] = entry{kind: kindLink, text: relative}
}

func (t tree) creationOrder() []string {
	return slices.SortedFunc(maps.Keys(t), func(a, b string) int {
		// Descending paths put links in sys/devices before those in sys/class and sys/bus.
		return cmp.Or(cmp.Compare(t[a].kind, t[b].kind), cmp.Compare(b, a))
	})
}

// apply turns the files of before into those of after, and touches no others.
func apply(root string, before, after tree) error {
	for _, path := range slices.Backward(before.creationOrder()) {
		if _, kept := after[path]; !kept {
			release := holdFIFO(filepath.Join(root, path), before[path], "")
			err := os.RemoveAll(filepath.Join(root, path))
			release()
			if err != nil {
				return err
			}
		}
	}
	for _, path := range after.creationOrder() {
		old, existed := before[path]
		if existed && old == after[path] {
			continue
		}
		full := filepath.Join(root, path)
		release := holdFIFO(full, old, after[path].text)
		err := put(full, after[path])
		release()
		if err != nil {
			return fmt.Errorf("create %s: %w", full, err)
		}
	}
	return nil
}

// holdFIFO opens a FIFO that is about to go. The returned function answers the readers stuck on it.
func holdFIFO(path string, e entry, answer string) (release func()) {
	if e.kind != kindFIFO {
		return func() {}
	}
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return func() {}
	}
	return func() {
		_, _ = f.WriteString(answer)
		_ = f.Close()
	}
}

// put creates an entry, or replaces one without a moment in which it is absent.
func put(path string, e entry) error {
	err := create(path, e)
	if errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		err = create(path, e)
	}
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	temp := filepath.Join(filepath.Dir(path), ".new")
	if err := errors.Join(os.RemoveAll(temp), create(temp, e)); err != nil {
		return err
	}
	return os.Rename(temp, path)
}

func create(path string, e entry) error {
	switch e.kind {
	case kindDir:
		return os.MkdirAll(path, 0o755)
	case kindLink:
		return os.Symlink(e.text, path)
	case kindFIFO:
		return syscall.Mkfifo(path, 0o444)
	case kindUnreadable:
		// Root ignores permissions, but reading a directory fails for everyone.
		return os.Symlink(".", path)
	case kindNode:
		return Mknod(path, e.number)
	}
	fd, err := syscall.Open(path, syscall.O_WRONLY|syscall.O_CREAT|syscall.O_EXCL|syscall.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	_, err = syscall.Write(fd, []byte(e.text))
	return errors.Join(err, syscall.Close(fd))
}

// Mknod creates a character device that anyone may open.
func Mknod(path string, n Number) error {
	dev := int(n.Minor&0xff) | int(n.Major)<<8 | int(n.Minor&^0xff)<<12
	if err := syscall.Mknod(path, syscall.S_IFCHR|0o666, dev); err != nil {
		return err
	}
	return os.Chmod(path, 0o666)
}
