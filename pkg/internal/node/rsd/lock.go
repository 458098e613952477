package rsd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// vendorLock is the advisory lock that the vendor's tools take around group changes.
const vendorLock = "/var/run/rbln-rsd-group.lock"

// lock waits for the turn to change groups.
func (m *Manager) lock(ctx context.Context) (unlock func(), err error) {
	queuedAt := time.Now()
	select {
	case m.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, fmt.Errorf("other group changes on this node are taking too long: %w", context.Cause(ctx))
	}
	if m.life = reportLife; m.readAt.After(queuedAt) {
		m.life = queuedReportLife
	}
	endTurn := func() { <-m.turn }
	path, err := m.root.Path(vendorLock)
	if err != nil {
		endTurn()
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o644)
	if err != nil {
		// Many who change groups ignore this lock, so it is the read after each change that protects us.
		return endTurn, nil
	}
	unlock = func() {
		file.Close()
		endTurn()
	}
	err = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, 2*m.Patience, true, func(context.Context) (bool, error) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			m.readAt = time.Time{} // its holder is changing groups
			return false, nil
		}
		return true, err
	})
	if err != nil {
		unlock()
		return nil, fmt.Errorf("another program on the node holds %s: %w", vendorLock, err)
	}
	return unlock, nil
}
