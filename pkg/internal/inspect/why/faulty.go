package why

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/quota"
)

// mayHoldNPUs goes by the pod alone, which does not say whose devices a claim is for.
func mayHoldNPUs(pod *corev1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 || podinfo.HasLimit(pod, quota.MayBeNPU)
}

// explainFaultyChips answers for a running pod that holds a faulty chip. It returns nil for any other pod.
func (a *podAnalysis) explainFaultyChips(ctx context.Context) *Answer {
	if a.pod.Status.Phase != corev1.PodRunning || a.pod.DeletionTimestamp != nil || !mayHoldNPUs(a.pod) {
		return nil
	}
	node := clusterinfo.Node{RBLNNode: a.readRBLNNode(ctx, a.pod.Spec.NodeName)}
	var held, faults []string
	for _, holder := range node.RBLNNode.Status.Holders {
		if a.isPodsHolder(holder) {
			held = append(held, holder.Devices...)
		}
	}
	for _, device := range node.RBLNNode.Status.Devices {
		if slices.Contains(held, device.Name) && node.Faulty(device) {
			faults = append(faults, device.Name+": "+device.Reason)
		}
	}
	if len(faults) == 0 {
		return nil
	}
	answer := &Answer{
		Reason: FaultyNPU, Summary: fmt.Sprintf("It is on node %s with %s.", a.pod.Spec.NodeName, prose.Count(len(faults), "faulty NPU")),
		Details: faults, Fix: "A pod keeps its NPUs for life. If the fault lasts, delete the pod and create it anew.",
	}
	if metav1.GetControllerOfNoCopy(a.pod) != nil {
		answer.Fix = fmt.Sprintf("A pod keeps its NPUs for life. If the fault lasts, have it replaced: `kubectl delete pod %s -n %s`.",
			a.pod.Name, a.pod.Namespace)
	}
	if slices.ContainsFunc(a.pod.Spec.ResourceClaims, func(c corev1.PodResourceClaim) bool { return c.ResourceClaimName != nil }) {
		answer.Fix += " A named claim keeps its NPUs until all its pods have gone."
	}
	return answer
}

// isPodsHolder reports whether a holder is the pod itself or one of its claims.
func (a *podAnalysis) isPodsHolder(holder v1alpha1.Holder) bool {
	if holder.Namespace != a.pod.Namespace || holder.Name == "" {
		return false
	}
	if holder.Kind != v1alpha1.HolderClaim {
		return holder.Name == a.pod.Name
	}
	record := quota.PodOf(a.pod)
	named := slices.ContainsFunc(record.Claims, func(c quota.PodClaim) bool { return c.Claim == holder.Name })
	return named || holder.Name == record.LimitsClaim
}

// readRBLNNode reads each node's report once, however many pods run there. A report that cannot be read is empty.
func (a *podAnalysis) readRBLNNode(ctx context.Context, name string) *v1alpha1.RBLNNode {
	if a.reports == nil {
		a.reports = map[string]*v1alpha1.RBLNNode{}
	}
	if a.reports[name] == nil {
		a.reports[name] = &v1alpha1.RBLNNode{}
		if err := a.reader.Get(ctx, client.ObjectKey{Name: name}, a.reports[name]); kube.IgnoreAbsent(err) != nil {
			a.noteReadError("RBLNNodes", err)
		}
	}
	return a.reports[name]
}
