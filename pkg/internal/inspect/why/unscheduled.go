package why

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

// evaluationTimeout bounds the evaluation of all nodes, because a claim's author can make its selectors costly on
// purpose.
const evaluationTimeout = 20 * time.Second

// nodeEvaluator evaluates each node for one pod.
type nodeEvaluator struct {
	*podAnalysis
	*clusterState
	wanted    *demand
	affinity  nodeaffinity.RequiredNodeAffinity
	selectors *selectors
	podLists  int
}

// explainUnscheduled answers for a pod that has no node, with the result of the node that comes nearest to taking the
// pod.
func (a *podAnalysis) explainUnscheduled(ctx context.Context, wanted *demand) *Answer {
	cluster := a.readCluster(ctx, wanted)
	if cluster == nil || wanted.unknown {
		return a.fromScheduler()
	}
	ctx, cancel := context.WithTimeout(ctx, evaluationTimeout)
	defer cancel()
	e := &nodeEvaluator{
		podAnalysis:  a,
		clusterState: cluster,
		wanted:       wanted,
		affinity:     nodeaffinity.GetRequiredNodeAffinity(a.pod),
		selectors:    newSelectors(a.driver),
	}
	var nodeResults []nodeResult
	for i := range cluster.nodes {
		if node := &cluster.nodes[i]; e.hasNPUs(node) {
			result := e.evaluateNode(ctx, node)
			result.Node = node.Name
			nodeResults = append(nodeResults, result)
		}
		if ctx.Err() != nil {
			a.noteNotChecked(fmt.Sprintf("%d nodes: the check took more than %s", len(cluster.nodes)-i, evaluationTimeout))
			return a.fromScheduler()
		}
	}
	if len(nodeResults) == 0 {
		return &Answer{Reason: NoNPUNodes, Summary: "No node is known to have NPUs.", Fix: "Run `kubectl rbln doctor`."}
	}
	slices.SortFunc(nodeResults, nearestFirst)
	nearest := nodeResults[0]
	if nearest.rank == fits || nearest.rank == undecided {
		answer := a.fromScheduler()
		if nearest.rank == fits {
			answer.Node = nearest.Node
			answer.Details = []string{fmt.Sprintf("Node %s has enough free NPUs for it now.", nearest.Node)}
		}
		return answer
	}
	for _, result := range nodeResults[1:] {
		if i := slices.IndexFunc(nearest.Others, func(o Others) bool { return o.Reason == result.Reason }); i >= 0 {
			nearest.Others[i].Nodes++
		} else if nearest.rank != fatal {
			nearest.Others = append(nearest.Others, Others{Reason: result.Reason, Nodes: 1, Example: result.Summary})
		}
	}
	nearest.lacksRoom = nearest.rank == busy || nearest.rank == fragmented
	return &nearest.Answer
}

func (e *nodeEvaluator) hasNPUs(node *corev1.Node) bool {
	rblnNode := e.rblnNodes[node.Name]
	labelled := node.Labels[config.PresentLabel] == "true"
	reported := rblnNode != nil && rblnNode.Status.NPUs > 0
	published := len(e.devices[node.Name]) > 0 || len(pluginResources(node)) > 0
	return labelled || reported || published
}

// evaluateNode checks the pod's node selector, its allocated claims, the node's NPUs and then the node's taints.
func (e *nodeEvaluator) evaluateNode(ctx context.Context, node *corev1.Node) nodeResult {
	if matches, _ := e.affinity.Match(node); !matches {
		return e.notSelected(node)
	}
	for _, claim := range e.wanted.allocated {
		if selector := claim.Status.Allocation.NodeSelector; selector != nil {
			if matches, _ := schedulinghelper.MatchNodeSelectorTerms(node, selector); !matches {
				result := refuse(excluded, ClaimElsewhere,
					fmt.Sprintf("Its claim %s already has devices that node %s cannot reach.", claim.Name, node.Name),
					"Let the pod run where the claim is allocated, or give it a claim of its own from a template.")
				result.shortfall = -1
				return result
			}
		}
	}
	result := e.evaluateNPUs(ctx, node)
	if result.rank <= tooSmall {
		return result
	}
	rblnNode := e.rblnNodes[node.Name]
	taint, hasOtherTaint := e.untolerated(node, func(key string) bool { return key != config.UpgradeTaint })
	_, hasUpgradeTaint := e.untolerated(node, func(key string) bool { return key == config.UpgradeTaint })
	withdrawnForUpgrade := rblnNode != nil && rblnNode.Spec.Migrated().WithdrawalCode == v1alpha1.WithdrawalDriverUpgrade
	switch {
	case hasUpgradeTaint || withdrawnForUpgrade:
		result = underUpgrade(node, rblnNode)
		if hasOtherTaint {
			result.rank = tainted
			result.Details = append(result.Details,
				"It also has the taint "+taint.ToString()+", which the pod does not tolerate.")
		}
	case hasOtherTaint:
		return taintedNode(node, taint, result)
	case rblnNode != nil && result.rank < fits:
		ready := meta.FindStatusCondition(rblnNode.Status.Conditions, v1alpha1.NodeReady)
		if ready != nil && ready.Status != metav1.ConditionTrue {
			return offersNothing(node, ready.Reason+": "+ready.Message)
		}
	}
	return result
}

// evaluateNPUs checks whether the node has the NPUs that the pod asks for. It ignores the node's labels and taints.
func (e *nodeEvaluator) evaluateNPUs(ctx context.Context, node *corev1.Node) nodeResult {
	var api v1alpha1.API
	switch rblnNode := e.rblnNodes[node.Name]; {
	case rblnNode != nil:
		api = cmp.Or(rblnNode.Spec.API, rblnNode.Status.API)
	case len(e.devices[node.Name]) > 0:
		api = v1alpha1.APIDRA
	case len(pluginResources(node)) > 0:
		api = v1alpha1.APIDevicePlugin
	case !e.rblnNodesRead:
		return nodeResult{rank: undecided}
	}
	if result, refused := e.checkWorkload(node.Name, api); refused {
		return result
	}
	switch {
	case api == v1alpha1.APIDRA:
		return e.throughDRA(ctx, node)
	case api != v1alpha1.APIDevicePlugin:
		return offersNothing(node, "It has no API to offer them through.")
	case e.wanted.claims:
		return refuse(wrongAPI, ClaimsNotServed,
			fmt.Sprintf("It has a claim, but node %s uses the device plugin, which serves only `limits`.", node.Name),
			fmt.Sprintf("Ask with `limits: %s`, or move a node to DRA: "+
				"`kubectl label node %s rebellions.ai/npu.api=dra --overwrite`.", rbln.Resource, node.Name))
	}
	return e.throughPlugin(ctx, node)
}
