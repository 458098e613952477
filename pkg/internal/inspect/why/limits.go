package why

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// maxPodLists bounds the number of nodes whose pods are listed. For further nodes, only the RBLNNode tells how many
// NPUs are free.
const maxPodLists = 20

// pluginResources are the names under which a device plugin offers the node's NPUs.
func pluginResources(node *corev1.Node) (names []string) {
	for name, amount := range node.Status.Capacity {
		if rbln.HasPrefix(string(name)) && !amount.IsZero() {
			names = append(names, string(name))
		}
	}
	slices.Sort(names)
	return names
}

// throughPlugin evaluates a node that uses the device plugin.
func (e *nodeEvaluator) throughPlugin(ctx context.Context, node *corev1.Node) nodeResult {
	offered := pluginResources(node)
	for _, l := range e.wanted.limits {
		if len(offered) > 0 && !slices.Contains(offered, string(l.name)) {
			fix := "Use that name in `limits`."
			if !rbln.IsVMResource(string(l.name)) && !rbln.IsVFResource(string(l.name)) {
				fix += " The Helm value devicePlugin.useGenericResourceName chooses the names of whole NPUs."
			}
			return refuse(unmatched, ResourceNotOffered,
				fmt.Sprintf("It asks for %s, but node %s offers %s.", l.name, node.Name, strings.Join(offered, " and ")), fix)
		}
	}
	for _, l := range e.wanted.limits {
		capacity, allocatable := node.Status.Capacity[l.name], node.Status.Allocatable[l.name]
		total, free := int(capacity.Value()), int(allocatable.Value())
		var blocked []*chip
		if rblnNode := e.rblnNodes[node.Name]; rblnNode != nil {
			if len(offered) < 2 { // With several resources, the RBLNNode's count includes the other resources' devices.
				total = max(total, int(rblnNode.Status.NPUs))
			}
			blocked = slices.DeleteFunc(reportedChips(rblnNode), func(c *chip) bool { return c.holder == "" && c.fault == "" })
			reported := int(rblnNode.Status.Free)
			if reported == 0 && (rblnNode.Spec.Cordoned || node.Spec.Unschedulable) {
				// The cordon is checked with the taints, since the pod may tolerate it.
				reported = len(rblnNode.Status.Devices) - len(blocked)
			}
			free = min(free, reported)
		}
		if total < l.count {
			return tooLarge(node, l.count, total)
		}
		details := describeObstacles(blocked, func(c *chip) string { return c.obstacle(&request{}) })
		// The scheduler counts the NPUs of a pod that still pulls its image, though the agent has not allocated them
		// yet.
		if free >= l.count {
			requested, owners, read := e.requestedOnNode(ctx, node, l.name)
			if !read && e.rblnNodes[node.Name] == nil {
				return nodeResult{rank: undecided}
			}
			free = max(0, int(allocatable.Value())-requested)
			details = owners
		}
		if free < l.count {
			return tooFew(node, l.count, free, total, details)
		}
	}
	return nodeResult{rank: fits}
}

// requestedOnNode sums a resource over a node's pods, as the scheduler does.
func (e *nodeEvaluator) requestedOnNode(
	ctx context.Context, node *corev1.Node, name corev1.ResourceName,
) (sum int, owners []string, read bool) {
	e.podLists++
	if e.podLists > maxPodLists {
		return 0, nil, false
	}
	items := func(l *corev1.PodList) []corev1.Pod { return l.Items }
	pods, read := list(ctx, e.podAnalysis, "Pods of all namespaces", items, client.MatchingFields{"spec.nodeName": node.Name})
	for _, pod := range pods {
		amount := resourcehelper.PodLimits(&pod, resourcehelper.PodResourcesOptions{})[name]
		if count := int(amount.Value()); count > 0 && !podinfo.Finished(&pod) {
			sum += count
			owners = append(owners, fmt.Sprintf("%s: held by pod %s/%s", npus(count), pod.Namespace, pod.Name))
		}
	}
	return sum, owners, read
}

func notMapped(node *corev1.Node, l limit) nodeResult {
	summary := fmt.Sprintf("It asks for %s in `limits`, but node %s uses DRA and this cluster does not map that name to DRA.",
		l.name, node.Name)
	fix := fmt.Sprintf("You can ask with a ResourceClaim (`kubectl rbln claim --npus N`), or move a node to the device plugin: "+
		"`kubectl label node %s rebellions.ai/npu.api=device-plugin --overwrite`.", node.Name)
	if slices.Contains(limits.Resources, l.name) {
		fix = "Limits become a claim only as a pod is created, and only with admissionWebhook.enabled=true. " +
			"If `kubectl rbln doctor` reports nothing about that, create the pod anew. " + fix
	}
	return refuse(wrongAPI, LimitsNotMapped, summary, fix)
}
