package dra

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/node/prepare"
	"rbln-npu-operator/pkg/internal/npu"
)

// demand is what one pod needs of the groups.
type demand struct {
	pod *corev1.Pod
	// stages begins with the stage of the next container to start. pastInit says that an earlier stage has started.
	stages   []stage
	pastInit bool
}

// groupPlan is how the claims of one namespace should be grouped now.
type groupPlan struct {
	prepare.Grouping
	// unserved says, by name, why a pod's containers cannot have their groups.
	unserved map[string]error
}

// planGroups decides the groups. A container needs a group of exactly its devices, and a device is in one
// group at a time, so pods that share a claim can ask for groups that exclude each other. The pods that are
// under way then come first, and after them the oldest.
//
// claims has the devices of each claim that is prepared or being prepared.
func planGroups(claims, present []npu.Set, demands []demand) groupPlan {
	demands = slices.Clone(demands)
	slices.SortFunc(demands, func(a, b demand) int {
		return cmp.Or(
			cmp.Compare(a.rank(present), b.rank(present)),
			a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time),
			cmp.Compare(a.pod.Name, b.pod.Name),
		)
	})
	plan := groupPlan{unserved: map[string]error{}}
	owners := map[npu.Address]string{}
	var served []demand
	for _, demand := range demands {
		if err := demand.conflict(plan.Groups, owners); err != nil {
			plan.unserved[demand.pod.Name] = err
			continue
		}
		for _, group := range demand.stages[0].groups {
			plan.add(group)
			for _, address := range group {
				owners[address] = demand.pod.Name
			}
		}
		served = append(served, demand)
	}
	// Groups for later stages are made at once where they fit. A group that does not fit replaces another later.
	for _, demand := range served {
		for _, stage := range demand.stages[1:] {
			for _, group := range stage.groups {
				if !plan.add(group) {
					plan.Staged = plan.Staged.Union(demand.devices())
				}
			}
		}
	}
	// A group that nobody asks for stays, unless it has a device that the namespace has given back.
	held := npu.NewSet(slices.Concat(claims...)...)
	for _, group := range present {
		if held.Contains(group) {
			plan.add(group)
		}
	}
	// The rest of a claim is for a later pod, which most likely takes it whole.
	for _, claim := range claims {
		if rest := claim.Without(npu.NewSet(slices.Concat(plan.Groups...)...)); len(rest) > 0 {
			plan.add(rest)
		}
	}
	slices.SortFunc(plan.Groups, slices.Compare)
	return plan
}

// add reports false, and does nothing, if the plan has any of the members in another group.
func (p *groupPlan) add(members npu.Set) bool {
	if clash(p.Groups, members) != nil {
		return false
	}
	if !slices.ContainsFunc(p.Groups, members.Equal) {
		p.Groups = append(p.Groups, members)
	}
	return true
}

// clash returns a group that cannot exist beside a group with these members, or nil.
func clash(groups []npu.Set, members npu.Set) npu.Set {
	for _, group := range groups {
		if group.Overlaps(members) && !group.Equal(members) {
			return group
		}
	}
	return nil
}

// rank orders the pods that compete for groups. It is lower for a pod that has more to lose.
func (d demand) rank(present []npu.Set) int {
	noInitAhead := d.pastInit || len(d.stages) == 1
	hasGroups := d.isServedBy(present)
	switch {
	case noInitAhead && hasGroups:
		return 0 // The pod's containers may be running in these groups.
	case d.pastInit:
		return 1 // The pod would have run its init container in vain.
	case hasGroups:
		return 2 // The pod's init container can start without a change of groups.
	}
	return 3 // The pod has neither groups nor work to lose.
}

// isServedBy reports whether the pod's next containers can start with these groups.
func (d demand) isServedBy(groups []npu.Set) bool {
	for _, needed := range d.stages[0].groups {
		if !slices.ContainsFunc(groups, needed.Equal) {
			return false
		}
	}
	return true
}

func (d demand) devices() (all npu.Set) {
	for _, stage := range d.stages {
		all = all.Union(npu.NewSet(slices.Concat(stage.groups...)...))
	}
	return all
}

// conflict says why the pod cannot be served beside the groups of other pods. owners names a pod for each of their devices.
func (d demand) conflict(groups []npu.Set, owners map[npu.Address]string) error {
	for _, stage := range d.stages {
		for _, group := range stage.groups {
			if other := clash(stage.groups, group); other != nil {
				return fmt.Errorf("pod %s runs a container with %s beside one with %s, and an NPU is in one RSD group at a time: "+
					"give containers that run together the same claims and requests, or different NPUs", d.pod.Name, group, other)
			}
		}
	}
	for _, group := range d.stages[0].groups {
		if other := clash(groups, group); other != nil {
			return fmt.Errorf("pod %s needs an RSD group of %s, but pod %s needs one of %s, and an NPU is in one group at a time: "+
				"give pods that share a claim the same claims and requests, or wait for that pod to end",
				d.pod.Name, group, owners[other[0]], other)
		}
	}
	return nil
}
