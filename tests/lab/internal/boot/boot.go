// Package boot is the first process of each of the lab's machines: the control
// plane and every node. It sets the machine up and then supervises its services.
// When it is killed the kernel ends the machine's other processes, and with them
// its mounts and network devices.
package boot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/tests/lab/internal/cgroup"
)

// Path is the PATH of a node's processes.
const Path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/opt/kubernetes/bin:/opt/containerd/bin:/opt/runc/bin"

// Machine is what the first process reads from its standard input. Until that
// arrives it does nothing, so its starter can record it and prepare its namespaces.
type Machine struct {
	// Node is nil for the control plane.
	Node *Node
	// Forward is the address to which the control plane relays the connections
	// made to the listener that it inherits as descriptor 3.
	Forward  string
	LogDir   string
	Services []Service
}

// Node describes a machine that has a root of its own.
type Node struct {
	Name, Root string
	// Programs maps directories of the node to those mounted there, read-only.
	Programs map[string]string
	Cgroups  []cgroup.Group
	// Simulated says that the simulator is installed in Root.
	Simulated bool
}

// Service is a program that is restarted whenever it ends.
type Service struct {
	Name    string
	Command []string
	// Env is what it gets besides PATH.
	Env []string
	// Manual services wait for Start.
	Manual bool
}

// machineVariable carries the Machine over the exec that follows a node's set-up.
const machineVariable = "LAB_MACHINE"

// Main runs the machine, and returns only on failure. setUpHardware fills a
// simulated node's /sys, /dev and /run, and runHardware runs beside its services.
func Main(setUpHardware func(root string) error, runHardware func()) error {
	if os.Getpid() != 1 {
		return errors.New("only the lab starts this program, in a new PID namespace")
	}
	var m Machine
	if text, booted := os.LookupEnv(machineVariable); booted {
		if err := json.Unmarshal([]byte(text), &m); err != nil {
			return err
		}
		if m.Node.Simulated {
			go runHardware()
		}
		return supervise(m)
	}
	text, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, &m); err != nil {
		return fmt.Errorf("read the machine's description: %w", err)
	}
	// From here on no mount reaches the namespace that ours was copied from.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if m.Node == nil {
		return runControlPlane(m)
	}
	// A new cgroup namespace is one thread's alone, until an exec leaves only that thread.
	runtime.LockOSThread()
	if err := m.Node.setUp(setUpHardware); err != nil {
		return err
	}
	return unix.Exec("/proc/self/exe", []string{"lab-init"}, []string{machineVariable + "=" + string(text)})
}

func runControlPlane(m Machine) error {
	if err := mount("proc", "/proc", "proc", 0, ""); err != nil {
		return err
	}
	inherited := os.NewFile(3, "listener")
	listener, err := net.FileListener(inherited)
	if err := errors.Join(err, inherited.Close()); err != nil {
		return err
	}
	failed := make(chan error)
	go func() { failed <- forward(listener, m.Forward) }()
	go func() { failed <- supervise(m) }()
	return <-failed
}

func forward(listener net.Listener, address string) error {
	for {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer func() { _ = client.Close() }()
			server, err := net.Dial("tcp", address)
			if err != nil {
				return // The API server is stopped, and the client sees that.
			}
			go func() {
				_, _ = io.Copy(server, client)
				_ = server.Close()
			}()
			_, _ = io.Copy(client, server)
		}()
	}
}
