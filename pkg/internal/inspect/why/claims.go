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

func (j *nodeEvaluator) throughDRA(ctx context.Context, node *corev1.Node) nodeResult {
	requests := slices.Clip(j.wanted.requests)
	for _, l := range j.wanted.limits {
		if l.mapped != nil {
			requests = append(requests, []*request{l.mapped})
		} else if j.wanted.classesRead {
			return notMapped(node, l)
		} else {
			return nodeResult{rank: undecided}
		}
	}
	chips := j.chips(node.Name)
	if len(chips) == 0 {
		return offersNothing(node, "It reports no devices.")
	}
	combinations := 1
	nodeRequests := make([][]nodeRequest, len(requests))
	for i, alternatives := range requests {
		combinations *= len(alternatives)
		if combinations > maxCombinations {
			j.skip(tooComplex)
			return nodeResult{rank: undecided}
		}
		for _, r := range alternatives {
			w, failure := j.matchRequest(ctx, node, r, chips)
			if failure != nil {
				return *failure
			}
			nodeRequests[i] = append(nodeRequests[i], w)
		}
	}
	nodeResults := make([]nodeResult, combinations)
	for combination := range nodeResults {
		p, rest := &matcher{chips: chips, budget: maxMatchings}, combination
		for _, alternatives := range nodeRequests {
			p.nodeRequests, rest = append(p.nodeRequests, alternatives[rest%len(alternatives)]), rest/len(alternatives)
		}
		nodeResults[combination] = j.solve(node, p)
		if p.budget < 0 {
			j.skip(tooComplex)
			nodeResults[combination] = nodeResult{rank: undecided}
		}
	}
	v := slices.MinFunc(nodeResults, nearestFirst)
	if rblnNode := j.rblnNodes[node.Name]; v.rank == fits && len(j.wanted.limits) > 0 && rblnNode != nil &&
		meta.IsStatusConditionFalse(rblnNode.Status.Conditions, v1alpha1.NodeDevicePluginGone) {
		return refuse(upgrading, NodeNotReady, fmt.Sprintf("Node %s has just changed to DRA, and its kubelet still remembers the device plugin.", node.Name),
			"Wait up to five minutes, or ask with a claim.")
	}
	return v
}

// matchRequest finds the chips that match a request, free or not.
func (j *nodeEvaluator) matchRequest(ctx context.Context, node *corev1.Node, r *request, chips []*chip) (nodeRequest, *nodeResult) {
	w := nodeRequest{request: r, need: r.count}
	passed, published := 0, 0
chips:
	for i, c := range chips {
		for n, expression := range r.selectors {
			// On a chip that lacks most attributes, an error leaves the question open.
			if found := j.selectors.evaluate(ctx, expression, c); found.err != nil && c.published {
				return w, new(refuse(fatal, SelectorError, fmt.Sprintf("A selector of %s fails on %s of node %s: %v", r.title, c.Name, node.Name, found.err),
					"Create the claim or its template anew with a correct selector. `kubectl get resourceslices -o yaml` shows the attributes; test an optional one with has().",
					"Selector: "+expression))
			} else if found.err == nil && !found.matches {
				passed = max(passed, n)
				continue chips
			}
		}
		w.candidates = append(w.candidates, i)
		if c.published {
			published++
		}
	}
	// Where none of the slice's chips matches, an open question is more likely a no.
	if published == 0 && slices.ContainsFunc(chips, func(c *chip) bool { return c.published }) {
		w.candidates = slices.DeleteFunc(w.candidates, func(i int) bool {
			return slices.ContainsFunc(r.selectors, func(e string) bool { return j.selectors.evaluate(ctx, e, chips[i]).err != nil })
		})
	}
	if len(w.candidates) == 0 {
		w.culprit = r.selectors[passed]
	}
	if r.all && published > 0 {
		w.need = published
	}
	return w, nil
}

