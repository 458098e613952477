package clusterinfo

import (
	"cmp"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/rbln"
)

// mountsHost reports whether a pod has a hostPath volume, as every agent and plugin does. In a tenant's namespace, Pod
// Security refuses such a pod but accepts a DaemonSet with such a template, so only a pod proves anything.
func mountsHost(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.HostPath != nil })
}

// dropLookalikes keeps only our workloads and the vendor's. A tenant can copy their names, labels and images, so a
// workload counts only in the operator's namespace, in kube-system, or in a namespace where a pod mounts the host.
func (in *Install) dropLookalikes(ctx context.Context, reader client.Reader) {
	operatorNamespace := ""
	if in.Policy != nil {
		operatorNamespace = cmp.Or(in.Policy.Status.Namespace, in.Policy.Annotations["meta.helm.sh/release-namespace"])
	}
	trusted := map[string]bool{operatorNamespace: true, metav1.NamespaceSystem: true}
	isTrusted := func(namespace string) bool {
		if _, known := trusted[namespace]; !known {
			// If the pods cannot be listed, a false finding is better than a missed plugin.
			pods, err := List[corev1.Pod, corev1.PodList](ctx, reader, client.InNamespace(namespace))
			trusted[namespace] = err != nil || slices.ContainsFunc(pods, mountsHost)
		}
		return trusted[namespace]
	}
	keep := func(namespace string, ours, vendors bool) bool {
		// Without a policy the operator's namespace is unknown. The controller mounts nothing of the host, so isTrusted
		// could drop the real controller.
		if ours && operatorNamespace == "" {
			return true
		}
		return (ours || vendors) && isTrusted(namespace)
	}
	in.Pods = slices.DeleteFunc(in.Pods, func(pod *corev1.Pod) bool { return !keep(pod.Namespace, true, false) })
	in.Deployments = slices.DeleteFunc(in.Deployments, func(deployment *appsv1.Deployment) bool {
		return !keep(deployment.Namespace, IsController(deployment), IsVendorsOperator(deployment))
	})
	in.DaemonSets = slices.DeleteFunc(in.DaemonSets, func(set *appsv1.DaemonSet) bool {
		ours := set.Labels[rbln.NameLabel] == rbln.Name || set.Labels[rbln.ComponentLabel] == rbln.Agent
		return !keep(set.Namespace, ours, IsVendorsPlugin(set))
	})
}
