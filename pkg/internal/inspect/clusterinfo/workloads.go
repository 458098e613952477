package clusterinfo

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/rbln"
)

// IsController reports whether a Deployment runs our controller. It looks at the command, because the vendor's
// Deployment has the same labels.
func IsController(deployment *appsv1.Deployment) bool {
	return slices.ContainsFunc(deployment.Spec.Template.Spec.Containers, func(container corev1.Container) bool {
		return slices.Contains(container.Command, rbln.ControllerProgram)
	})
}

// ServesAdmission says whether a Deployment is our controller, with the admission webhooks turned on.
func ServesAdmission(deployment *appsv1.Deployment) bool {
	hasPort := func(container corev1.Container) bool {
		return slices.ContainsFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.Name == "admission" })
	}
	return IsController(deployment) && slices.ContainsFunc(deployment.Spec.Template.Spec.Containers, hasPort)
}

// vendorImages are the repository suffixes of the vendor's device plugins and DRA driver.
var vendorImages = []string{"rebellions/k8s-device-plugin", "rebellions/sandbox-device-plugin", "k8s-dra-driver-npu"}

// IsVendorsOperator says whether a Deployment runs the vendor's controller.
func IsVendorsOperator(deployment *appsv1.Deployment) bool {
	return !IsController(deployment) && hasImage(deployment.Spec.Template.Spec, "rbln-npu-operator")
}

// IsVendorsPlugin reports whether a DaemonSet runs one of the vendor's device plugins or its DRA driver.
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
