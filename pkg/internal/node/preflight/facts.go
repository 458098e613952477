package preflight

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/internal/npu"
)

// fact is something that the project assumes or does not know, and what this machine says of it.
type fact struct{ verdict, claim, seen string }

func judged(claim string, holds bool, format string, args ...any) fact {
	if holds {
		return fact{"confirmed", claim, fmt.Sprintf(format, args...)}
	}
	return fact{"refuted", claim, fmt.Sprintf(format, args...)}
}

func open(claim, why string) fact { return fact{"unknown", claim, why} }

func printFacts(w io.Writer, facts []fact) {
	for _, f := range facts {
		fmt.Fprintf(w, "  %s\t%s\t%s\n", f.verdict, f.claim, f.seen)
	}
}

func (s *Survey) facts() []fact {
	facts := s.productFacts()
	if len(s.report.Devices) == 0 {
		return append(facts, open("All about rbln-smi and groups", "rbln-smi lists no device"))
	}
	var missing []string
	for _, name := range classAttributes {
		if !slices.ContainsFunc(s.entries(), func(e entry) bool { _, has := e.Attributes[name]; return has }) && name != "name" {
			missing = append(missing, name)
		}
	}
	table, _ := s.root.Text("/sys/class/rebellions/rsd/rsd_group") // a missing file refutes it
	header, _, _ := strings.Cut(table, "\n")
	help := strings.ToLower(strings.Join(strings.Fields(s.output["group --help"]), " "))
	facts = append(facts,
		judged("sysfs has every attribute that the agent reads", len(missing) == 0, "missing: %v", missing),
		judged("rsd_group lists GROUP,NPU ID,DEVICE", header == "GROUP,NPU ID,DEVICE", "its first line is %.60q", header),
		judged("rbln-smi group takes PCI addresses", strings.Contains(help, "pci address"), "by its help text"),
	)

	const restarts, zero = "-g -j counts npu from 0 in each group", "/dev/rsd0 exists while group 0 is empty"
	firsts, groups := 0, map[int]bool{}
	for _, device := range s.report.Devices {
		if groups[device.Group] = true; device.Index == 0 {
			firsts++
		}
	}
	if len(groups) > 1 {
		facts = append(facts, judged(restarts, firsts == len(groups), "%d groups, and %d devices with the index 0", len(groups), firsts))
	} else {
		facts = append(facts, open(restarts, "there is one group: try --exercise"))
	}
	if groups[0] {
		facts = append(facts, open(zero, "group 0 has members"))
	} else {
		facts = append(facts, judged(zero, s.root.Exists("/dev/rsd0"), "group 0 is empty"))
	}
	highest := slices.Max(slices.Collect(maps.Keys(groups)))
	if highest > 63 {
		facts = append(facts, judged("Group IDs end at 63", false, "there is a group %d", highest))
	}
	return append(facts, open("How long a group change takes, and whether its node lags", "try --exercise"))
}

func (s *Survey) productFacts() (facts []fact) {
	chips, seen := map[string]int{}, map[string]bool{}
	for _, d := range s.snapshot.Devices {
		chips[d.Card()]++
	}
	for _, d := range s.snapshot.Devices {
		if seen[d.DeviceID] || d.Name == "" {
			continue
		}
		seen[d.DeviceID] = true
		facts = append(facts, judged(fmt.Sprintf("Device ID %s is the %s", d.DeviceID, d.Product()), d.CardName == d.Product(),
			"the driver calls it %q, with %d bytes and the node %s (%d:%d)", d.CardName, d.Memory, d.Node.Path, d.Node.Major, d.Node.Minor))
		want := 1
		if d.Product() == "RBLN-CA25" {
			want = 4
			facts = append(facts, judged("An RBLN-CA25 chip is five bridges deep", len(d.Bridges) == 5, "%d bridges", len(d.Bridges)))
		}
		facts = append(facts, cardFact(d, want, chips[d.Card()]))
	}
	return facts
}

func cardFact(d npu.Device, want, got int) fact {
	claim := fmt.Sprintf("An %s card has %d chips, which share a serial", d.Product(), want)
	if d.Parent != "" || d.Card() == string(d.Address) {
		return open(claim, "this one has no serial of a whole card")
	}
	return judged(claim, got == want, "%d share one", got)
}
