package dra

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/podinfo"
)

// stage is a part of a pod's life in which the same containers run: one init container, or all the
// regular ones, together with the sidecars that have started before.
type stage struct {
	// initContainer is empty for the last stage.
	initContainer string
	// groups has the devices of each container that has any. Each container needs a group of exactly its devices.
	groups []npu.Set
}

// stagesOf returns a pod's stages, giving each container the devices that the kubelet would. It takes
// the pod's claims by name, and leaves out the init containers that have no NPU, and the devices that need no group.
func stagesOf(pod *corev1.Pod, claims map[string]ledger.Record, needsGroup func(npu.Address) bool) []stage {
	withContainer := func(groups []npu.Set, container corev1.Container) []npu.Set {
		devices := slices.DeleteFunc(devicesOf(pod, container, claims), func(a npu.Address) bool { return !needsGroup(a) })
		if len(devices) == 0 {
			return groups
		}
		return append(slices.Clip(groups), npu.NewSet(devices...))
	}
	var stages []stage
	var running []npu.Set
	for _, container := range pod.Spec.InitContainers {
		groups := withContainer(running, container)
		if isSidecar(pod, container.Name) {
			running = groups
		} else if len(groups) > len(running) {
			stages = append(stages, stage{initContainer: container.Name, groups: groups})
		}
	}
	for _, container := range pod.Spec.Containers {
		running = withContainer(running, container)
	}
	return append(stages, stage{groups: running})
}

// containerStart is the last start of a pod's container that the hook has told of.
type containerStart struct {
	// container is empty for a pod that is about to begin again with its first container.
	container, containerID string
	refused                bool
}

// nextStage returns the stage of the next container that the kubelet will start. An init container that has
// started counts as done, until its status shows a failure: its own group stays for as long as it runs.
// last is nil if the hook has told of no start. The pod's status then decides, though it comes late.
func nextStage(pod *corev1.Pod, stages []stage, last *containerStart) int {
	final := len(stages) - 1
	if last != nil {
		isRegular := slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == last.container })
		i := slices.IndexFunc(stages[:final], func(s stage) bool { return s.initContainer == last.container })
		switch {
		case last.container == "":
			return 0
		case isRegular:
			return final
		case i >= 0 && (last.refused || hasFailed(initStatus(pod, last.container), last.containerID)):
			return i
		case i >= 0:
			return i + 1
		}
	}
	if podinfo.Has(pod, corev1.PodInitialized) {
		return final
	}
	for i, stage := range stages[:final] {
		state := initStatus(pod, stage.initContainer).State
		succeeded := state.Terminated != nil && state.Terminated.ExitCode == 0
		if state.Running == nil && !succeeded {
			return i
		}
	}
	return final
}

func initStatus(pod *corev1.Pod, container string) corev1.ContainerStatus {
	for _, status := range pod.Status.InitContainerStatuses {
		if status.Name == container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// hasFailed reports whether the run of a container that had this ID has ended in failure.
func hasFailed(status corev1.ContainerStatus, containerID string) bool {
	for _, end := range []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
		// The status has the runtime's name before the ID.
		if end != nil && end.ExitCode != 0 && strings.HasSuffix(end.ContainerID, "://"+containerID) {
			return true
		}
	}
	return false
}

// isSidecar reports whether one of the pod's init containers keeps running beside the later containers.
func isSidecar(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == name && ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
	})
}

// claimNames lists the ResourceClaims of a pod: named ones, those made from templates, and the one
// that the scheduler makes for extended resources.
func claimNames(pod *corev1.Pod) []string {
	var names []string
	for _, podClaim := range pod.Spec.ResourceClaims {
		if name := claimName(pod, podClaim.Name); name != "" {
			names = append(names, name)
		}
	}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		names = append(names, extended.ResourceClaimName)
	}
	return names
}

func claimName(pod *corev1.Pod, nameInPod string) string {
	for _, podClaim := range pod.Spec.ResourceClaims {
		if podClaim.Name == nameInPod {
			name, _, _ := resourceclaim.Name(pod, &podClaim)
			return ptr.Deref(name, "")
		}
	}
	return ""
}

// devicesOf returns the devices that a container holds through these claims.
func devicesOf(pod *corev1.Pod, container corev1.Container, claims map[string]ledger.Record) (gets []npu.Address) {
	add := func(claim, request string) {
		for _, allocated := range claims[claim].Devices {
			if !allocated.Admin && (request == "" || request == allocated.Request) {
				gets = append(gets, allocated.Address)
			}
		}
	}
	for _, reference := range container.Resources.Claims {
		add(claimName(pod, reference.Name), reference.Request)
	}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		for _, mapping := range extended.RequestMappings {
			if mapping.ContainerName == container.Name {
				add(extended.ResourceClaimName, mapping.RequestName)
			}
		}
	}
	return gets
}
