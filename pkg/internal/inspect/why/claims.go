package why

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// maxCombinations bounds the choices among firstAvailable alternatives that are tried on a node.
const maxCombinations = 64

const tooComplex = "Whether its requests fit together: they have too many combinations"

// throughDRA evaluates a node that uses DRA. It tries each combination of the requests' alternatives, and returns the
// nearest result.
func (e *nodeEvaluator) throughDRA(ctx context.Context, node *corev1.Node) nodeResult {
	requests := slices.Clip(e.wanted.requests)
	for _, l := range e.wanted.limits {
		switch {
		case l.mapped != nil:
			requests = append(requests, []*request{l.mapped})
		case e.wanted.classesRead:
			return notMapped(node, l)
		default:
			return nodeResult{rank: undecided}
		}
	}
	chips := e.chips(node.Name)
	if len(chips) == 0 {
		return offersNothing(node, "It reports no devices.")
	}
	combinations := 1
	nodeRequests := make([][]nodeRequest, len(requests))
	for i, alternatives := range requests {
		combinations *= len(alternatives)
		if combinations > maxCombinations {
			e.noteNotChecked(tooComplex)
			return nodeResult{rank: undecided}
		}
		for _, r := range alternatives {
			req, failure := e.matchRequest(ctx, node, r, chips)
			if failure != nil {
				return *failure
			}
			nodeRequests[i] = append(nodeRequests[i], req)
		}
	}
	nodeResults := make([]nodeResult, combinations)
	for combination := range nodeResults {
		m := &matcher{chips: chips, budget: maxMatchings}
		// The combination's number has one digit for each request, which picks the request's alternative.
		rest := combination
		for _, alternatives := range nodeRequests {
			m.nodeRequests = append(m.nodeRequests, alternatives[rest%len(alternatives)])
			rest /= len(alternatives)
		}
		nodeResults[combination] = e.checkNICs(ctx, node, m, e.solve(node, m))
		if m.budget < 0 {
			e.noteNotChecked(tooComplex)
			nodeResults[combination] = nodeResult{rank: undecided}
		}
	}
	result := slices.MinFunc(nodeResults, nearestFirst)
	rblnNode := e.rblnNodes[node.Name]
	pluginRemembered := rblnNode != nil && meta.IsStatusConditionFalse(rblnNode.Status.Conditions, v1alpha1.NodeDevicePluginGone)
	if result.rank == fits && len(e.wanted.limits) > 0 && pluginRemembered {
		return refuse(upgrading, NodeNotReady,
			fmt.Sprintf("Node %s has just changed to DRA, and its kubelet still remembers the device plugin.", node.Name),
			"Wait up to five minutes, or ask with a claim.")
	}
	return result
}

// matchRequest finds the chips that match a request, free or not.
func (e *nodeEvaluator) matchRequest(
	ctx context.Context, node *corev1.Node, r *request, chips []*chip,
) (nodeRequest, *nodeResult) {
	req := nodeRequest{request: r, need: r.count}
	passed, published := 0, 0
chips:
	for i, c := range chips {
		for n, expression := range r.selectors {
			// An unpublished chip lacks most attributes, so it stays a candidate if a selector fails on it.
			found := e.selectors.evaluate(ctx, expression, c)
			if found.err != nil && c.published {
				summary := fmt.Sprintf("A selector of %s fails on %s of node %s: %v", r.title, c.Name, node.Name, found.err)
				return req, new(refuse(fatal, SelectorError, summary,
					"Create the claim or its template anew with a correct selector. "+
						"`kubectl get resourceslices -o yaml` shows the attributes; test an optional one with has().",
					"Selector: "+expression))
			}
			if found.err == nil && !found.matches {
				passed = max(passed, n)
				continue chips
			}
		}
		req.candidates = append(req.candidates, i)
		if c.published {
			published++
		}
	}
	// If no published chip matches, an unpublished chip on which a selector failed is unlikely to match either, so it
	// is dropped.
	if published == 0 && slices.ContainsFunc(chips, func(c *chip) bool { return c.published }) {
		req.candidates = slices.DeleteFunc(req.candidates, func(i int) bool {
			return slices.ContainsFunc(r.selectors, func(expression string) bool {
				return e.selectors.evaluate(ctx, expression, chips[i]).err != nil
			})
		})
	}
	if len(req.candidates) == 0 {
		req.failedSelector = r.selectors[passed]
	}
	if r.all && published > 0 {
		req.need = published
	}
	return req, nil
}

