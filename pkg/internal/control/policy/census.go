package policy

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

const (
	// namedNodes is how many waiting nodes a status message names.
	namedNodes = 3
	// maxReasonLength keeps an agent's text from making the policy's status invalid or unreadable.
	maxReasonLength = 200
)

// census follows the RBLNNodes event by event, so that a policy's status needs no pass over all of them.
type census struct {
	mu      sync.Mutex
	ready   map[string]struct{}
	waiting map[string]string // node name to what it waits for
}

// headcount is a census at one moment.
type headcount struct {
	ready, waiting int32
	// examples describes the first few waiting nodes.
	examples []string
}

func newCensus() *census {
	return &census{ready: map[string]struct{}{}, waiting: map[string]string{}}
}

// observe records a node and reports whether that changed anything.
func (c *census) observe(node *v1alpha1.RBLNNode) bool {
	reason := waitingFor(node)
	c.mu.Lock()
	defer c.mu.Unlock()
	_, wasReady := c.ready[node.Name]
	if reason == "" {
		delete(c.waiting, node.Name)
		c.ready[node.Name] = struct{}{}
		return !wasReady
	}
	changed := c.waiting[node.Name] != reason
	delete(c.ready, node.Name)
	c.waiting[node.Name] = reason
	return changed
}

func (c *census) forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.ready, name)
	delete(c.waiting, name)
}

func (c *census) count() headcount {
	c.mu.Lock()
	defer c.mu.Unlock()
	count := headcount{ready: int32(len(c.ready)), waiting: int32(len(c.waiting))}
	names := slices.Sorted(maps.Keys(c.waiting))
	for _, name := range names[:min(len(names), namedNodes)] {
		count.examples = append(count.examples, name+" ("+c.waiting[name]+")")
	}
	return count
}

// waitingFor says why a node is not ready, or nothing if it is.
func waitingFor(node *v1alpha1.RBLNNode) string {
	ready := meta.FindStatusCondition(node.Status.Conditions, v1alpha1.NodeReady)
	switch {
	case ready == nil:
		return "no report from its agent: check its taints and its rbln-node pod"
	case ready.Status != metav1.ConditionTrue:
		return shorten(ready.Reason+": "+ready.Message, maxReasonLength)
	case node.Status.NPUs == 0:
		return "its agent found no NPU"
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
