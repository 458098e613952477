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
	// trustedUntil is the latest timestamp that can be trusted. A newer file may change again and keep its
	// timestamp.
	trustedUntil time.Time
	stamps       map[string]stamp
	// unreliable says that the stamps may not reveal a change, so the next call must scan again.
	unreliable bool
}

// stamp identifies a file. changed is zero for a directory that was only
// passed through, since the likes of /run change all the time.
type stamp struct {
	dev, ino uint64
	changed  syscall.Timespec
}

func newWatch(trustedUntil time.Time) *watch {
	return &watch{trustedUntil: trustedUntil, stamps: map[string]stamp{}}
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
	if time.Unix(s.changed.Unix()).After(w.trustedUntil) {
		w.unreliable = true
	}
	// The first stamp stays, so that a change during the scan shows afterwards. The exception is a directory that
	// was only passed through before: its stamp gains a timestamp if it is still the same directory.
	old, recorded := w.stamps[name]
	wasPassedThrough := old.changed == syscall.Timespec{}
	sameFile := old.dev == s.dev && old.ino == s.ino
	addsTimestamp := wasPassedThrough && sameFile
	if !recorded || addsTimestamp {
		w.stamps[name] = s
	}
}

// failed records an error of the scan. An error that can clear with no file changing, such as EIO or EMFILE, makes
// the watch unreliable, so that it is not cached as the file's absence.
func (w *watch) failed(err error) {
	var errno syscall.Errno
	if errors.As(err, &errno) && errno != syscall.ENOENT && errno != syscall.ENOTDIR && errno != syscall.ELOOP {
		w.unreliable = true
	}
}

func (w *watch) unchanged() bool {
	if w.unreliable || len(w.stamps) == 0 {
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
