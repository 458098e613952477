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

// maxPodLists bounds the nodes whose pods are read. The others are taken at their agents' word.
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

func (j *nodeEvaluator) throughPlugin(ctx context.Context, node *corev1.Node) nodeResult {
	offered := pluginResources(node)
	for _, l := range j.wanted.limits {
		if len(offered) > 0 && !slices.Contains(offered, string(l.name)) {
			fix := "Use that name in `limits`."
			if !rbln.IsVMResource(string(l.name)) && !rbln.IsVFResource(string(l.name)) {
				fix += " The Helm value devicePlugin.useGenericResourceName chooses the names of whole NPUs."
			}
			return refuse(unmatched, ResourceNotOffered, fmt.Sprintf("It asks for %s, but node %s offers %s.", l.name, node.Name, strings.Join(offered, " and ")), fix)
		}
	}
	for _, l := range j.wanted.limits {
		capacity, allocatable := node.Status.Capacity[l.name], node.Status.Allocatable[l.name]
		total, free := int(capacity.Value()), int(allocatable.Value())
		var blocked []*chip
		if rblnNode := j.rblnNodes[node.Name]; rblnNode != nil {
			if len(offered) < 2 { // otherwise the report counts the devices of other resources too
				total = max(total, int(rblnNode.Status.NPUs))
			}
			free = min(free, int(rblnNode.Status.Free))
			blocked = slices.DeleteFunc(reportedChips(rblnNode), func(c *chip) bool { return c.holder == "" && c.fault == "" })
		}
		if total < l.count {
			return tooLarge(node, l.count, total)
		}
		details := describe(blocked, func(c *chip) string { return c.obstacle(&request{}) })
		// A pod that still pulls its image has booked NPUs that the agent has not handed over.
		if free >= l.count {
			booked, owners, read := j.booked(ctx, node, l.name)
			if !read && j.rblnNodes[node.Name] == nil {
				return nodeResult{rank: undecided}
			}
			free, details = max(0, int(allocatable.Value())-booked), owners
		}
		if free < l.count {
			return tooFew(node, l.count, free, total, details, "A pod of higher priority preempts the holders.")
		}
	}
	return nodeResult{rank: fits}
}

// booked counts a resource over a node's pods, as the scheduler does.
func (j *nodeEvaluator) booked(ctx context.Context, node *corev1.Node, name corev1.ResourceName) (sum int, owners []string, read bool) {
	if j.podLists++; j.podLists > maxPodLists {
		return 0, nil, false
	}
	pods, read := list(ctx, j.podAnalysis, "Pods of all namespaces", func(l *corev1.PodList) []corev1.Pod { return l.Items }, client.MatchingFields{"spec.nodeName": node.Name})
	for _, pod := range pods {
		amount := resourcehelper.PodLimits(&pod, resourcehelper.PodResourcesOptions{})[name]
		if count := int(amount.Value()); count > 0 && !podinfo.Finished(&pod) {
			sum, owners = sum+count, append(owners, fmt.Sprintf("%s: held by pod %s/%s", npus(count), pod.Namespace, pod.Name))
		}
	}
	return sum, owners, read
}

func notMapped(node *corev1.Node, l limit) nodeResult {
	summary := fmt.Sprintf("It asks for %s in `limits`, but node %s uses DRA and this cluster does not map that name to DRA.", l.name, node.Name)
	fix := fmt.Sprintf("You can ask with a ResourceClaim (`kubectl rbln claim --npus N`), or move a node to the device plugin: "+
		"`kubectl label node %s rebellions.ai/npu.api=device-plugin --overwrite`.", node.Name)
	if slices.Contains(limits.Resources, l.name) {
		fix = "Limits become a claim only as a pod is created, and only with admissionWebhook.enabled=true. " +
			"If `kubectl rbln doctor` reports nothing about that, create the pod anew. " + fix
	}
	return refuse(wrongAPI, LimitsNotMapped, summary, fix)
}

func tooLarge(node *corev1.Node, need, total int) nodeResult {
	v := refuse(tooSmall, TooFewFree, fmt.Sprintf("It needs %s on one node, and node %s has only %d that it could use, free or not.", npus(need), node.Name, total),
		"Ask for fewer, widen its selectors, or add a larger node: a pod cannot span nodes.")
	v.short = need - total
	return v
}

func tooFew(node *corev1.Node, need, free, total int, details []string, priority string) nodeResult {
	v := refuse(busy, TooFewFree, fmt.Sprintf("Too few NPUs are free: it needs %d, and node %s has %d free of %d.", need, node.Name, free, total),
		fmt.Sprintf("Wait for %s to come free there, end a holder, or ask for fewer. %s", npus(need-free), priority), details...)
	v.short = need - free
	return v
}
