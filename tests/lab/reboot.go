package lab

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/tests/lab/internal/standin"
)

func (n *Node) installReboot() error {
	button := n.disk(standin.PowerButton)
	return errors.Join(
		copyProgram(n.cluster.path("bin", "stand-in"), n.disk("/usr/sbin/reboot")),
		os.MkdirAll(filepath.Dir(button), 0o755),
		unix.Mkfifo(button, 0o600),
	)
}

// ServeReboots calls Reboot whenever the node runs its reboot program, which fails at other times.
// It returns at once. stop waits for a reboot that is under way, and returns how many there were.
func (n *Node) ServeReboots() (stop func() (int, error), err error) {
	// With a writer of our own, a read waits instead of ending.
	button, err := os.OpenFile(n.disk(standin.PowerButton), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	var reboots int
	ended := make(chan error, 1)
	go func() {
		for {
			_, err := button.Read(make([]byte, 64))
			if err == nil {
				reboots++
				err = n.Reboot(context.Background())
			}
			if err != nil {
				ended <- err
				return
			}
		}
	}()
	return func() (int, error) {
		closeErr := button.Close()
		if err := <-ended; !errors.Is(err, os.ErrClosed) {
			return reboots, err
		}
		return reboots, closeErr
	}, nil
}
