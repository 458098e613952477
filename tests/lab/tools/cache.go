package tools

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// CacheDir returns the directory that holds everything this package fetches.
func CacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find the cache directory: %w", err)
	}
	return filepath.Join(dir, "rbln-lab"), nil
}

// Cached returns the bin directory of a cache entry, after calling fill to create
// the entry at prefix if need be. A marker, written last, tells a whole entry from
// an interrupted one: conda environments cannot be renamed into place.
func Cached(ctx context.Context, name string, fill func(prefix string) error) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, name)
	bin, marker := filepath.Join(prefix, "bin"), filepath.Join(prefix, ".complete")
	if _, err := os.Stat(marker); err == nil {
		return bin, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	held, err := lock(ctx, prefix+".lock")
	if err != nil {
		return "", fmt.Errorf("get %s: %w", name, err)
	}
	defer func() { _ = held.Close() }()
	if _, err := os.Stat(marker); err == nil {
		return bin, nil
	}
	if err := os.RemoveAll(prefix); err != nil {
		return "", err
	}
	if err := fill(prefix); err != nil {
		return "", errors.Join(fmt.Errorf("get %s: %w", name, err), os.RemoveAll(prefix))
	}
	return bin, os.WriteFile(marker, nil, 0o644)
}

// lock holds an exclusive lock on path until the returned file is closed.
func lock(ctx context.Context, path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	for first := true; ; first = false {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, errors.Join(err, file.Close())
		}
		if first {
			progress("Waiting for another process to release %s", path)
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), file.Close())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

// announce reports a slow step, and that it is still going until done is called.
func announce(step string) (done func()) {
	progress("%s", step)
	start, stop, ticker := time.Now(), make(chan struct{}), time.NewTicker(20*time.Second)
	go func() {
		defer ticker.Stop()
		for {
			select {
			case <-stop:
				return
			case <-ticker.C:
				progress("  %s: %s so far", step, time.Since(start).Round(time.Second))
			}
		}
	}()
	return func() { close(stop) }
}

// Run runs a command that builds something. Its error has the command's output.
func Run(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	// It must not write on once a killed caller has lost a cache entry's lock.
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
