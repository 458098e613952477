package preflight

import (
	"fmt"
	"maps"
	"slices"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/smi"
)

func indexScope(report smi.Report) string {
	indexes := map[int]bool{}
	for _, d := range report.Devices {
		indexes[d.Index] = true
	}
	if len(indexes) < len(report.Devices) {
		return "within each"
	}
	return "across"
}

func (s *NodeInfo) globalIndex() finding {
	if len(s.plain.Devices) == 0 || len(s.grouped.Devices) == 0 {
		return needsSMI
	}
	inOtherGroup := func(d smi.Device) bool { return d.Group != s.grouped.Devices[0].Group }
	if !slices.ContainsFunc(s.grouped.Devices, inOtherGroup) {
		return unknown("all devices are in one group")
	}
	return observed("%s in -j, %s in -g -j", indexScope(s.plain), indexScope(s.grouped))
}

func (s *NodeInfo) smiStderr() finding {
	for _, run := range s.commands {
		if run.Stderr != "" {
			return judged(true, "rbln-smi %s wrote %.80q", run.Args, run.Stderr)
		}
	}
	return unknown("none did this time")
}

func (s *NodeInfo) smiRuns() finding {
	if len(s.commands) == 0 {
		return unknown("it was not run")
	}
	if !slices.ContainsFunc(s.commands, func(run command) bool { return run.err == nil }) {
		return unknown("no call succeeded: " + s.commands[0].Error)
	}
	id, release := s.config.Root.OS()
	return observed("%s below %s, on %s %s", s.snapshot.Driver.SMI, s.snapshot.Driver.Root, id, release)
}

func (s *NodeInfo) idLimit() finding {
	highest := slices.Max(append(slices.Collect(maps.Keys(s.grouped.Groups())), 0))
	if s.trial != nil {
		highest = max(highest, s.trial.Group)
		if s.trial.RefusedID > highest {
			return observed("%d was not made and %d was; the ceiling is lower if that repeats",
				s.trial.RefusedID, s.trial.Group)
		}
	}
	if highest < highestID {
		return needsExercise
	}
	return judged(highest == highestID, "group %d was seen; no higher ID is tried", highest)
}

func (s *NodeInfo) timing() finding {
	if t := s.trial; t != nil && t.Error == "" {
		return observed("create %.3f s, node %.3f s later, destroy %.3f s",
			t.CreateSeconds, t.NodeLagSeconds, t.DestroySeconds)
	}
	return unknown("needs an --exercise that succeeds")
}

func (s *NodeInfo) exitZero() finding {
	if s.trial != nil && s.trial.silent {
		return judged(true, "one did during the exercise")
	}
	return unknown("only a command that fails during --exercise can show it")
}

func (s *NodeInfo) groupMembers() finding {
	var kinds []string
	for _, members := range s.grouped.Groups() {
		cards, products, numa := map[string]bool{}, map[string]bool{}, map[int]bool{}
		for _, address := range members {
			if d, found := s.snapshot.Device(address); found {
				cards[d.Card()], products[d.Product()], numa[d.NUMA] = true, true, true
			}
		}
		kinds = append(kinds, fmt.Sprintf("[chips %d, cards %d, products %d, NUMA nodes %d]",
			len(members), len(cards), len(products), len(numa)))
	}
	if kinds == nil {
		return unknown("there is no group to go by")
	}
	return observed("groups exist of %s", distinct(kinds))
}

func defaultGroupEmpty(report smi.Report) bool {
	mayBeInDefault := func(d smi.Device) bool { return d.Group <= 0 }
	return len(report.Devices) > 0 && !slices.ContainsFunc(report.Devices, mayBeInDefault)
}

func (s *NodeInfo) emptyDefault() finding {
	switch {
	case s.trial != nil && s.trial.emptyDefault != nil:
		return judged(*s.trial.emptyDefault, "the exercise emptied it")
	case defaultGroupEmpty(s.grouped):
		hasNode := slices.ContainsFunc(s.sysfs.Nodes, func(n node) bool { return n.Path == host.GroupNode })
		return judged(hasNode, "every device is in another group")
	}
	return unknown("group 0 was not seen empty")
}
