package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/smi"
)

// command is one run of rbln-smi.
type command struct {
	Args   string `json:"args"`
	Stdout string `json:"stdout"`
	// Stderr is set for a run that succeeded. The standard error of a failed run is part of Error.
	Stderr string `json:"stderr,omitempty"`
	Error  string `json:"error,omitempty"`
	err    error
}

// recorder runs each rbln-smi command once and keeps its output. After a command hangs it runs no more, because
// each would leave another process stuck in the driver.
type recorder struct {
	root host.Root
	// mu guards commands. It is held while rbln-smi runs, so that no command runs twice.
	mu       sync.Mutex
	commands []command
}

func (r *recorder) Run(ctx context.Context, args ...string) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := command{Args: strings.Join(args, " ")}
	if i := slices.IndexFunc(r.commands, func(old command) bool { return old.Args == c.Args }); i >= 0 {
		return []byte(r.commands[i].Stdout), r.commands[i].err
	}
	if slices.ContainsFunc(r.commands, func(old command) bool { return errors.Is(old.err, smi.ErrTimeout) }) {
		return nil, fmt.Errorf("rbln-smi %s was not tried, because an earlier call hung", c.Args)
	}
	runner := host.SMI{Root: r.root, Warned: func(stderr string) { c.Stderr = stderr }}
	output, err := runner.Run(ctx, args...)
	c.Stdout, c.err = string(output), err
	if err != nil {
		c.Error = err.Error()
	}
	r.commands = append(r.commands, c)
	return output, err
}
