// Package smi is the simulated rbln-smi, for the executable and for callers in process.
package smi

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"time"

	"rbln-npu-operator/tests/sim/internal/kernel"
)

// VersionPlaceholder is replaced in the executable by the driver's version, padded with spaces.
const VersionPlaceholder = "<driver version, stamped into this executable when installed...>"

// Command is one run of rbln-smi.
type Command struct {
	Kernel  kernel.Kernel
	Version string
	// Stdout and Stderr receive the output.
	Stdout, Stderr io.Writer
	// Later must have the kernel read after a delay, even if the command has
	// ended by then. That is what makes a lagging node appear.
	Later func(time.Duration) error
}

var (
	errUsage    = errors.New("invalid arguments")
	errInjected = errors.New("input/output error")
	errExitZero = errors.New("operation failed")
)

// Run runs the command and returns its exit status. Ending ctx is like killing it: the status is -1.
func (c Command) Run(ctx context.Context, args []string) int {
	// --version must work where no kernel is in sight. Other commands report that below.
	_ = c.Kernel.RecordCall(args)
	var err error
	switch {
	case len(args) == 1 && args[0] == "--version":
		_, err = fmt.Fprintln(c.Stdout, "rbln-smi", c.Version)
	case len(args) > 0 && args[0] == "group":
		err = c.group(ctx, args[1:])
	default:
		err = c.query(ctx, args)
	}
	if errors.Is(err, kernel.ErrNotBooted) {
		err = kernel.ErrNotLoaded
	}
	if err == nil {
		return 0
	}
	if ctx.Err() != nil {
		return -1
	}
	_, _ = fmt.Fprintln(c.Stderr, "Error:", err)
	switch {
	case errors.Is(err, errExitZero):
		return 0
	case errors.Is(err, errUsage):
		return 2
	}
	return 1
}

func parse(flags *flag.FlagSet, args []string) error {
	flags.SetOutput(io.Discard)
	if err := flags.Parse(args); err != nil {
		return fmt.Errorf("%w: %w", errUsage, err)
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("%w: unexpected %q", errUsage, flags.Arg(0))
	}
	return nil
}

func (c Command) noise(s *kernel.State) {
	if s.Spec.SMI.StderrNoise {
		_, _ = fmt.Fprintln(c.Stderr, "WARNING: could not read the thermal policy {code: 61}")
	}
}

func (c Command) query(ctx context.Context, args []string) error {
	var asJSON, groups, list, topo bool
	flags := flag.NewFlagSet("rbln-smi", flag.ContinueOnError)
	flags.BoolVar(&asJSON, "j", false, "")
	flags.BoolVar(&asJSON, "json", false, "")
	flags.BoolVar(&groups, "g", false, "")
	flags.BoolVar(&list, "L", false, "")
	flags.BoolVar(&topo, "topo", false, "")
	if err := parse(flags, args); err != nil {
		return err
	}
	var state *kernel.State
	var fault kernel.CommandFault
	err := c.Kernel.Update(func(s *kernel.State) error {
		if !s.Loaded {
			return kernel.ErrNotLoaded
		}
		state, fault = s, s.Faults.Query.Take(s.Bound())
		return nil
	})
	if err != nil {
		return err
	}
	c.noise(state)
	var out []byte
	switch {
	case list:
		out = uuidList(state)
	case topo:
		out = distances(state)
	case asJSON:
		if out, err = inventory(state, groups); err != nil {
			return err
		}
	default:
		out = table(state, groups)
	}
	return c.finish(ctx, fault, state.Epoch, out)
}

// takesEffect reports whether a group command with this fault reaches the driver.
func takesEffect(mode kernel.Mode) bool {
	return mode != kernel.Fail && mode != kernel.FailExitZero && mode != kernel.Hang
}

// finish prints a command's output, as far as its fault allows.
func (c Command) finish(ctx context.Context, fault kernel.CommandFault, epoch int, out []byte) error {
	switch fault.Mode {
	case kernel.Fail:
		return errInjected
	case kernel.FailExitZero:
		return errExitZero
	case kernel.Hang:
		return c.hang(ctx, fault.HangFor, epoch)
	case kernel.Garbage:
		out = []byte("Traceback (most recent call last):\n\x00\xff\xfe{]\n")
	case kernel.Truncated:
		out = out[:len(out)/2]
	case kernel.Oversized:
		// The padding keeps JSON valid, so only a limit on size refuses it.
		padding := bytes.Repeat([]byte(" "), 1<<20)
		for range 64 {
			if _, err := c.Stdout.Write(padding); err != nil {
				return err
			}
		}
	}
	if _, err := c.Stdout.Write(out); err != nil {
		return err
	}
	switch fault.Mode {
	case kernel.FailAfterEffect:
		return errInjected
	case kernel.HangAfterEffect:
		return c.hang(ctx, fault.HangFor, epoch)
	}
	return nil
}

func (c Command) hang(ctx context.Context, limit time.Duration, epoch int) error {
	for start := time.Now(); limit == 0 || time.Since(start) < limit; {
		if err := sleep(ctx, 25*time.Millisecond); err != nil {
			return err
		}
		if s, err := c.Kernel.Read(); err != nil || s.Epoch != epoch {
			break
		}
	}
	return errors.New("timed out waiting for the driver")
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