// solve asks ever harder questions, and the first that fails is the cause.
func (j *nodeEvaluator) solve(node *corev1.Node, p *matcher) nodeResult {
	need := 0
	for _, w := range p.nodeRequests {
		if len(w.candidates) == 0 {
			return refuse(unmatched, SelectorMatchesNothing, fmt.Sprintf("No NPU of node %s matches the selector of %s.", node.Name, w.title),
				"Create the claim or its template anew with a selector that a node meets. `kubectl get resourceslices -o yaml` shows the attributes.",
				slices.Concat([]string{"Selector: " + w.culprit}, j.selectors.valuesRead(w.culprit, p.chips), describe(
					slices.DeleteFunc(slices.Clone(p.chips), func(c *chip) bool { return c.published || c.fault == "" }),
					func(c *chip) string { return "not offered: " + c.fault }))...)
		}
		need += min(w.need, 1<<31)
	}
	constraints := j.bind(p)
	always := func(*chip, *request) bool { return true }
	all, usable := p.choices(always), p.choices((*chip).usable)
	if total := p.match(all); total < need {
		return tooLarge(node, need, total)
	}
	if !p.search(all, constraints, need) {
		return refuse(tooSmall, NoWholeBlock, fmt.Sprintf("Node %s has no %s that agree on %s, free or not.", node.Name, npus(need), constraints[0].attribute),
			"Ask for a smaller shape, or for a plain count without the constraint. `kubectl rbln status` shows each node's largest free shape.")
	}
	if p.search(usable, constraints, need) {
		return nodeResult{rank: fits}
	}
	if p.search(p.choices((*chip).usableIfTolerated), constraints, need) {
		return refuse(chipsTainted, DeviceTaint, fmt.Sprintf("Node %s has the NPUs, but some have a device taint that the claim does not tolerate.", node.Name),
			"Delete the rule that sets it (`kubectl get devicetaintrules`), or add a toleration to the claim's request.",
			p.obstacles(p.choices((*chip).usableIfTolerated))...)
	}
	// A shape has each chip in a set place, so enough chips can be free and still not make a match.
	free := p.match(usable)
	if len(constraints) > 0 {
		free = max(free, p.distinct(usable))
	}
	if free < need {
		return tooFew(node, need, free, p.distinct(all), p.obstacles(all), "Priority does not preempt the holders of claims.")
	}
	return p.brokenBlock(node, constraints, all, usable, need)
}

// bind works out, for each constraint on the matcher's requests, which chips agree.
func (j *nodeEvaluator) bind(p *matcher) (bindings []binding) {
	for _, c := range j.wanted.constraints {
		if !slices.ContainsFunc(p.nodeRequests, func(w nodeRequest) bool { return slices.Contains(w.constraints, c) }) {
			continue
		}
		b, groups := binding{constraint: c}, map[string]int{}
		for _, chip := range p.chips {
			value := string(appendValue(nil, chip.Attributes[j.selectors.local(c.attribute)]))
			group, known := groups[value]
			switch {
			case value == "" && chip.published:
				group = inNoGroup
			case value == "":
				group = inAnyGroup
			case !known:
				group, groups[value], b.values = len(b.values), len(b.values), append(b.values, value)
			}
			b.groups = append(b.groups, group)
		}
		if len(b.values) > 0 || slices.Contains(b.groups, inNoGroup) {
			bindings = append(bindings, b)
		}
	}
	return bindings
}

// brokenBlock names the chips that spoil the group which lacks the fewest.
func (p *matcher) brokenBlock(node *corev1.Node, constraints []binding, all, usable choices, need int) nodeResult {
	v := refuse(fragmented, NoWholeBlock,
		fmt.Sprintf("Enough NPUs are free but no whole block: it needs %d, and node %s has %d free.", need, node.Name, p.distinct(usable)),
		"Free or repair the chips that break the block, or ask for a smaller shape. A plain count takes any free chips, further apart.")
	v.short = need
	// The culprit is the first constraint that cannot be met along with those before it.
	culprit := 0
	for culprit < len(constraints)-1 && p.search(usable, constraints[:culprit+1], need) {
		culprit++
	}
	b := constraints[culprit]
	for group, value := range b.values {
		block := p.narrow(all, b, group)
		if p.match(block) < need {
			continue
		}
		// A whole block is one that the pod's other requests need.
		if short := need - p.match(p.narrow(usable, b, group)); short > 0 && (short < v.short || v.Details == nil) {
			for i, w := range p.nodeRequests {
				if !slices.Contains(w.constraints, b.constraint) {
					block[i] = nil
				}
			}
			v.short = short
			v.Details = append([]string{fmt.Sprintf("The nearest block (%s = %s) lacks %s:", b.attribute, value, npus(short))}, p.obstacles(block)...)
		}
	}
	return v
}
