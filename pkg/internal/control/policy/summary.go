package policy

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/prose"
)

const (
	// namedNodes is how many waiting nodes a status message names.
	namedNodes = 3
	// maxReasonLength keeps an agent's text from making the policy's status invalid or unreadable.
	maxReasonLength = 200
)

// nodeSummary is what the policy's status needs of one RBLNNode.
type nodeSummary struct {
	servesVMs bool
	// waitingFor says why the node is not ready, and is empty if it is ready.
	waitingFor string
	api        v1alpha1.API
	apiReason  string
	// apiUnmet says that the node did not get the API that was asked for.
	apiUnmet bool
	// vf1 and vf4 say that the node reports virtual functions of that partition mode.
	vf1, vf4 bool
}

func summarize(node *v1alpha1.RBLNNode) nodeSummary {
	summary := nodeSummary{
		servesVMs:  node.Spec.Workload == v1alpha1.WorkloadVMPassthrough,
		waitingFor: waitingFor(node),
		api:        node.Spec.API,
		apiReason:  node.Spec.APIReason,
		apiUnmet:   node.Spec.Migrated().APIReasonCode == v1alpha1.APIReasonUnmet,
	}
	for _, device := range node.Status.Devices {
		switch device.PartitionMode {
		case "vf1":
			summary.vf1 = true
		case "vf4":
			summary.vf4 = true
		}
	}
	return summary
}

// nodeSummaries holds a summary of each RBLNNode. Comparing summaries lets the watch wake the
// reconciler only for changes that can show in a policy's status.
type nodeSummaries struct {
	mu     sync.Mutex
	byNode map[string]nodeSummary
}

func newNodeSummaries() *nodeSummaries { return &nodeSummaries{byNode: map[string]nodeSummary{}} }

// observe records a node and reports whether its summary changed. A node that the agent is leaving is not counted.
func (s *nodeSummaries) observe(node *v1alpha1.RBLNNode) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, known := s.byNode[node.Name]
	if node.Spec.Migrated().WithdrawalCode == v1alpha1.WithdrawalOutOfScope {
		delete(s.byNode, node.Name)
		return known
	}
	now := summarize(node)
	s.byNode[node.Name] = now
	return !known || before != now
}

func (s *nodeSummaries) forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byNode, name)
}

// nodeCounts sums up the nodes of one workload.
type nodeCounts struct {
	ready, waiting int32
	// examples describes the first few waiting nodes, and unmet the first few that did not get the API asked for.
	examples, unmet []string
	// apis counts the nodes by the API that they are given.
	apis map[v1alpha1.API]int32
	// noAPIReason says why the first node that is given no API has none.
	noAPIReason string
	// vf1 and vf4 say that some node has virtual functions of that partition mode.
	vf1, vf4 bool
}

func (c nodeCounts) total() int32 { return c.ready + c.waiting }

// count goes over all summaries. The reconciler calls it once for each batch of events.
func (s *nodeSummaries) count() (containers, vms nodeCounts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	containers.apis, vms.apis = map[v1alpha1.API]int32{}, map[v1alpha1.API]int32{}
	// The nodes are counted in order of name, so that the status names the same nodes every time.
	for _, name := range slices.Sorted(maps.Keys(s.byNode)) {
		if node := s.byNode[name]; node.servesVMs {
			vms.add(name, node)
		} else {
			containers.add(name, node)
		}
	}
	return containers, vms
}

func (c *nodeCounts) add(name string, node nodeSummary) {
	c.apis[node.api]++
	c.vf1 = c.vf1 || node.vf1
	c.vf4 = c.vf4 || node.vf4
	if node.waitingFor == "" {
		c.ready++
	} else {
		c.waiting++
		c.examples = appendExample(c.examples, name, node.waitingFor)
	}
	if node.apiUnmet {
		c.unmet = appendExample(c.unmet, name, node.apiReason)
	}
	if node.api == v1alpha1.APINone && c.noAPIReason == "" {
		c.noAPIReason = node.apiReason
	}
}

func appendExample(examples []string, node, reason string) []string {
	if len(examples) == namedNodes {
		return examples
	}
	return append(examples, node+" ("+reason+")")
}

// waitingFor says why a node is not ready, or nothing if it is.
func waitingFor(node *v1alpha1.RBLNNode) string {
	ready := meta.FindStatusCondition(node.Status.Conditions, v1alpha1.NodeReady)
	switch {
	case node.Spec.Migrated().APIReasonCode == v1alpha1.APIReasonTurnedOff && node.Status.API == v1alpha1.APINone:
		return ""
	case ready == nil:
		return "no report from its agent: see kubectl rbln doctor"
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
