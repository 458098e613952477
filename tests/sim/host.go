package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"rbln-npu-operator/tests/sim/internal/kernel"
	"rbln-npu-operator/tests/sim/internal/smi"
)

// Host is a simulated machine. Its state is on disk, so any number of Hosts,
// goroutines and processes may share one root. The methods that only observe
// panic if the machine is not running, rather than report an empty one.
type Host struct {
	root   string
	spec   Spec
	kernel kernel.Kernel
	// standalone marks a host from NewHost, which owns all that is below its root.
	standalone bool
}

// Open returns the machine that Install wrote below root, which may be /proc/PID/root.
func Open(root string) (*Host, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(filepath.Join(root, specFile))
	if err != nil {
		return nil, fmt.Errorf("no simulated machine is installed at %s: %w", root, err)
	}
	h := &Host{root: root, kernel: kernel.Kernel{Root: root}}
	if err := json.Unmarshal(data, &h.spec); err != nil {
		return nil, fmt.Errorf("decode %s: %w", h.path(specFile), err)
	}
	return h, nil
}

// Root returns the machine's root directory.
func (h *Host) Root() string { return h.root }

// Spec returns what the machine was installed from.
func (h *Host) Spec() Spec { return h.spec }

func (h *Host) path(name string) string { return filepath.Join(h.root, name) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Errorf("sim: %w", err))
	}
	return value
}

// Device is an NPU that is bound to the driver.
type Device struct {
	Address string
	// Name is the driver's, as in "rbln3".
	Name string
	// Node is the path on the host, as in "/dev/rbln3" or "/dev/accel/accel4".
	Node   string
	Number Number
	Group  int
	Status Status
}

// Devices returns the NPUs that are bound to the driver, in order of PCI address.
func (h *Host) Devices() []Device {
	s := must(h.kernel.Read())
	var devices []Device
	for _, d := range s.Devices {
		if d.Bound {
			node, number := s.Node(d)
			devices = append(devices, Device{d.Address, d.Name(), node, number, d.Group, d.Status})
		}
	}
	return devices
}

// Removed returns the PCI addresses of the NPUs that Remove has taken off the bus.
func (h *Host) Removed() []string {
	var addresses []string
	for _, d := range must(h.kernel.Read()).Devices {
		if d.Removed {
			addresses = append(addresses, d.Address)
		}
	}
	return addresses
}

// Groups returns the ascending PCI addresses of the members of each group but 0.
func (h *Host) Groups() map[int][]string {
	groups := map[int][]string{}
	for _, d := range h.Devices() {
		if d.Group != 0 {
			groups[d.Group] = append(groups[d.Group], d.Address)
		}
	}
	return groups
}

// GroupNumber returns the device number of /dev/rsd<id>, if that group exists.
func (h *Host) GroupNumber(id int) (Number, bool) { return must(h.kernel.Read()).GroupNumber(id) }

// GroupOf returns the group whose node has the given number, if there is one now.
func (h *Host) GroupOf(number Number) (id int, ok bool) {
	s := must(h.kernel.Read())
	for id := range s.Groups {
		if n, _ := s.GroupNumber(id); n == number {
			return id, true
		}
	}
	n, ok := s.GroupNumber(0)
	return 0, ok && n == number
}

// Calls returns the arguments of each run of rbln-smi since boot or ResetCalls,
// joined by spaces, as in "group -c 1 -a 0,1".
func (h *Host) Calls() []string {
	var calls []string
	for _, args := range must(h.kernel.Calls()) {
		calls = append(calls, strings.Join(args, " "))
	}
	return calls
}

// Faults returns the faults in force. A CommandFault is gone from them once it has hit its Times.
func (h *Host) Faults() Faults { return must(h.kernel.Read()).Faults }

// ResetCalls empties Calls.
func (h *Host) ResetCalls() error { return h.kernel.ResetCalls() }

// SMI runs rbln-smi in this process, with the executable's behaviour.
func (h *Host) SMI(args ...string) (stdout, stderr []byte, exit int) {
	return h.SMIContext(context.Background(), args...)
}

// SMIContext is like SMI, but the end of ctx kills a slow or hanging command, with exit -1.
func (h *Host) SMIContext(ctx context.Context, args ...string) (stdout, stderr []byte, exit int) {
	var out, errOut bytes.Buffer
	cmd := smi.Command{Kernel: h.kernel, Version: h.spec.DriverVersion, Stdout: &out, Stderr: &errOut,
		Later: func(delay time.Duration) error {
			time.AfterFunc(delay, func() { _, _ = h.kernel.Read() }) // fails only if the machine has gone
			return nil
		}}
	exit = cmd.Run(ctx, args)
	return out.Bytes(), errOut.Bytes(), exit
}
