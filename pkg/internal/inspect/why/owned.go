package why

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/prose"
)

// ExplainKind answers for a pod, or for a Deployment, a StatefulSet or a Job. The answer for one of these is about the
// first of its pods that is in trouble, or about the pod that it could not create.
func ExplainKind(ctx context.Context, reader client.Reader, kind Kind, namespace, name string) (Answer, error) {
	if kind == Pod {
		return Explain(ctx, reader, namespace, name)
	}
	a := &podAnalysis{reader: reader}
	found, err := a.readOwner(ctx, kind, client.ObjectKey{Namespace: namespace, Name: name})
	if err != nil {
		return Answer{}, err
	}
	answer := a.explainOwner(ctx, found, namespace)
	if found.rollout != nil {
		found.rollout.explain(answer)
	}
	answer.Namespace, answer.Workload, answer.NotChecked = namespace, strings.ToLower(string(kind))+"/"+name, a.notChecked
	answer.sanitize()
	return *answer, ctx.Err()
}

func (a *podAnalysis) explainOwner(ctx context.Context, found owner, namespace string) *Answer {
	if found.stopped != nil {
		return found.stopped
	}
	// A pod without a node comes first, because one that has a node may start at any moment.
	if i := slices.IndexFunc(found.pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" }); i >= 0 {
		return a.explainPod(ctx, found.pods[i])
	}
	for _, pod := range found.pods {
		if a.pod = pod; a.explainFaultyChips(ctx) != nil {
			return a.explainPod(ctx, pod)
		}
	}
	switch {
	case strings.Contains(found.refusal, "exceeded quota"):
		return overQuota("The namespace's quota refuses its next pod.", found.refusal, namespace)
	case found.refusal != "":
		return &Answer{
			Reason: CreateRefused, Summary: "Its next pod could not be created.", Details: []string{found.refusal},
			Fix: "Remove that cause. Kubernetes keeps trying, with growing pauses.",
		}
	case len(found.pods) == 0:
		return &Answer{Reason: NotWaiting, Summary: "It has no pod that runs or waits, and no refusal of one is recorded."}
	}
	for _, pod := range found.pods {
		if a.pod = pod; !a.runs() {
			return a.explainPod(ctx, pod)
		}
	}
	return &Answer{Reason: NotWaiting, Summary: fmt.Sprintf("It does not wait: it has %s.", prose.Count(len(found.pods), "running pod"))}
}

// explainPod answers for a pod that exists.
func (a *podAnalysis) explainPod(ctx context.Context, pod *corev1.Pod) *Answer {
	a.pod = pod
	answer := a.explain(ctx)
	a.explainConversion(answer)
	answer.Pod, answer.Node, answer.SchedulerMessage = pod.Name, cmp.Or(answer.Node, pod.Spec.NodeName), a.schedulerMessage()
	return answer
}
