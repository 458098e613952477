package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"rbln-npu-operator/pkg/internal/node/tracing"
)

const (
	// maxOutput is about a hundred times what a server with 32 busy chips prints.
	maxOutput = 4 << 20
	// maxRunning bounds the processes that a wedged driver can pile up: they ignore SIGKILL.
	maxRunning = 8
	maxMessage = 300
)

// SMI runs the driver's rbln-smi in the root that it was installed into, where its interpreter
// and libraries are.
type SMI struct {
	Root Root
	// Warned, if set, is given what a command that succeeded wrote to its standard error.
	Warned  func(stderr string)
	running atomic.Int32
}

// Run returns the command's standard output. It returns soon after ctx ends, even if the
// process cannot be killed.
func (s *SMI) Run(ctx context.Context, args ...string) ([]byte, error) {
	ctx, span := tracing.Child(ctx, "rbln-smi", attribute.StringSlice("process.command_args", args))
	out, err := s.run(ctx, args)
	tracing.End(span, err)
	if err != nil {
		return out, fmt.Errorf("rbln-smi %s: %w", strings.Join(args, " "), err)
	}
	return out, nil
}

func (s *SMI) run(ctx context.Context, args []string) ([]byte, error) {
	driver, err := s.Root.Driver()
	if err != nil {
		return nil, err
	}
	root, program, env, err := s.Root.launch(driver)
	if err != nil {
		return nil, err
	}
	if s.running.Add(1) > maxRunning {
		s.running.Add(-1)
		return nil, fmt.Errorf("%d earlier calls are stuck in the kernel driver: reboot the node", maxRunning)
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	stdout, stderr := &boundedBuffer{abort: abort}, &boundedBuffer{abort: abort}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=" + strings.Join(toolDirs, ":"), "TMPDIR=" + tmpDir, "HOME=/"}
	cmd.Env = append(cmd.Env, env...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	if slices.Contains(args, "--help") {
		cmd.Stderr = stdout
	} else if slices.Contains(args, "group") {
		// A process that rbln-smi leaves running keeps the pipes open, and must not delay the next group change.
		cmd.WaitDelay = 50 * time.Millisecond
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	done := make(chan error, 1)
	go withPrivateTmp(root, func(tmpErr error) {
		// Most builds need no /tmp, so its failure matters only if the command fails too.
		err := cmd.Run()
		if err != nil && tmpErr != nil && !errors.Is(tmpErr, fs.ErrNotExist) {
			err = fmt.Errorf("%w, without a %s of its own (%w)", err, tmpDir, tmpErr)
		}
		s.running.Add(-1)
		done <- err
	})
	select {
	case err = <-done:
	case <-ctx.Done():
		// Waiting for the kill keeps the command from taking effect after the caller's next read.
		select {
		case <-done:
		case <-time.After(time.Second):
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		said := strings.Join(strings.Fields(stderr.content.String()+" "+stdout.content.String()), " ")
		return stdout.content.Bytes(), fmt.Errorf("%w: %.*s", err, maxMessage, said)
	}
	if s.Warned != nil && stderr.content.Len() > 0 {
		s.Warned(stderr.content.String())
	}
	return stdout.content.Bytes(), nil
}

// launch says where to run rbln-smi. A driver root that has only the driver's files, and no view of
// the kernel, cannot be entered, so its copy runs in the host's root with its own libraries.
func (r Root) launch(driver Driver) (root, program string, env []string, err error) {
	root, err = r.Path(driver.Root)
	if err != nil || Root(root).Exists(PCIBus) {
		return root, driver.SMI, nil, err
	}
	program, err = Root(root).Path(driver.SMI)
	if err != nil {
		return "", "", nil, err
	}
	var dirs []string
	for _, dir := range libraryDirs {
		dirs = append(dirs, path.Join(driver.Root, dir))
	}
	program = path.Join(driver.Root, strings.TrimPrefix(program, root))
	return string(r), program, []string{"LD_LIBRARY_PATH=" + strings.Join(dirs, ":")}, nil
}

// libraryDirs are where a driver root may keep the libraries that rbln-smi needs.
var libraryDirs = []string{
	"usr/lib64", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "usr/lib", "usr/local/lib", "usr/local/lib64",
}

var errTooLong = errors.New("printed more than 4 MiB")

// boundedBuffer collects a command's output, and aborts the command if the output grows past maxOutput.
type boundedBuffer struct {
	content bytes.Buffer
	abort   context.CancelCauseFunc
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.content.Len()+len(p) > maxOutput {
		b.abort(errTooLong)
		return 0, errTooLong
	}
	return b.content.Write(p)
}
