package sim

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"rbln-npu-operator/tests/sim/internal/kernel"
)

func (c *capture) restore(s *kernel.State) error {
	groups := map[int][]string{}
	for _, f := range c.Sysfs.Functions {
		d, err := s.Find(path.Base(f.Path))
		if err != nil {
			return err
		}
		if f.Links["driver"] != "rebellions" {
			s.Unbind(d)
			continue
		}
		if n, numbered := numberOf(c.name(f)); numbered {
			d.N = n
		} else if d.Parent != "" {
			d.VFName = cmp.Or(c.name(f), d.VFName)
		}
		if err := c.restoreHealth(s, d, c.entry(f)); err != nil {
			return err
		}
		if id, _ := strconv.Atoi(c.grouped.device(d.Address).Group.text); id > 0 {
			groups[id] = append(groups[id], d.Address)
			s.Faults.MaxGroupID = max(s.Faults.MaxGroupID, id, 63)
		}
	}
	for id := range s.Faults.MaxGroupID + 1 {
		if groups[id] != nil {
			if err := s.Administer(AdminChange{Create: id, Members: groups[id]}); err != nil {
				return err
			}
		}
	}
	c.restoreProcesses(s)
	if query := c.command("-j"); query.Error != "" {
		s.Faults.Query.Mode = Fail
	} else if query.Args != "" && c.plain.Devices == nil {
		s.Faults.Query.Mode = Garbage
	}
	return nil
}

// restoreProcesses goes by an index that may repeat in each group. So a device with memory in use goes
// first, and of those the one with the fewest processes.
func (c *capture) restoreProcesses(s *kernel.State) {
	for _, context := range c.grouped.Contexts {
		var best *kernel.Device
		var bestBusy bool
		for _, told := range c.grouped.Devices {
			d, err := s.FindBound(strings.ToLower(told.PCI.BusID.text))
			if err != nil || told.NPU.text != context.NPU.text {
				continue
			}
			if busy := told.Memory.Used.text != "0"; best == nil || busy && (!bestBusy || len(d.PIDs) < len(best.PIDs)) {
				best, bestBusy = d, busy
			}
		}
		if pid, _ := strconv.Atoi(context.PID.text); best != nil {
			best.PIDs = append(best.PIDs, pid)
		}
	}
}

func (c *capture) restoreHealth(s *kernel.State, d *kernel.Device, entry capturedDir) error {
	switch code, has := entry.Files["status"]; {
	case entry.Hung:
		d.Reads = kernel.ReadsHang
	case entry.Errors["status"] != "":
		d.Reads = kernel.ReadsFail
	case has:
		d.Status = first([]Status{Ready, Busy, Probing, Init, Fault, Finish}, func(status Status) bool { return strconv.Itoa(s.StatusCode(status)) == code })
		if d.Status == "" {
			return fmt.Errorf("%s has the status %q, which is not simulated", d.Address, code)
		}
	default:
		d.Status = cmp.Or(map[string]Status{"fault": Fault, "in_reset": Busy}[c.plain.device(d.Address).Status.text], Ready)
	}
	i := slices.IndexFunc(c.Sysfs.Nodes, func(n struct{ Path, Number string }) bool { return path.Base(n.Path) == path.Base(entry.Path) })
	if number := entry.Files["dev"]; i < 0 && entry.Path != "" {
		d.Node = kernel.NodeMissing
	} else if number != "" && c.Sysfs.Nodes[i].Number != number {
		d.Node = kernel.NodeStale
	}
	return nil
}
