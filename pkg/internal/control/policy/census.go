package policy

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/cluster"
)

const (
	// namedNodes is how many waiting nodes a status message names.
	namedNodes = 3
	// maxReasonLength keeps an agent's text from making the policy's status invalid or unreadable.
	maxReasonLength = 200
)

// census follows the RBLNNodes event by event, so that only a change that shows in a policy's status wakes the reconciler.
type census struct {
	mu    sync.Mutex
	nodes map[string]entry
}

// entry is what the policy's status needs of one node.
type entry struct {
	waitingFor, apiReason string
	api                   v1alpha1.API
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
}

func (h headcount) total() int32 { return h.ready + h.waiting }

func newCensus() *census { return &census{nodes: map[string]entry{}} }

// observe records a node and reports whether that changed anything.
func (c *census) observe(node *v1alpha1.RBLNNode) bool {
	now := entry{waitingFor: waitingFor(node), api: node.Spec.API, apiReason: node.Spec.APIReason}
	c.mu.Lock()
	defer c.mu.Unlock()
	before, known := c.nodes[node.Name]
	if node.Spec.Withdrawal == cluster.Leaving {
		delete(c.nodes, node.Name)
		return known
	}
	c.nodes[node.Name] = now
	return !known || before != now
}

func (c *census) forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.nodes, name)
}

func (c *census) count() headcount {
	c.mu.Lock()
	defer c.mu.Unlock()
	count := headcount{apis: map[v1alpha1.API]int32{}}
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		node := c.nodes[name]
		count.apis[node.api]++
		if node.api == v1alpha1.APINone && count.noAPIReason == "" {
			count.noAPIReason = node.apiReason
		}
		if strings.HasPrefix(node.apiReason, cluster.Unmet) && len(count.unmet) < namedNodes {
			count.unmet = append(count.unmet, name+" ("+node.apiReason+")")
		}
		if node.waitingFor == "" {
			count.ready++
			continue
		}
		count.waiting++
		if len(count.examples) < namedNodes {
			count.examples = append(count.examples, name+" ("+node.waitingFor+")")
		}
	}
	return count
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
		return shorten(ready.Reason+": "+ready.Message, maxReasonLength)
	case node.Status.NPUs == 0:
		return "its agent found no NPU"
	case node.Status.API != node.Spec.API:
		return "its agent has yet to take up the API " + string(node.Spec.API)
	default:
		return ""
	}
}

func shorten(text string, length int) string {
	if runes := []rune(text); len(runes) > length {
		return string(runes[:length]) + "..."
	}
	return text
}
