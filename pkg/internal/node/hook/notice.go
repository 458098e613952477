package hook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// Event is what has happened to a container.
type Event string

// The events of which the hook tells the agent.
const (
	Starting Event = "starting"
	Refused  Event = "refused"
	Stopped  Event = "stopped"
)

// These bound the hook's wait for the agent to act on a notice. containerd gives the removal of a
// container, and with it the poststop hook, 10 seconds.
const (
	startingTimeout = 15 * time.Second
	refusedTimeout  = time.Second
	stoppedTimeout  = 5 * time.Second
)

// Notice tells the agent of a container that has a claim. A Stopped notice names only the claim.
type Notice struct {
	Event       Event  `json:"event"`
	Claim       string `json:"claim"`
	PodUID      string `json:"podUID,omitempty"`
	Container   string `json:"container,omitempty"`
	ContainerID string `json:"containerID,omitempty"`
}

func socketPath(runDir string) string { return filepath.Join(runDir, "hook.sock") }

// dialAgent returns nil if no agent listens within the time.
func dialAgent(runDir string, wait time.Duration) net.Conn {
	deadline := time.Now().Add(wait)
	for {
		conn, err := net.Dial("unix", socketPath(runDir))
		if err == nil {
			return conn
		}
		if !time.Now().Before(deadline) {
			return nil
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// notifyAgent sends a notice and waits until the agent has acted on it, which the agent shows by closing the
// connection. A failure is ignored, because no container start may depend on a running agent.
func notifyAgent(conn net.Conn, notice Notice, timeout time.Duration) {
	if conn == nil {
		return
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return
	}
	if err := json.NewEncoder(conn).Encode(notice); err == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
}

// Listen is the agent's side. It calls handle for each notice, until ctx ends. Only root can connect.
func Listen(ctx context.Context, runDir string, handle func(context.Context, Notice)) error {
	path := socketPath(runDir)
	// An agent that was killed leaves its socket behind. If the socket cannot be removed, net.Listen fails below.
	_ = os.Remove(path)
	listener, err := net.Listen("unix", path)
	if err != nil {
		return fmt.Errorf("listen for the container hook: %w", err)
	}
	defer listener.Close()
	if err := os.Chmod(path, 0o600); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	var handlers sync.WaitGroup
	defer handlers.Wait()
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return fmt.Errorf("listen for the container hook: %w", err)
		}
		handlers.Go(func() {
			defer conn.Close()
			var notice Notice
			if err := conn.SetDeadline(time.Now().Add(startingTimeout)); err != nil {
				return
			}
			if err := json.NewDecoder(conn).Decode(&notice); err == nil {
				handle(ctx, notice)
			}
		})
	}
}
