package rsd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"rbln-npu-operator/pkg/internal/node/host"
)

// VendorLock is the advisory lock that the vendor's tools take around group changes.
const VendorLock = "/var/run/rbln-rsd-group.lock"

// lock takes the manager's changeLock and then the [VendorLock]. Its errors wrap [ErrUnreadable], because they
// say nothing about any group.
func (m *Manager) lock(ctx context.Context) (unlock func(), err error) {
	queuedAt := time.Now()
	select {
	case m.changeLock <- struct{}{}:
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: other group changes on this node are taking too long: %w",
			ErrUnreadable, context.Cause(ctx))
	}
	m.reportMaxAge = defaultReportMaxAge
	if m.readAt.After(queuedAt) {
		m.reportMaxAge = queuedReportMaxAge
	}
	release, waited, err := Lock(ctx, m.root, m.VendorLockTimeout)
	if waited {
		// Another program was changing groups, so the cached report is out of date.
		m.readAt = time.Time{}
	}
	if errors.As(err, new(*fs.PathError)) {
		// The lock file cannot be opened. Going on is safe: many programs ignore this lock anyway, and the read after
		// each change is what protects us.
		release = func() {}
	} else if err != nil {
		<-m.changeLock
		return nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return func() {
		release()
		<-m.changeLock
	}, nil
}

// Lock takes the [VendorLock], and reports whether it had to wait for another process. The lock file is never
// removed, because a process that has it open would then lock a different file from later processes.
func Lock(ctx context.Context, root host.Root, timeout time.Duration) (unlock func(), waited bool, err error) {
	path, err := root.Path(VendorLock)
	if err != nil {
		return nil, false, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o644)
	if errors.Is(err, fs.ErrNotExist) {
		// The lock's directory does not exist, so no other process can hold the lock either.
		return func() {}, false, nil
	} else if err != nil {
		return nil, false, fmt.Errorf("take the vendor's lock: %w", err)
	}
	err = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			waited = true
			return false, nil
		}
		return true, err
	})
	if err != nil {
		file.Close()
		return nil, waited, fmt.Errorf("another program on the node holds %s: %w", VendorLock, err)
	}
	return func() { file.Close() }, waited, nil
}
