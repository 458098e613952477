package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/tests/lab/internal/boot"
	"rbln-npu-operator/tests/lab/internal/cgroup"
	"rbln-npu-operator/tests/lab/internal/proc"
)

const (
	// startTimeout is long because a busy machine is slow, not broken.
	startTimeout = 3 * time.Minute
	pollInterval = 100 * time.Millisecond

	machineNamespaces = unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC
)

// machine is the control plane or a node: a lab-init process, its namespaces, and
// a directory that records it. Everything is recorded before it can outlive us.
type machine struct {
	dir string
	// isOwn marks the machine that the lab runs on, where systemd takes the place of lab-init.
	isOwn bool
}

func (m machine) path(name string) string { return filepath.Join(m.dir, name) }

// powerOn starts lab-init, lets prepare work on it from outside, and waits for it to boot.
func (m machine) powerOn(ctx context.Context, cmd *exec.Cmd, description boot.Machine, prepare func(proc.Process) error) error {
	log, err := os.OpenFile(m.path("init.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr, cmd.Dir, cmd.Env = log, log, m.dir, []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: machineNamespaces}
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	defer func() { _ = input.Close() }() // With no description, lab-init ends.
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("create namespaces (in a container, it must be privileged): %w", err)
	}
	process, err := proc.Record(m.path("init.json"), cmd.Process.Pid)
	go func() { _ = cmd.Wait() }()
	if err != nil {
		return err
	}
	if err := prepare(process); err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(input).Encode(description), input.Close()); err != nil {
		return err
	}
	return withLogs(m.await(ctx, filepath.Base(m.dir)+" to boot", func(ctx context.Context) error {
		conn, err := m.dial(ctx, "unix", boot.ControlSocket)
		if err != nil {
			return err
		}
		return conn.Close()
	}), m.path("init.log"))
}

// powerOff kills all of the machine's processes at once and removes its control groups.
func (m machine) powerOff() error {
	process, err := m.process()
	if err == nil {
		err = process.Kill()
	}
	if err != nil && !errors.Is(err, proc.ErrGone) {
		return err
	}
	var groups []cgroup.Group
	if err := readJSON(m.path("cgroups.json"), &groups); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, group := range groups {
		// A group stays busy for a moment after its last process.
		if err := await(context.Background(), "a control group to empty", func(context.Context) error { return group.Remove() }); err != nil {
			return err
		}
	}
	return nil
}

func (m machine) process() (proc.Process, error) { return proc.Load(m.path("init.json")) }

func (m machine) running() bool {
	process, err := m.process()
	return m.isOwn || err == nil && process.Running()
}

func (m machine) enter(namespaces int, f func() error) error {
	if m.isOwn {
		return f()
	}
	process, err := m.process()
	if err == nil {
		err = process.Enter(namespaces, f)
	}
	if errors.Is(err, proc.ErrGone) {
		return fmt.Errorf("%s: %w", filepath.Base(m.dir), err)
	}
	return err
}

// dial takes no host names: resolving one would leave the thread, and the namespace.
func (m machine) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if network != "unix" {
		if host, _, _ := net.SplitHostPort(address); net.ParseIP(host) == nil {
			return nil, fmt.Errorf("dial %q: the lab has no DNS, so give an IP address and a port", address)
		}
	}
	err = m.enter(unix.CLONE_NEWNET, func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// setRunning starts or kills one of the machine's services.
func (m machine) setRunning(ctx context.Context, service string, run bool) error {
	if m.isOwn {
		return setUnitRunning(ctx, service, run)
	}
	conn, err := m.dial(ctx, "unix", boot.ControlSocket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := json.NewEncoder(conn).Encode(boot.Request{Service: service, Run: run}); err != nil {
		return err
	}
	var reply boot.Reply
	if err := json.NewDecoder(conn).Decode(&reply); err != nil {
		return err
	}
	if reply.Error != "" {
		return errors.New(reply.Error)
	}
	return nil
}

// await is like the function await, but gives up as soon as the machine has died.
func (m machine) await(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	return await(ctx, what, func(ctx context.Context) error {
		err := try(ctx)
		if err != nil && !m.running() {
			cancel(errors.New("the machine has stopped"))
		}
		return err
	})
}

// await repeats try until it succeeds.
func await(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout(startTimeout))
	defer cancel()
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w: %w", what, context.Cause(ctx), err)
		case <-time.After(pollInterval):
		}
	}
}
