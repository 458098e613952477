// Command kernel runs the tests that need a real kernel, in a virtual machine with Debian, systemd and cgroup v2.
// `make test-kernel` calls it. It changes nothing on this machine outside the lab's cache and dist/.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// resultsDir gets the guest's logs, and the tests' exit status.
const resultsDir = "dist/kernel"

func main() {
	pattern := flag.String("run", "", "run only the tests that match, as with go test")
	timeout := flag.Duration("timeout", time.Hour, "how long the guest may run")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := runTests(ctx, *pattern, *timeout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "test-kernel:", err)
		os.Exit(1)
	}
}

func runTests(ctx context.Context, pattern string, timeout time.Duration) error {
	if err := checkMachine(); err != nil {
		return err
	}
	system, err := systemFiles(ctx)
	if err != nil {
		return err
	}
	work, err := os.MkdirTemp("", "rbln-kernel-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	home, err := writeHomeDisk(ctx, work, "-test.v", "-test.run="+pattern)
	if err != nil {
		return fmt.Errorf("put the tests on a disk: %w", err)
	}
	if err := errors.Join(os.RemoveAll(resultsDir), os.MkdirAll(resultsDir, 0o755)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := boot(ctx, system, home); err != nil {
		return fmt.Errorf("run the guest: %w", errors.Join(ctx.Err(), err))
	}
	status, err := os.ReadFile(filepath.Join(resultsDir, "status"))
	if err != nil {
		return fmt.Errorf("the guest stopped before the tests had ended: see %s/console.log", resultsDir)
	}
	if strings.TrimSpace(string(status)) != "0" {
		return fmt.Errorf("some tests failed, or none ran: the guest's logs are in %s", resultsDir)
	}
	return nil
}

// checkMachine names what is missing, and installs nothing.
func checkMachine() error {
	if runtime.GOARCH != "amd64" {
		return errors.New("the guest runs programs that are built for this machine, so that must be amd64")
	}
	var missing []string
	for _, need := range []struct{ program, debianPackage string }{
		{qemu, "qemu-system-x86"}, {"mmdebstrap", "mmdebstrap"}, {"mke2fs", "e2fsprogs"},
	} {
		if _, err := exec.LookPath(need.program); err != nil {
			missing = append(missing, need.debianPackage)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("programs are missing; on Debian or Ubuntu, run: apt-get install --no-install-recommends %s", strings.Join(missing, " "))
	}
	return nil
}
