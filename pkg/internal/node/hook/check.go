package hook

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/internal/node/ocibundle"
	"rbln-npu-operator/pkg/internal/npu"
)

// sysfsTimeout is how long a container's devices may take over their reads before one counts as hung.
const sysfsTimeout = 2 * time.Second

// unusableError is a fault of a device, which may pass in a moment, as a reset does.
type unusableError struct {
	address npu.Address
	problem string
}

func (e *unusableError) Error() string {
	return fmt.Sprintf("%s cannot be used: %s", e.address.Name(), e.problem)
}

// check returns nil if the container has working devices of its claims, in a group of exactly those.
func (h Hook) check(container ocibundle.Config, claims []Claim) error {
	has, err := devicesOf(container, claims)
	if err != nil {
		return err
	}
	if err := h.checkDevices(has.devices, has.monitored); err != nil {
		return err
	}
	if container.HasGroup() {
		if err := npu.CheckGroupPath(container.MountPaths, container.UserNamespace); err != nil {
			return err
		}
	}
	if !has.group.Members.Equal(has.grouped) || !has.all.Contains(has.grouped) {
		return wrongGroup(has.all.Without(has.monitored), has.group.Members)
	}
	if len(has.grouped) > 0 && !h.nodeUnchanged(has.group.Node, has.group.Inode) {
		return fmt.Errorf("the RSD group of %s has been destroyed, and the node's agent has not made it again yet",
			has.grouped)
	}
	return nil
}

// containerDevices is the part of its claims that the runtime has given a container.
type containerDevices struct {
	devices []Device
	// all has the addresses of the devices. The container uses those in grouped through an RSD group, and has only
	// administrative access to those in monitored.
	all, grouped, monitored npu.Set
	// group is the group at the container's /dev/rsd0, or zero if that node is none of the claims' groups.
	group Group
}

func devicesOf(container ocibundle.Config, claims []Claim) (has containerDevices, err error) {
	var inGivenGroups, admin, needGroup npu.Set
	for _, claim := range claims {
		notGiven := func(d Device) bool { return !container.Allows(d.Node) }
		given := slices.DeleteFunc(slices.Clone(claim.Devices), notGiven)
		if len(given) == 0 {
			return has, fmt.Errorf("the NPUs of claim %s have got other device numbers since the container was created",
				claim.Name)
		}
		has.devices = append(has.devices, given...)
		for _, group := range claim.Groups {
			if container.Allows(group.Node) {
				inGivenGroups = inGivenGroups.Union(group.Members)
			}
			if group.Node.SameDevice(container.Group) {
				has.group = group
			}
		}
	}
	for _, device := range has.devices {
		address := npu.Set{device.Address}
		has.all = has.all.Union(address)
		if device.Admin {
			admin = admin.Union(address)
		} else if device.NeedsGroup {
			needGroup = needGroup.Union(address)
		}
	}
	// Claims may list a device both to hold and for admin access. The container holds it if it was given its group.
	has.monitored = admin.Without(inGivenGroups)
	has.grouped = needGroup.Without(admin).Union(inGivenGroups)
	return has, nil
}

func wrongGroup(own, members npu.Set) error {
	if len(members) == 0 {
		return fmt.Errorf("the RSD group of %s has changed since the container was created", own)
	}
	return fmt.Errorf("the container has %s, but its RSD group would have %s. An NPU is in one group at a time, "+
		"so containers that share NPUs must have the same claims and requests: change the pod, or end the other one",
		own, members)
}

// checkDevices returns an error for the first device that cannot be used. It skips the monitored devices, because a
// monitor must be able to see a faulty device.
func (h Hook) checkDevices(devices []Device, monitored npu.Set) error {
	deadline := time.After(sysfsTimeout)
	for _, device := range devices {
		if monitored.Has(device.Address) {
			continue
		}
		// A read that hangs in the driver cannot be cancelled, so it gets a goroutine that can be left behind.
		answer := make(chan string, 1)
		go func() { answer <- h.problemOf(device) }()
		select {
		case problem := <-answer:
			if problem != "" {
				return &unusableError{device.Address, problem}
			}
		case <-deadline:
			return &unusableError{device.Address, "it does not answer: reads of its sysfs files hang"}
		}
	}
	return nil
}

const problemRebound = "it has been unbound from the driver since its RSD group was made"

// problemOf says why a device cannot be used right now, or returns nothing.
func (h Hook) problemOf(device Device) string {
	if device.Problem != "" {
		return device.Problem
	}
	if _, err := os.Lstat(filepath.Join(h.Root, "/sys/bus/pci/devices", string(device.Address))); err != nil {
		return "it has left the PCI bus"
	}
	if !h.nodeUnchanged(device.Node, 0) {
		return "its device node " + device.Node.Path + " has gone or leads elsewhere"
	}
	if device.Entry == "" {
		return ""
	}
	entry := filepath.Join(h.Root, device.Entry)
	var stat unix.Stat_t
	if err := unix.Stat(entry, &stat); err != nil || stat.Ino != device.EntryInode {
		return problemRebound
	}
	if function, err := os.Readlink(filepath.Join(entry, "device")); err == nil {
		if address, err := npu.ParseAddress(filepath.Base(function)); err == nil && address != device.Address {
			return problemRebound
		}
	}
	status, err := readAttribute(filepath.Join(entry, "status"))
	if errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return npu.StatusProblem(status, err)
}

// nodeUnchanged reports whether the host's node has the same number and, unless inode is zero, is the same file.
func (h Hook) nodeUnchanged(node npu.DeviceNode, inode uint64) bool {
	var stat unix.Stat_t
	if err := unix.Stat(filepath.Join(h.Root, node.Path), &stat); err != nil {
		return false
	}
	present := npu.DeviceNode{Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev)}
	sameFile := inode == 0 || inode == stat.Ino
	return present.SameDevice(node) && sameFile
}

// readAttribute avoids package os, whose poller would wait for ever on the EAGAIN that a rebinding driver returns.
func readAttribute(file string) (string, error) {
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer func() { _ = unix.Close(fd) }() // Nothing was written, so a failed close loses nothing.
	var buffer [64]byte
	n, err := unix.Read(fd, buffer[:])
	if err != nil {
		return "", err
	}
	return strings.Trim(string(buffer[:n]), " \t\r\n\x00"), nil
}
