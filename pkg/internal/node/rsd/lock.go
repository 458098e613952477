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

// lock waits for the turn to change groups. Its errors are [ErrUnreadable], since they tell nothing about any group.
func (m *Manager) lock(ctx context.Context) (unlock func(), err error) {
	queuedAt := time.Now()
	select {
	case m.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: other group changes on this node are taking too long: %w", ErrUnreadable, context.Cause(ctx))
	}
	if m.life = reportLife; m.readAt.After(queuedAt) {
		m.life = queuedReportLife
	}
	release, waited, err := Lock(ctx, m.root, 2*m.Patience)
	if waited {
		m.readAt = time.Time{} // its holder was changing groups
	}
	if errors.As(err, new(*fs.PathError)) {
		release = func() {} // many who change groups ignore this lock, so it is the read after each change that protects us
	} else if err != nil {
		<-m.turn
		return nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return func() {
		release()
		<-m.turn
	}, nil
}

// Lock takes the [VendorLock], and reports whether another had it first. Its file stays, since
// whoever has opened it meanwhile would otherwise lock a different file from those who come later.
func Lock(ctx context.Context, root host.Root, patience time.Duration) (unlock func(), waited bool, err error) {
	path, err := root.Path(VendorLock)
	if err != nil {
		return nil, false, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o644)
	if errors.Is(err, fs.ErrNotExist) {
		return func() {}, false, nil // with no such directory, nobody else has the lock either
	} else if err != nil {
		return nil, false, fmt.Errorf("take the vendor's lock: %w", err)
	}
	err = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, patience, true, func(context.Context) (bool, error) {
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
