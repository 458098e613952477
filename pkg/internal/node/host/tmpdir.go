package host

import (
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// tmpDir is where a packed build of rbln-smi unpacks the libraries that it then loads.
const tmpDir = "/tmp"

// withPrivateTmp calls run on a thread that sees an empty tmpfs at a root's /tmp, as do the processes that run starts.
// The root's own /tmp will not do: the agent has the host's read-only, a hardened host mounts it noexec, and a driver
// container's takes no new files once the container has gone. The tmpfs ends with those processes, even if they are killed.
//
// run is told if there is no such tmpfs. It must be called on a goroutine that does nothing else.
func withPrivateTmp(root string, run func(tmpErr error)) {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// Go cannot end the main thread, and /proc/self shows that thread's mounts. Holding it makes Go pick another.
		defer runtime.UnlockOSThread()
		done := make(chan struct{})
		go func() {
			defer close(done)
			withPrivateTmp(root, run)
		}()
		<-done
		return
	}
	// The thread stays locked, so Go ends it with the goroutine, and its mount namespace with it.
	run(mountPrivateTmp(root))
}

func mountPrivateTmp(root string) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	// Without this, the tmpfs would also appear on the host.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	return unix.Mount("tmpfs", filepath.Join(root, tmpDir), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "size=1g")
}
