package why

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// refusedStart answers for a pod with a container whose last start the operator's runtime hook refused. It returns nil
// for any other pod.
func (a *podAnalysis) refusedStart() *Answer {
	for _, container := range slices.Concat(a.pod.Status.InitContainerStatuses, a.pod.Status.ContainerStatuses) {
		_, reason, refused := strings.Cut(lastFailure(container), rbln.HookRefusal)
		if !refused {
			continue
		}
		reason, _, _ = strings.Cut(reason, "\n") // The runtime adds its own text after the first line.
		answer := &Answer{
			Reason:  PrepareFailed,
			Summary: fmt.Sprintf("Node %s refused to start container %s.", a.pod.Spec.NodeName, container.Name),
			Details: []string{reason},
			Fix:     "Remove that cause. The kubelet keeps trying, and a new pod with a claim of its own may get other NPUs.",
		}
		if podinfo.Finished(a.pod) || a.pod.Spec.RestartPolicy == corev1.RestartPolicyNever {
			answer.Fix = "Remove that cause, and create the pod anew."
		}
		return answer
	}
	return nil
}

// lastFailure returns the runtime's message about a container that is not running.
func lastFailure(container corev1.ContainerStatus) string {
	state, before := container.State, container.LastTerminationState.Terminated
	switch {
	case state.Terminated != nil:
		return state.Terminated.Message
	case state.Waiting == nil:
		return ""
	case state.Waiting.Reason == "CrashLoopBackOff" && before != nil:
		return before.Message
	}
	return state.Waiting.Message
}

// whyNoCDIDevice explains why the agent has removed the pod's CDI device. The runtime's message does not give the
// cause.
func (a *podAnalysis) whyNoCDIDevice(ctx context.Context) string {
	return cmp.Or(a.lastEvent(ctx, "NPUUnhealthy"), a.lastEvent(ctx, "NPUUnavailable"),
		"Its NPUs are being put into other RSD groups, which waits until the containers in the present ones have ended.")
}
