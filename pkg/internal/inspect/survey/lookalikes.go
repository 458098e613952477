package survey

import (
	"cmp"
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/rbln"
)

// vendorImages are the ends of the repositories of the vendor's programs that hand out NPUs.
var vendorImages = []string{"rebellions/k8s-device-plugin", "rebellions/sandbox-device-plugin", "k8s-dra-driver-npu"}

// IsVendorsOperator says whether a Deployment runs the vendor's controller.
func IsVendorsOperator(deployment *appsv1.Deployment) bool {
	return !IsController(deployment) && hasImage(deployment.Spec.Template.Spec, "rbln-npu-operator")
}

// IsVendorsPlugin says whether a DaemonSet runs a program of the vendor's that hands out NPUs.
func IsVendorsPlugin(set *appsv1.DaemonSet) bool {
	return slices.Contains(rbln.VendorPlugins, set.Name) || hasImage(set.Spec.Template.Spec, vendorImages...)
}

// SplitImage returns an image's repository and its tag, which may be empty.
func SplitImage(image string) (repository, tag string) {
	image, _, _ = strings.Cut(image, "@")
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		return image[:colon], image[colon+1:]
	}
	return image, ""
}

func hasImage(pod corev1.PodSpec, repositories ...string) bool {
	return slices.ContainsFunc(pod.Containers, func(container corev1.Container) bool {
		repository, _ := SplitImage(container.Image)
		return slices.ContainsFunc(repositories, func(end string) bool { return strings.HasSuffix(repository, end) })
	})
}

// mountsHost is true of every agent and plugin. Pod Security refuses such a pod in a tenant's namespace,
// though not a DaemonSet with such a template, so only a pod proves anything.
func mountsHost(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.HostPath != nil })
}

// dropLookalikes keeps only our workloads and the vendor's. A tenant can copy their names, labels and images,
// so they count only in the operator's namespace, in kube-system, or where a pod mounts the host.
func (in *Install) dropLookalikes(ctx context.Context, reader client.Reader) {
	home := ""
	if in.Policy != nil {
		home = cmp.Or(in.Policy.Status.Namespace, in.Policy.Annotations["meta.helm.sh/release-namespace"])
	}
	trusted := map[string]bool{home: true, metav1.NamespaceSystem: true}
	isTrusted := func(namespace string) bool {
		if _, known := trusted[namespace]; !known {
			// If the pods cannot be listed, a false finding is better than a missed plugin.
			pods, err := List[corev1.Pod, corev1.PodList](ctx, reader, client.InNamespace(namespace))
			trusted[namespace] = err != nil || slices.ContainsFunc(pods, mountsHost)
		}
		return trusted[namespace]
	}
	keep := func(namespace string, ours, vendors bool) bool {
		// Without a policy nothing tells where the operator is, and its controller mounts nothing of the host.
		return ours && home == "" || (ours || vendors) && isTrusted(namespace)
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
