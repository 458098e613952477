// Package proc names processes in a way that outlives the program that started
// them, and runs code in their namespaces.
package proc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// ErrGone says that a recorded process has ended.
var ErrGone = errors.New("it is not running")

const exitTimeout = time.Minute

// Process identifies a process for good: its ID alone may be given to another.
type Process struct {
	PID       int    `json:"pid"`
	StartTime string `json:"startTime"`
	BootID    string `json:"bootID"`
}

// Record writes the identity of a running process to a file.
func Record(path string, pid int) (Process, error) {
	p, err := identify(pid)
	if err != nil {
		return Process{}, err
	}
	data, err := json.Marshal(p)
	if err != nil {
		return Process{}, err
	}
	return p, renameio.WriteFile(path, data, 0o644)
}

// Load reads what Record wrote. With no record it returns ErrGone.
func Load(path string) (Process, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Process{}, ErrGone
	}
	if err != nil {
		return Process{}, err
	}
	var p Process
	if err := json.Unmarshal(data, &p); err != nil {
		return Process{}, fmt.Errorf("read %s: %w", path, err)
	}
	return p, nil
}

func identify(pid int) (Process, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return Process{}, ErrGone
	}
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return Process{}, err
	}
	// The start time is field 22. Field 2, the name in brackets, may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	return Process{PID: pid, StartTime: fields[22-3], BootID: strings.TrimSpace(string(bootID))}, nil
}

// open returns a pidfd that is known to be this process's.
func (p Process) open() (int, error) {
	fd, err := unix.PidfdOpen(p.PID, 0)
	// The last two mean that the ID now belongs to some process's thread.
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return 0, ErrGone
	}
	if err != nil {
		return 0, fmt.Errorf("open process %d: %w", p.PID, err)
	}
	if now, err := identify(p.PID); err != nil || now != p || exits(fd, 0) {
		_ = unix.Close(fd)
		return 0, ErrGone
	}
	return fd, nil
}

func exits(pidfd int, within time.Duration) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(within.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// Running reports whether the process is still alive.
func (p Process) Running() bool {
	fd, err := p.open()
	if err == nil {
		_ = unix.Close(fd)
	}
	return err == nil
}

// Kill ends the process if it still runs, and waits until it has gone. The first
// process of a PID namespace goes only after all the others in it.
func (p Process) Kill() error {
	fd, err := p.open()
	if errors.Is(err, ErrGone) {
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	if err := unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("kill process %d: %w", p.PID, err)
	}
	if !exits(fd, exitTimeout) {
		return fmt.Errorf("process %d still runs %s after SIGKILL", p.PID, exitTimeout)
	}
	return nil
}

// Enter calls f on a thread that has joined the process's namespaces of the given
// kinds (unix.CLONE_NEWNET and so on). Sockets that f opens and commands that it
// starts stay in them; goroutines that it starts are outside.
func (p Process) Enter(namespaces int, f func() error) error {
	fd, err := p.open()
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return onSpareThread(func() error {
		// Threads share their root directory, and setns will not change a shared one.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return fmt.Errorf("unshare the root directory: %w", err)
		}
		if err := unix.Setns(fd, namespaces); err != nil {
			return fmt.Errorf("enter the namespaces of process %d: %w", p.PID, err)
		}
		return f()
	})
}

// onSpareThread calls f on a thread that ends afterwards.
func onSpareThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			result <- f()
			return
		}
		// The main thread never ends, and /proc/self shows its namespaces. Holding it
		// makes the next goroutine take another.
		defer runtime.UnlockOSThread()
		result <- onSpareThread(f)
	}()
	return <-result
}
