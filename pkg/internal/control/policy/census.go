package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/cluster"
	"rbln-npu-operator/pkg/internal/prose"
)

const (
	// namedNodes is how many waiting nodes a status message names.
	namedNodes = 3
	// maxReasonLength keeps an agent's text from making the policy's status invalid or unreadable.
	maxReasonLength = 200
)

// censuses holds each node in the census of the workload that it is to serve.
type censuses struct {
	mu              sync.Mutex
	containers, vms *census
}

func newCensuses() *censuses { return &censuses{containers: newCensus(), vms: newCensus()} }

// observe records a node and reports whether that changed anything.
func (c *censuses) observe(node *v1alpha1.RBLNNode) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	own, other := c.containers, c.vms
	if node.Spec.Workload == v1alpha1.WorkloadVMPassthrough {
		own, other = other, own
	}
	_, moved := other.remove(node.Name)
	return own.observe(node) || moved
}

func (c *censuses) forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.containers.remove(name)
	c.vms.remove(name)
}

func (c *censuses) count() (containers, vms headcount) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.containers.count(), c.vms.count()
}

// census follows the RBLNNodes event by event, so that only a change that shows in a policy's status
// wakes the reconciler, and a count costs nothing for the nodes that are as they should be.
type census struct {
	nodes map[string]entry
	apis  map[v1alpha1.API]int32
	// vf1 and vf4 count the nodes that report such virtual functions.
	vf1, vf4 int32
	// These hold, by node, why it is not ready, did not get the API asked for, or is given none.
	waiting, unmet, noAPI map[string]string
}

// entry is what the policy's status needs of one node.
type entry struct {
	waitingFor, apiReason string
	api                   v1alpha1.API
	vf1, vf4              int32
}

// headcount is a census at one moment.
type headcount struct {
	ready, waiting int32
	// examples describes the first few waiting nodes, and unmet the first few that did not get the API asked for.
	examples, unmet []string
	// apis counts the nodes by the API that they are given.
	apis map[v1alpha1.API]int32
	// noAPIReason says why the first node that is given no API has none.
	noAPIReason string
	// vf1 and vf4 say that some node has such virtual functions.
	vf1, vf4 bool
}

func (h headcount) total() int32 { return h.ready + h.waiting }

func newCensus() *census {
	return &census{
		nodes: map[string]entry{}, apis: map[v1alpha1.API]int32{},
		waiting: map[string]string{}, unmet: map[string]string{}, noAPI: map[string]string{},
	}
}

// observe records a node and reports whether that changed anything.
func (c *census) observe(node *v1alpha1.RBLNNode) bool {
	now := entry{waitingFor: waitingFor(node), api: node.Spec.API, apiReason: node.Spec.APIReason}
	for _, device := range node.Status.Devices {
		switch device.PartitionMode {
		case "vf1":
			now.vf1 = 1
		case "vf4":
			now.vf4 = 1
		}
	}
	before, known := c.remove(node.Name)
	if node.Spec.Withdrawal == cluster.Leaving {
		return known
	}
	c.nodes[node.Name] = now
	c.apis[now.api]++
	c.vf1, c.vf4 = c.vf1+now.vf1, c.vf4+now.vf4
	if now.waitingFor != "" {
		c.waiting[node.Name] = now.waitingFor
	}
	if strings.HasPrefix(now.apiReason, cluster.Unmet) {
		c.unmet[node.Name] = now.apiReason
	}
	if now.api == v1alpha1.APINone && now.apiReason != "" {
		c.noAPI[node.Name] = now.apiReason
	}
	return !known || before != now
}

func (c *census) remove(name string) (before entry, known bool) {
	if before, known = c.nodes[name]; !known {
		return before, false
	}
	if c.apis[before.api]--; c.apis[before.api] == 0 {
		delete(c.apis, before.api)
	}
	c.vf1, c.vf4 = c.vf1-before.vf1, c.vf4-before.vf4
	delete(c.nodes, name)
	delete(c.waiting, name)
	delete(c.unmet, name)
	delete(c.noAPI, name)
	return before, true
}

func (c *census) count() headcount {
	count := headcount{
		ready: int32(len(c.nodes) - len(c.waiting)), waiting: int32(len(c.waiting)),
		examples: firstFew(c.waiting), unmet: firstFew(c.unmet), apis: maps.Clone(c.apis), vf1: c.vf1 > 0, vf4: c.vf4 > 0,
	}
	if len(c.noAPI) > 0 {
		count.noAPIReason = c.noAPI[slices.Min(slices.Collect(maps.Keys(c.noAPI)))]
	}
	return count
}

func firstFew(reasons map[string]string) (described []string) {
	names := slices.Sorted(maps.Keys(reasons))
	for _, name := range names[:min(len(names), namedNodes)] {
		described = append(described, name+" ("+reasons[name]+")")
	}
	return described
}

// waitingFor says why a node is not ready, or nothing if it is.
func waitingFor(node *v1alpha1.RBLNNode) string {
	ready := meta.FindStatusCondition(node.Status.Conditions, v1alpha1.NodeReady)
	switch {
	case strings.HasPrefix(node.Spec.APIReason, cluster.TurnedOff) && node.Status.API == v1alpha1.APINone:
		return ""
	case ready == nil:
		return "no report from its agent: check its taints and its rbln-node pod"
	case ready.Status != metav1.ConditionTrue:
		return prose.Shorten(ready.Reason+": "+ready.Message, maxReasonLength)
	case node.Status.NPUs == 0:
		return "its agent found no NPU"
	case cmp.Or(node.Status.Workload, v1alpha1.WorkloadContainer) != cmp.Or(node.Spec.Workload, v1alpha1.WorkloadContainer):
		return "its agent has yet to take up the workload " + string(node.Spec.Workload)
	case node.Status.API != node.Spec.API:
		return "its agent has yet to take up the API " + string(node.Spec.API)
	default:
		return ""
	}
}
