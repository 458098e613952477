package why

import (
	"fmt"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/prose"
)

// rollout is a Deployment's update in which old pods keep their NPUs until a new pod is available.
type rollout struct {
	deployment *appsv1.Deployment
	// holders counts the old pods that have NPUs.
	holders int
}

func revisionOf(set *appsv1.ReplicaSet) int {
	revision, _ := strconv.Atoi(set.Annotations["deployment.kubernetes.io/revision"]) // A set without one counts as the oldest.
	return revision
}

// rolloutOf returns nil unless the Deployment's strategy keeps it from ending any of its old pods that have NPUs.
func rolloutOf(deployment *appsv1.Deployment, old []*corev1.Pod) *rollout {
	update, replicas := deployment.Spec.Strategy.RollingUpdate, int(ptr.Deref(deployment.Spec.Replicas, 1))
	if update == nil || deployment.Spec.Paused {
		return nil
	}
	// As in Kubernetes, a surge is rounded up and the unavailable pods down. The default of 25% thus allows no
	// unavailable pod among three or fewer. The API server has validated both values.
	surge, _ := intstr.GetScaledValueFromIntOrPercent(update.MaxSurge, replicas, true)
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(update.MaxUnavailable, replicas, false)
	holders := slices.DeleteFunc(slices.Clone(old), func(pod *corev1.Pod) bool { return !podinfo.Ready(pod) || !mayHoldNPUs(pod) })
	if surge == 0 || unavailable > 0 || len(holders) == 0 {
		return nil
	}
	return &rollout{deployment: deployment, holders: len(holders)}
}

// explain rewords an answer that says that the new pod lacks room, which the old pods will never give up.
func (r *rollout) explain(answer *Answer) {
	if !answer.lacksRoom {
		return
	}
	cause := answer.Summary
	if answer.Pod != "" {
		cause = fmt.Sprintf("Pod %s: %s", answer.Pod, cause)
	}
	answer.Reason, answer.Details = RolloutStuck, append([]string{cause}, answer.Details...)
	answer.Summary = fmt.Sprintf("Its rollout hangs: there is no room for a new pod beside %s, and no old pod ends until a new one is ready.",
		prose.Count(r.holders, "old pod"))
	answer.Fix = fmt.Sprintf("Make room for one more pod, or let an old pod end first, which leaves one replica fewer meanwhile: "+
		"`kubectl patch deployment %s -n %s -p '%s'`.", r.deployment.Name, r.deployment.Namespace,
		`{"spec":{"strategy":{"rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}}}`)
}
