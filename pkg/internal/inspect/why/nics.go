package why

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/deviceattribute"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
)

// This file explains a claim that ties another driver's devices to the NUMA node of its NPUs. The answers call such
// devices NICs, which they nearly always are.

func (c *constraint) isOnNUMANode() bool {
	return c.attribute == rbln.DranetNUMAAttribute || c.attribute == string(deviceattribute.StandardDeviceAttributeNUMANode)
}

// otherDevice is a device of a driver other than the NPUs'.
type otherDevice struct {
	resourcev1.Device
	id otherDeviceID
}

type otherDeviceID struct{ driver, pool, name string }

// checkNICs takes the result for a node's NPUs alone, and replaces it if the NICs are the greater obstacle.
func (e *nodeEvaluator) checkNICs(ctx context.Context, node *corev1.Node, npusOnly *matcher, result nodeResult) nodeResult {
	if len(e.wanted.nics) == 0 || !e.slicesRead || result.rank <= tooSmall {
		return result
	}
	m, known := e.addNICs(ctx, node.Name, npusOnly)
	if !known {
		return result
	}
	constraints := e.groupChips(m)
	always := func(*chip, *request) bool { return true }
	var lacking nodeResult
	switch {
	case !m.search(m.choices(always), constraints, m.need()):
		lacking = e.lackOfNICs(node, m, constraints, always, "%s, free or not")
		lacking.rank = tooSmall
		lacking.Fix = "Ask for fewer NICs, or check that their driver runs on the node: `kubectl get resourceslices -o yaml` " +
			"shows the NICs with their NUMA nodes. A shape takes only RDMA NICs, unless it was made with --rdma=false."
	case result.rank == fits && !m.search(m.choices((*chip).usable), constraints, m.need()):
		lacking = e.lackOfNICs(node, m, constraints, (*chip).usable, "%s free")
		lacking.rank = busy
		lacking.Fix = "Wait for a NIC to come free there or for NPUs on another NUMA node, end a holder, or ask for fewer NICs."
	default:
		if m.budget < 0 {
			e.noteNotChecked(tooComplex)
		}
		return result
	}
	return lacking
}

// addNICs returns a matcher that also has the pod's requests for NICs, with the node's other devices among its chips.
// It reports false if only the scheduler can tell which NICs the pod may have.
func (e *nodeEvaluator) addNICs(ctx context.Context, node string, npusOnly *matcher) (*matcher, bool) {
	m := &matcher{chips: slices.Clone(npusOnly.chips), nodeRequests: slices.Clone(npusOnly.nodeRequests), budget: maxMatchings}
	local := e.otherDevices[node]
	for _, device := range local {
		device.Taints = slices.Concat(device.Taints, kube.TaintsByRules(e.rules, device.id.driver, device.id.pool, device.Name))
		m.chips = append(m.chips, &chip{Device: device.Device, published: true, holder: e.otherHolders[device.id]})
	}
	for _, r := range e.wanted.nics {
		req := nodeRequest{request: r, need: r.count}
		for i, device := range slices.Concat(local, e.otherDevices[""]) {
			matches, err := e.matchesOther(ctx, r, device)
			if err != nil {
				e.noteNotChecked(fmt.Sprintf("Its NICs: a selector of %s fails: %v", r.title, err))
				return nil, false
			}
			if !matches {
				continue
			}
			onSeveralNUMANodes := slices.ContainsFunc(r.constraints, func(c *constraint) bool {
				return len(device.Attributes[resourcev1.QualifiedName(c.attribute)].IntValues) > 0
			})
			if i >= len(local) || onSeveralNUMANodes || ptr.Deref(device.AllowMultipleAllocations, false) {
				e.noteNotChecked("Its NICs: some can be shared, are not bound to one node, or have a list of NUMA nodes")
				return nil, false
			}
			req.candidates = append(req.candidates, len(npusOnly.chips)+i)
		}
		m.nodeRequests = append(m.nodeRequests, req)
	}
	return m, true
}

// matchesOther does without the results that selectors keeps, since those hold only for the NPUs' driver.
func (e *nodeEvaluator) matchesOther(ctx context.Context, r *request, device otherDevice) (bool, error) {
	for _, expression := range r.selectors {
		program := e.selectors.compile(expression).program
		if program.Error != nil {
			return false, program.Error
		}
		matches, _, err := program.DeviceMatches(ctx, cel.Device{
			Driver: device.id.driver, AllowMultipleAllocations: device.AllowMultipleAllocations, Attributes: device.Attributes,
			Capacity: device.Capacity,
		})
		if err != nil || !matches {
			return false, err
		}
	}
	return true, nil
}

