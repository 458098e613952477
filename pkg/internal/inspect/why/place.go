package why

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

// patience bounds the work on selectors that are costly by design.
const patience = 20 * time.Second

// rank orders verdicts by how near the node is to taking the pod.
type rank int

const (
	// The pod as it is written will never run on the node.
	excluded rank = iota
	wrongAPI
	unmatched
	tooSmall
	// Someone must change the node.
	notReady
	tainted
	// Time may help.
	busy
	fragmented
	chipsTainted
	upgrading
	// Nothing is known against the node.
	undecided
	fits
	// The scheduler gives up on all nodes.
	fatal
)

// nodeResult is the answer for one node. Between two nodes of the same rank, the node that lacks fewer NPUs is nearer.
type nodeResult struct {
	Answer
	rank  rank
	short int
}

func refuse(r rank, reason Reason, summary, fix string, details ...string) nodeResult {
	return nodeResult{rank: r, Answer: Answer{Reason: reason, Summary: summary, Fix: fix, Details: details}}
}

func nearestFirst(a, b nodeResult) int {
	return cmp.Or(cmp.Compare(b.rank, a.rank), cmp.Compare(a.short, b.short), cmp.Compare(a.Node, b.Node))
}

// nodeEvaluator evaluates each node for one pod.
type nodeEvaluator struct {
	*podAnalysis
	*fleet
	wanted    *demand
	affinity  nodeaffinity.RequiredNodeAffinity
	selectors *selectors
	podLists  int
}

// place answers for a pod that has no node, with the nodeResult of the node that comes nearest.
func (q *podAnalysis) place(ctx context.Context, wanted *demand) *Answer {
	f := q.readFleet(ctx, wanted)
	if f == nil || wanted.unknown {
		return q.fromScheduler()
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	j := &nodeEvaluator{podAnalysis: q, fleet: f, wanted: wanted, affinity: nodeaffinity.GetRequiredNodeAffinity(q.pod), selectors: newSelectors(q.driver)}
	var nodeResults []nodeResult
	for i := range f.nodes {
		if node := &f.nodes[i]; j.hasNPUs(node) {
			v := j.node(ctx, node)
			v.Node = node.Name
			nodeResults = append(nodeResults, v)
		}
		if ctx.Err() != nil {
			q.skip(fmt.Sprintf("%d nodes: the check took more than %s", len(f.nodes)-i, patience))
			return q.fromScheduler()
		}
	}
	if len(nodeResults) == 0 {
		return &Answer{Reason: NoNPUNodes, Summary: "No node is known to have NPUs.", Fix: "Run `kubectl rbln doctor`."}
	}
	slices.SortFunc(nodeResults, nearestFirst)
	nearest := nodeResults[0]
	if nearest.rank == fits || nearest.rank == undecided {
		answer := q.fromScheduler()
		if nearest.rank == fits {
			answer.Node, answer.Details = nearest.Node, []string{fmt.Sprintf("Node %s has enough free NPUs for it now.", nearest.Node)}
		}
		return answer
	}
	for _, v := range nodeResults[1:] {
		if i := slices.IndexFunc(nearest.Others, func(o Others) bool { return o.Reason == v.Reason }); i >= 0 {
			nearest.Others[i].Nodes++
		} else if nearest.rank != fatal {
			nearest.Others = append(nearest.Others, Others{Reason: v.Reason, Nodes: 1, Example: v.Summary})
		}
	}
	return &nearest.Answer
}

func (j *nodeEvaluator) hasNPUs(node *corev1.Node) bool {
	rblnNode := j.rblnNodes[node.Name]
	return node.Labels[config.PresentLabel] == "true" || rblnNode != nil && rblnNode.Status.NPUs > 0 || len(j.devices[node.Name]) > 0 || len(pluginResources(node)) > 0
}

func (j *nodeEvaluator) node(ctx context.Context, node *corev1.Node) nodeResult {
	if matches, _ := j.affinity.Match(node); !matches {
		return j.notSelected(node)
	}
	for _, claim := range j.wanted.allocated {
		if selector := claim.Status.Allocation.NodeSelector; selector != nil {
			if matches, _ := schedulinghelper.MatchNodeSelectorTerms(node, selector); !matches {
				v := refuse(excluded, ClaimElsewhere, fmt.Sprintf("Its claim %s already has devices that node %s cannot reach.", claim.Name, node.Name),
					"Let the pod run where the claim is allocated, or give it a claim of its own from a template.")
				v.short = -1
				return v
			}
		}
	}
	v := j.offer(ctx, node)
	if v.rank <= tooSmall {
		return v
	}
	rblnNode := j.rblnNodes[node.Name]
	taint, barred := j.untolerated(node, func(key string) bool { return key != config.UpgradeTaint })
	_, closed := j.untolerated(node, func(key string) bool { return key == config.UpgradeTaint })
	withdrawnForUpgrade := rblnNode != nil && rblnNode.Spec.Migrated().WithdrawalCode == v1alpha1.WithdrawalDriverUpgrade
	switch {
	case closed || withdrawnForUpgrade:
		v = underUpgrade(node, rblnNode)
		if barred {
			v.rank, v.Details = tainted, append(v.Details, "It also has the taint "+taint.ToString()+", which the pod does not tolerate.")
		}
	case barred:
		return taintedNode(node, taint, v)
	case rblnNode != nil && v.rank < fits:
		if ready := meta.FindStatusCondition(rblnNode.Status.Conditions, v1alpha1.NodeReady); ready != nil && ready.Status != metav1.ConditionTrue {
			return offersNothing(node, ready.Reason+": "+ready.Message)
		}
	}
	return v
}

// offer evaluates the node's NPUs alone.
func (j *nodeEvaluator) offer(ctx context.Context, node *corev1.Node) nodeResult {
	var api v1alpha1.API
	switch rblnNode := j.rblnNodes[node.Name]; {
	case rblnNode != nil:
		api = cmp.Or(rblnNode.Spec.API, rblnNode.Status.API)
	case len(j.devices[node.Name]) > 0:
		api = v1alpha1.APIDRA
	case len(pluginResources(node)) > 0:
		api = v1alpha1.APIDevicePlugin
	case !j.reportsRead:
		return nodeResult{rank: undecided}
	}
	if v, refused := j.otherWorkload(node.Name, api); refused {
		return v
	}
	switch {
	case api == v1alpha1.APIDRA:
		return j.throughDRA(ctx, node)
	case api != v1alpha1.APIDevicePlugin:
		return offersNothing(node, "It has no API to offer them through.")
	case j.wanted.claims:
		return refuse(wrongAPI, ClaimsNotServed, fmt.Sprintf("It has a claim, but node %s uses the device plugin, which serves only `limits`.", node.Name),
			fmt.Sprintf("Ask with `limits: %s`, or move a node to DRA: `kubectl label node %s rebellions.ai/npu.api=dra --overwrite`.", rbln.Resource, node.Name))
	}
	return j.throughPlugin(ctx, node)
}

func (j *nodeEvaluator) notSelected(node *corev1.Node) nodeResult {
	var details []string
	keys := map[string]bool{}
	if selector := j.pod.Spec.NodeSelector; len(selector) > 0 {
		details = append(details, "nodeSelector: "+labels.Set(selector).String())
		for key := range selector {
			keys[key] = true
		}
	}
	if a := j.pod.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			var parts []string
			for _, e := range slices.Concat(term.MatchExpressions, term.MatchFields) {
				parts, keys[e.Key] = append(parts, fmt.Sprintf("%s %s %v", e.Key, e.Operator, e.Values)), true
			}
			details = append(details, "affinity: "+strings.Join(parts, " and "))
		}
	}
	present := labels.Set{}
	for key := range keys {
		if value, found := node.Labels[key]; found {
			present[key] = value
		}
	}
	return refuse(excluded, NodeSelectorMismatch, fmt.Sprintf("Its node selector or affinity rules out node %s.", node.Name),
		"No NPU node matches. Correct the pod, or label a node; `kubectl get nodes -l "+config.PresentLabel+" --show-labels` shows what they have.",
		append(details, fmt.Sprintf("Node %s has %s", node.Name, cmp.Or(present.String(), "none of these labels")))...)
}