// solve checks ever stricter conditions for one combination of requests. The first condition that fails is the cause.
func (e *nodeEvaluator) solve(node *corev1.Node, m *matcher) nodeResult {
	for _, req := range m.nodeRequests {
		if len(req.candidates) == 0 {
			notOffered := slices.DeleteFunc(slices.Clone(m.chips), func(c *chip) bool { return c.published || c.fault == "" })
			details := slices.Concat(
				[]string{"Selector: " + req.failedSelector},
				e.selectors.valuesRead(req.failedSelector, m.chips),
				describeObstacles(notOffered, func(c *chip) string { return "not offered: " + c.fault }),
			)
			return refuse(unmatched, SelectorMatchesNothing,
				fmt.Sprintf("No NPU of node %s matches the selector of %s.", node.Name, req.title),
				"Create the claim or its template anew with a selector that a node meets. "+
					"`kubectl get resourceslices -o yaml` shows the attributes.",
				details...)
		}
	}
	need, constraints := m.need(), e.groupChips(m)
	always := func(*chip, *request) bool { return true }
	all, usable := m.choices(always), m.choices((*chip).usable)
	if total := m.match(all); total < need {
		return tooLarge(node, need, total)
	}
	if !m.search(all, constraints, need) {
		if result, isCause := m.notOnOneNUMANode(node, all, constraints); isCause {
			return result
		}
		return refuse(tooSmall, NoWholeBlock,
			fmt.Sprintf("Node %s has no %s that agree on %s, free or not.", node.Name, npus(need), constraints[0].attribute),
			"Ask for a smaller shape, or for a plain count without the constraint. "+
				"`kubectl rbln status` shows each node's largest free shape.")
	}
	if m.search(usable, constraints, need) {
		return nodeResult{rank: fits}
	}
	if m.search(m.choices((*chip).usableIfTolerated), constraints, need) {
		return refuse(chipsTainted, DeviceTaint,
			fmt.Sprintf("Node %s has the NPUs, but some have a device taint that the claim does not tolerate.", node.Name),
			"Delete the rule that sets it (`kubectl get devicetaintrules`), or add a toleration to the claim's request.",
			m.obstacles(m.choices((*chip).usableIfTolerated))...)
	}
	// A shape has each chip in a set place, so enough chips can be free and still not make a match.
	free := m.match(usable)
	if len(constraints) > 0 {
		free = max(free, m.distinct(usable))
	}
	if free < need {
		return tooFew(node, need, free, m.distinct(all), m.obstacles(all))
	}
	return m.brokenBlock(node, constraints, all, usable, need)
}

// groupChips groups the node's chips by the attribute of each constraint that applies to the matcher's requests.
func (e *nodeEvaluator) groupChips(m *matcher) (constraints []nodeConstraint) {
	for _, c := range e.wanted.constraints {
		if !slices.ContainsFunc(m.nodeRequests, func(req nodeRequest) bool { return slices.Contains(req.constraints, c) }) {
			continue
		}
		grouped, groups := nodeConstraint{constraint: c}, map[string]int{}
		for _, chip := range m.chips {
			value := string(appendValue(nil, chip.Attributes[e.selectors.localName(c.attribute)]))
			group, known := groups[value]
			switch {
			case value == "" && chip.published:
				group = inNoGroup
			case value == "":
				group = inAnyGroup
			case !known:
				group = len(grouped.values)
				groups[value] = group
				grouped.values = append(grouped.values, value)
			}
			grouped.groups = append(grouped.groups, group)
		}
		if len(grouped.values) > 0 || slices.Contains(grouped.groups, inNoGroup) {
			constraints = append(constraints, grouped)
		}
	}
	return constraints
}

// brokenBlock answers for a node that has enough free chips but no whole block. It names the unusable chips of the
// block that lacks the fewest.
func (m *matcher) brokenBlock(node *corev1.Node, constraints []nodeConstraint, all, usable choices, need int) nodeResult {
	result := refuse(fragmented, NoWholeBlock,
		fmt.Sprintf("Enough NPUs are free but no whole block: it needs %d, and node %s has %d free.",
			need, node.Name, m.distinct(usable)),
		"Free or repair the chips that break the block, or ask for a smaller shape. "+
			"A plain count takes any free chips, further apart.")
	result.shortfall = need
	// Find the first constraint that cannot be met along with the constraints before it.
	failing := 0
	for failing < len(constraints)-1 && m.search(usable, constraints[:failing+1], need) {
		failing++
	}
	grouped := constraints[failing]
	for group, value := range grouped.values {
		block := m.narrow(all, grouped, group)
		if m.match(block) < need {
			continue
		}
		// A block that lacks nothing is of no help, because the pod's other requests need it.
		shortfall := need - m.match(m.narrow(usable, grouped, group))
		nearestSoFar := shortfall < result.shortfall || result.Details == nil
		if shortfall > 0 && nearestSoFar {
			for i, req := range m.nodeRequests {
				if !slices.Contains(req.constraints, grouped.constraint) {
					block[i] = nil
				}
			}
			result.shortfall = shortfall
			heading := fmt.Sprintf("The nearest block (%s = %s) lacks %s:", grouped.attribute, value, npus(shortfall))
			result.Details = append([]string{heading}, m.obstacles(block)...)
		}
	}
	return result
}
