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

// vfio-pci tells nothing of a chip's health. This file reads what Linux shows of any PCI function, and takes a
// file that is missing or unreadable for no news.

const (
	problemLinkDown   = "its PCI configuration space reads all ones: it has lost its link or its power"
	problemFatalError = "the kernel has counted a fatal PCIe error for it: see the kernel log"

	// configProbeSize goes past the vendor and device IDs, which are all ones in a sound virtual function.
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

// readLinks leaves out a function that does not answer in time. The kernel holds such a read during a reset,
// which comes with each start of a virtual machine and is no fault.
func (inv *Inventory) readLinks(s *scanned, addresses npu.Set) map[npu.Address]linkReading {
	var dirs []string
	owners := map[string]npu.Address{}
	for _, address := range addresses {
		if f := s.functions[address]; f.driver == vfio.Driver {
			dirs = append(dirs, f.dir)
			owners[f.dir] = address
		}
	}
	readings := map[npu.Address]linkReading{}
	for dir, reading := range readAll(&inv.guard, dirs, readLink) {
		readings[owners[dir]] = reading
	}
	return readings
}

// linksSteady reports whether these functions read as they did at the last scan.
func (inv *Inventory) linksSteady(last *scanned, addresses npu.Set) bool {
	for address, reading := range inv.readLinks(last, addresses) {
		if before, known := last.links[address]; !known || reading != before.linkReading {
			return false
		}
	}
	return true
}

// checkLinks gives the devices of a scan for virtual machines the faults that the PCI core shows.
func (inv *Inventory) checkLinks(next, last *scanned) {
	readings := inv.readLinks(next, next.addresses())
	next.links = map[npu.Address]linkState{}
	for i, device := range next.Devices {
		state, known := last.links[device.Address]
		reading, answered := readings[device.Address]
		if device.Unbound || !known && !answered {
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