func (j *nodeEvaluator) untolerated(node *corev1.Node, considered func(key string) bool) (corev1.Taint, bool) {
	taints := node.Spec.Taints
	if node.Spec.Unschedulable {
		taints = append(slices.Clip(taints), corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	return schedulinghelper.FindMatchingUntoleratedTaint(klog.Background(), taints, j.pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule && considered(t.Key) }, true)
}

func taintedNode(node *corev1.Node, taint corev1.Taint, otherwise nodeResult) nodeResult {
	v := refuse(tainted, NodeTaint, fmt.Sprintf("Node %s has the taint %s, which the pod does not tolerate.", node.Name, taint.ToString()),
		fmt.Sprintf("If the pod belongs there, add the toleration {key: %s, operator: Exists, effect: %s}. Or lift the taint: `kubectl taint node %s %[1]s-`.", taint.Key, taint.Effect, node.Name))
	switch {
	case taint.Key == corev1.TaintNodeUnschedulable:
		v.Fix = "The node is cordoned. When the work on it is done: `kubectl uncordon " + node.Name + "`."
	case strings.HasPrefix(taint.Key, "node.kubernetes.io/"):
		v.Fix = "Kubernetes sets this taint on a node in trouble: see `kubectl describe node " + node.Name + "`."
	case taint.Key == rbln.RestartTaint:
		v.Fix = "The node's agent is restarting, and the taint goes within seconds. If it stays, run `kubectl rbln doctor`."
	case taint.Key == v1beta1.StartupTaint:
		v.Fix = "With health.removeStartupTaint=true it goes once the node's NPUs are ready: run `kubectl rbln doctor`."
	}
	if otherwise.rank < undecided {
		v.short, v.Details = 1, []string{"Besides: " + otherwise.Summary}
	}
	return v
}

func underUpgrade(node *corev1.Node, rblnNode *v1alpha1.RBLNNode) nodeResult {
	v := refuse(upgrading, UpgradeInProgress, fmt.Sprintf("Node %s is closed for a driver upgrade.", node.Name),
		"Wait: the node reopens once its NPUs have no holders and the new driver works. `kubectl get rblndrivers -o yaml` shows the progress.")
	state := node.Labels[config.UpgradeStateLabel]
	if state != "" {
		v.Details = []string{strings.TrimSuffix("State "+state+": "+node.Annotations[config.UpgradeMessageAnnotation], ": ")}
	}
	if rblnNode != nil {
		if ready := meta.FindStatusCondition(rblnNode.Status.Conditions, v1alpha1.NodeReady); ready != nil && ready.Status != metav1.ConditionTrue {
			v.Details = append(v.Details, "The node says: "+ready.Message)
		}
	}
	if state == config.UpgradeFailed {
		v.rank, v.Summary = notReady, fmt.Sprintf("Node %s is closed because its driver upgrade has failed.", node.Name)
		v.Fix = "Remove that cause, or set the previous driver version again. The node then recovers by itself."
	}
	return v
}

func offersNothing(node *corev1.Node, cause string) nodeResult {
	return refuse(notReady, NodeNotReady, fmt.Sprintf("Node %s does not offer its NPUs now.", node.Name), "Run `kubectl rbln doctor`, which names the fix.", cause)
}
