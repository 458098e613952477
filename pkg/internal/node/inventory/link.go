package inventory

import (
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/vfio"
	"rbln-npu-operator/pkg/internal/npu"
)

// The vfio-pci driver reports nothing about a chip's health, so this file reads what Linux shows for any PCI
// function. A file that is missing or unreadable does not count as a fault.

const (
	problemLinkDown   = "its PCI configuration space reads all ones: it has lost its link or its power"
	problemFatalError = "the kernel has counted a fatal PCIe error for it: see the kernel log"

	// configProbeSize reaches past the vendor and device IDs, which are all ones in a healthy virtual function.
	configProbeSize = 12
	// fatalErrorLife is how long a fatal error counts as a fault, up to the next full scan. The kernel resets
	// the link after such an error, and a chip that does not come back reads all ones.
	fatalErrorLife = time.Minute
)

// linkReading is what the PCI core shows of a function's health.
type linkReading struct {
	down bool
	// fatalErrors counts from the boot. It is valid only if counted is set.
	fatalErrors int
	counted     bool
}

// linkState is the last reading, and when the count of fatal errors last rose.
type linkState struct {
	linkReading
	fatalAt time.Time
}

func (l linkState) problem() string {
	switch {
	case l.down:
		return problemLinkDown
	case time.Since(l.fatalAt) < fatalErrorLife:
		return problemFatalError
	}
	return ""
}

func readLink(dir string) linkReading {
	var reading linkReading
	// A read of the configuration space would wake an idle chip that the kernel has powered off.
	if attribute(dir, "power_state") != "D3cold" {
		header, _ := host.ReadStart(filepath.Join(dir, "config"), configProbeSize)
		reading.down = string(header) == strings.Repeat("\xff", configProbeSize)
	}
	_, total, _ := strings.Cut(attribute(dir, "aer_dev_fatal"), "TOTAL_ERR_FATAL")
	count, err := strconv.Atoi(strings.TrimSpace(total))
	reading.fatalErrors, reading.counted = count, err == nil
	return reading
}

// readLinks reads the link health of the functions that vfio-pci has. A function that does not answer in time is
// left out and is not faulty: the kernel blocks the read during the reset that starts each virtual machine.
func (inv *Inventory) readLinks(s *scanResult, addresses npu.Set) map[npu.Address]linkReading {
	var dirs []string
	owners := map[string]npu.Address{}
	for _, address := range addresses {
		if f := s.functions[address]; f.driver == vfio.Driver {
			dirs = append(dirs, f.dir)
			owners[f.dir] = address
		}
	}
	readings := map[npu.Address]linkReading{}
	for dir, reading := range host.ReadAll(&inv.hangs, dirs, readLink) {
		readings[owners[dir]] = reading
	}
	return readings
}

// linksUnchanged reports whether the links of these functions read as they did at the last scan.
func (inv *Inventory) linksUnchanged(last *scanResult, addresses npu.Set) bool {
	for address, reading := range inv.readLinks(last, addresses) {
		before, known := last.links[address]
		if !known || reading != before.linkReading {
			return false
		}
	}
	return true
}

// checkLinks sets the Problem of each passed-through device for which the PCI core shows a fault.
func (inv *Inventory) checkLinks(next, last *scanResult) {
	readings := inv.readLinks(next, next.addresses())
	next.links = map[npu.Address]linkState{}
	for i, device := range next.Devices {
		state, known := last.links[device.Address]
		reading, answered := readings[device.Address]
		neverRead := !known && !answered
		if device.Unbound || neverRead {
			continue
		}
		if answered {
			if state.counted && reading.fatalErrors > state.fatalErrors {
				state.fatalAt = time.Now()
			}
			state.linkReading = reading
		}
		next.links[device.Address] = state
		if device.Problem == "" {
			next.Devices[i].Problem = state.problem()
		}
	}
}
