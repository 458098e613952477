package harness

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/tests/lab"
)

// Request asks the driver's class for NPUs that match all the CEL expressions.
func Request(name string, count int, expressions ...string) resourcev1.DeviceRequest {
	exactly := &resourcev1.ExactDeviceRequest{DeviceClassName: Driver, Count: int64(count)}
	for _, expression := range expressions {
		exactly.Selectors = append(exactly.Selectors, resourcev1.DeviceSelector{CEL: &resourcev1.CELDeviceSelector{Expression: expression}})
	}
	return resourcev1.DeviceRequest{Name: name, Exactly: exactly}
}

// Is returns the CEL expression that one of the driver's text attributes has a value.
func Is(attribute, value string) string {
	return fmt.Sprintf("device.attributes[%q].%s == %q", Driver, attribute, value)
}

// Container runs the probe with claims, each given as "claim" or "claim/request".
func Container(name string, claims ...string) corev1.Container {
	container := corev1.Container{Name: name, Image: lab.ProbeImage}
	for _, reference := range claims {
		claim, request, _ := strings.Cut(reference, "/")
		container.Resources.Claims = append(container.Resources.Claims, corev1.ResourceClaim{Name: claim, Request: request})
	}
	return container
}

// InitContainer is a Container that logs its report, for Namespace.Logged, and ends.
func InitContainer(name string, claims ...string) corev1.Container {
	container := Container(name, claims...)
	container.Args = []string{"json"}
	return container
}

// Pod returns a pod for a node, or for any if that is empty. It goes through the scheduler.
func Pod(name, node string, containers ...corev1.Container) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{Containers: containers, TerminationGracePeriodSeconds: new(int64(1))},
	}
	if node != "" {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	}
	return pod
}

// declareClaims takes a claim that a container names and its pod does not to be the
// ResourceClaim of that name.
func declareClaims(pod *corev1.PodSpec) {
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, claim := range container.Resources.Claims {
			if !slices.ContainsFunc(pod.ResourceClaims, func(declared corev1.PodResourceClaim) bool { return declared.Name == claim.Name }) {
				pod.ResourceClaims = append(pod.ResourceClaims, corev1.PodResourceClaim{Name: claim.Name, ResourceClaimName: &claim.Name})
			}
		}
	}
}
