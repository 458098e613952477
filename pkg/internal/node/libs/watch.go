package libs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// watch records the files that a scan looked at, to tell cheaply whether a new
// scan could come out differently. It is a securejoin.VFS, so that it also
// sees every link on the way to a file.
type watch struct {
	// settled is the latest time of change that can be trusted.
	settled time.Time
	stamps  map[string]stamp
	// doubtful is set when the stamps may not reveal a change.
	doubtful bool
}

// stamp identifies a file. changed is zero for a directory that was only
// passed through, since the likes of /run change all the time.
type stamp struct {
	dev, ino uint64
	changed  syscall.Timespec
}

func newWatch(settled time.Time) *watch {
	return &watch{settled: settled, stamps: map[string]stamp{}}
}

func stampOf(info fs.FileInfo, content bool) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	s := stamp{dev: stat.Dev, ino: stat.Ino}
	if content {
		s.changed = stat.Ctim
	}
	return s
}

// Lstat is os.Lstat, recorded. One stamp of a directory stands for all the
// names that it lacks.
func (w *watch) Lstat(name string) (fs.FileInfo, error) {
	info, err := os.Lstat(name)
	if err != nil {
		w.failed(err)
		w.entries(filepath.Dir(name))
		return nil, err
	}
	w.record(name, stampOf(info, !info.IsDir()))
	return info, nil
}

// Readlink is os.Readlink. Lstat has already recorded the link.
func (w *watch) Readlink(name string) (string, error) { return os.Readlink(name) }

// entries records that the scan depends on the names in dir.
func (w *watch) entries(dir string) {
	if info, err := os.Stat(dir); err == nil {
		w.record(dir, stampOf(info, true))
	}
}

func (w *watch) record(name string, s stamp) {
	if time.Unix(s.changed.Unix()).After(w.settled) {
		w.doubtful = true
	}
	// The first stamp stays, so that a change during the scan shows afterwards.
	if old, ok := w.stamps[name]; !ok || old.changed == (syscall.Timespec{}) && old.dev == s.dev && old.ino == s.ino {
		w.stamps[name] = s
	}
}

// failed notes an error. One that can pass with no file changing, such as EIO
// or EMFILE, must not be remembered as the file's absence.
func (w *watch) failed(err error) {
	var errno syscall.Errno
	if errors.As(err, &errno) && errno != syscall.ENOENT && errno != syscall.ENOTDIR && errno != syscall.ELOOP {
		w.doubtful = true
	}
}

func (w *watch) unchanged() bool {
	if w.doubtful || len(w.stamps) == 0 {
		return false
	}
	for name, was := range w.stamps {
		info, err := os.Lstat(name)
		if err != nil || stampOf(info, was.changed != syscall.Timespec{}) != was {
			return false
		}
	}
	return true
}