// lackOfNICs names the NUMA nodes that have the NPUs for a claim but not its NICs. It counts only the devices that are
// allowed, and amount is the format that says which those are.
func (e *nodeEvaluator) lackOfNICs(
	node *corev1.Node, m *matcher, constraints []nodeConstraint, allowed func(*chip, *request) bool, amount string,
) nodeResult {
	isNIC := func(req nodeRequest) bool { return slices.Contains(e.wanted.nics, req.request) }
	npusOnly := m.only(func(req nodeRequest) bool { return !isNIC(req) })
	result := nodeResult{Answer: Answer{Reason: TooFewNICs}}
	var lacking []string
	for _, numa := range constraints {
		nics := m.only(func(req nodeRequest) bool { return isNIC(req) && slices.Contains(req.constraints, numa.constraint) })
		if !numa.isOnNUMANode() || nics.need() == 0 {
			continue
		}
		all := nics.choices(func(*chip, *request) bool { return true })
		for group, value := range numa.values {
			has := nics.match(nics.narrow(nics.choices(allowed), numa, group))
			if has >= nics.need() || slices.Contains(lacking, value) {
				continue
			}
			npusOnly.budget = maxMatchings
			if !npusOnly.search(npusOnly.narrow(npusOnly.choices(allowed), numa, group), constraints, npusOnly.need()) {
				continue
			}
			if missing := nics.need() - has; len(lacking) == 0 || missing < result.shortfall {
				result.shortfall = missing
			}
			lacking = append(lacking, value)
			result.Details = append(result.Details, fmt.Sprintf("NUMA node %s has "+amount+", and the claim needs %d.",
				value, prose.Count(has, "matching NIC"), nics.need()))
			result.Details = append(result.Details, nics.obstacles(nics.narrow(all, numa, group))...)
		}
		result.Details = append(result.Details, nics.withoutAttribute(all, numa)...)
	}
	switch len(lacking) {
	case 0:
		result.Summary = fmt.Sprintf("Node %s has the NPUs, but too few NICs beside them for all its requests together.", node.Name)
	case 1:
		result.Summary = fmt.Sprintf("Node %s has the NPUs on NUMA node %s, but that NUMA node lacks %s.",
			node.Name, lacking[0], prose.Count(result.shortfall, "NIC"))
	default:
		result.Summary = fmt.Sprintf("Node %s has the NPUs on NUMA nodes %s, but each of them lacks a NIC.",
			node.Name, strings.Join(lacking, ", "))
	}
	result.Details = slices.Compact(result.Details)
	return result
}

// withoutAttribute describes the devices among the choices that cannot meet a constraint, because they lack its attribute.
func (m *matcher) withoutAttribute(from choices, grouped nodeConstraint) []string {
	var lacking []*chip
	for i, c := range m.chips {
		if grouped.groups[i] == inNoGroup && slices.Contains(slices.Concat(from...), i) {
			lacking = append(lacking, c)
		}
	}
	text := "it has no attribute " + grouped.attribute
	if grouped.attribute != rbln.DranetNUMAAttribute {
		text += ", which dranet v1.4 does not publish: match on " + rbln.DranetNUMAAttribute
	}
	return describeObstacles(lacking, func(*chip) string { return text })
}

// notOnOneNUMANode answers for a node whose NPUs would meet all the constraints but those on the NUMA node. It reports
// false for any other node.
func (m *matcher) notOnOneNUMANode(node *corev1.Node, all choices, constraints []nodeConstraint) (nodeResult, bool) {
	i := slices.IndexFunc(constraints, nodeConstraint.isOnNUMANode)
	if i < 0 || !m.search(all, slices.DeleteFunc(slices.Clone(constraints), nodeConstraint.isOnNUMANode), m.need()) {
		return nodeResult{}, false
	}
	if numa := constraints[i]; len(numa.values) == 0 {
		return refuse(tooSmall, NoWholeBlock,
			fmt.Sprintf("The NPUs of node %s have no attribute %s, so they are on no NIC's NUMA node.", node.Name, numa.attribute),
			"If the node's agent is an older release, upgrade it. Otherwise the host gives the NPUs no NUMA affinity: "+
				"ask for the NPUs and the NICs in separate claims."), true
	}
	return refuse(tooSmall, NoWholeBlock,
		fmt.Sprintf("Node %s has the NPUs, but not on one NUMA node as the claim requires, free or not.", node.Name),
		"Give the pod a smaller claim for each NUMA node, each with its own NICs."), true
}
