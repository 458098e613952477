// Package why explains why a pod waits for NPUs. It only reads, and works with whatever the user
// may read.
package why

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/podinfo"
)

// podAnalysis holds the state of Explain for one pod.
type podAnalysis struct {
	reader     client.Reader
	pod        *corev1.Pod
	driver     string
	notChecked []string
	// reports has the RBLNNodes that readRBLNNode has read.
	reports map[string]*v1alpha1.RBLNNode
}

// Explain answers for one pod. It fails only if the pod cannot be read or the context ends.
// The reader must know the built-in kinds and this project's.
func Explain(ctx context.Context, reader client.Reader, namespace, name string) (Answer, error) {
	a := &podAnalysis{reader: reader, pod: &corev1.Pod{}}
	var answer *Answer
	switch err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, a.pod); {
	case apierrors.IsNotFound(err):
		answer = a.explainSuspended(ctx, namespace, name)
		if answer == nil {
			answer = a.explainNeverCreated(ctx, namespace, name)
		}
		if answer == nil {
			return Answer{}, fmt.Errorf("there is no pod %q in namespace %q: "+
				"check the name, give its kind as in deploy/NAME, or choose a namespace with -n", name, namespace)
		}
	case err != nil:
		return Answer{}, errors.New(sanitizeText(fmt.Sprintf("read pod %s/%s: %v", namespace, name, err)))
	default:
		answer = a.explainPod(ctx, a.pod)
	}
	answer.Namespace, answer.Pod, answer.NotChecked = namespace, name, a.notChecked
	answer.sanitize()
	return *answer, ctx.Err()
}

func (a *podAnalysis) explain(ctx context.Context) *Answer {
	cannotStart := a.refusedStart() != nil || slices.ContainsFunc(a.waitingContainers(), isUnprepared)
	if answer := a.explainFaultyChips(ctx); answer != nil && !cannotStart {
		return answer
	}
	if answer := a.explainNotWaiting(); answer != nil {
		return answer
	}
	wanted, answer := a.readDemand(ctx)
	switch {
	case answer != nil:
		return answer
	case wanted.none():
		answer = &Answer{
			Reason: NoNPURequested, Summary: "It asks for no NPU, so it does not wait for one.",
			Fix: "See `" + a.describeCommand() + "`. To get NPUs, give it a claim or `limits: rebellions.ai/npu`.",
		}
		if message := a.schedulerMessage(); message != "" {
			answer.Details = []string{"The scheduler says: " + message}
		}
		return answer
	case a.pod.Spec.NodeName != "":
		return a.explainBound(ctx, wanted)
	case slices.ContainsFunc(a.pod.Spec.SchedulingGates, isKueuesGate):
		return a.explainKueuesGate(ctx)
	case len(a.pod.Spec.SchedulingGates) > 0:
		return &Answer{
			Reason: Gated, Summary: fmt.Sprintf("The scheduling gate %s holds it back.", a.pod.Spec.SchedulingGates[0].Name),
			Fix: "Ask the controller that set the gate, such as a job queue, why it has not admitted the pod.",
		}
	case a.pod.Status.NominatedNodeName != "":
		return &Answer{
			Reason: Preempting, Node: a.pod.Status.NominatedNodeName,
			Summary: fmt.Sprintf("The scheduler has chosen node %s, and waits for any pods that it preempted there to stop.",
				a.pod.Status.NominatedNodeName),
			Fix: "Wait for their grace periods to end.",
		}
	}
	if answer := a.explainReservation(); answer != nil {
		return answer
	}
	answer = a.explainUnscheduled(ctx, wanted)
	a.explainNoPreemption(answer)
	return answer
}

// explainNotWaiting answers for a pod that is being deleted, was refused, has ended or runs. It returns nil for any
// other pod.
func (a *podAnalysis) explainNotWaiting() *Answer {
	status := a.pod.Status
	refused := cmp.Or(a.refusedStart(), a.volumeClash())
	kubeletRejected := status.Reason == "UnexpectedAdmissionError" || strings.HasPrefix(status.Reason, "OutOf")
	switch {
	case a.pod.DeletionTimestamp != nil:
		return &Answer{Reason: NotWaiting, Summary: "It does not wait: it is being deleted."}
	case refused != nil:
		return refused
	case status.Phase == corev1.PodFailed && kubeletRejected:
		return &Answer{
			Reason:  Rejected,
			Summary: fmt.Sprintf("The kubelet of node %s refused it, and will not try again.", a.pod.Spec.NodeName),
			Details: []string{status.Message}, Fix: "Create the pod anew. A Job or a Deployment does that by itself.",
		}
	case podinfo.Finished(a.pod):
		return &Answer{Reason: NotWaiting, Summary: fmt.Sprintf("It does not wait: it has ended as %s.", status.Phase)}
	case a.runs():
		return &Answer{Reason: NotWaiting, Summary: fmt.Sprintf("It does not wait: it runs on node %s.", a.pod.Spec.NodeName)}
	}
	return nil
}

// runs reports whether the pod has started, and none of its containers waits to start again.
func (a *podAnalysis) runs() bool {
	sandboxMissing := a.condition(corev1.PodReadyToStartContainers).Status == corev1.ConditionFalse
	return a.pod.Status.Phase == corev1.PodRunning && len(a.waitingContainers()) == 0 && !sandboxMissing
}

// explainBound answers for a pod that has a node and has not started.
func (a *podAnalysis) explainBound(ctx context.Context, wanted *demand) *Answer {
	node := a.pod.Spec.NodeName
	if wanted.unallocated {
		return &Answer{
			Reason:  PrepareFailed,
			Summary: fmt.Sprintf("It is on node %s, but its claim is not allocated: only the scheduler does that.", node),
			Fix:     "Create the pod anew without spec.nodeName. A nodeSelector on kubernetes.io/hostname picks a node.",
		}
	}
	var failure string
	var details []string
	for _, container := range a.waitingContainers() {
		waiting := container.State.Waiting
		detail := fmt.Sprintf("Container %s: %s: %s", container.Name, waiting.Reason, waiting.Message)
		details = append(details, strings.TrimSuffix(detail, ": "))
		if isUnprepared(container) {
			failure = waiting.Message
		}
	}
	// The kubelet prepares claims before it makes the sandbox. Once the pod has a sandbox, a failure to prepare is over
	// and its event can be ignored.
	if failure == "" && a.condition(corev1.PodReadyToStartContainers).Status != corev1.ConditionTrue {
		failure = a.lastEvent(ctx, "FailedPrepareDynamicResources")
	}
	if failure == "" {
		return &Answer{
			Reason: Starting, Summary: fmt.Sprintf("It has a place on node %s, and no failure of its NPUs is reported.", node),
			Details: details, Fix: "If it does not start, see `" + a.describeCommand() + "`.",
		}
	}
	details = []string{failure}
	if strings.Contains(failure, "CDI device") {
		details = append(details, a.whyNoCDIDevice(ctx))
	}
	return &Answer{
		Reason: PrepareFailed, Summary: fmt.Sprintf("Node %s could not prepare its NPUs.", node), Details: details,
		Fix: "Remove that cause; `kubectl rbln doctor` checks the node. The kubelet keeps trying, " +
			"and a new pod may get other NPUs.",
	}
}

// isUnprepared reports whether a waiting container waits because the node could not prepare its NPUs.
func isUnprepared(container corev1.ContainerStatus) bool {
	message := container.State.Waiting.Message
	return strings.Contains(message, "PreStartContainer") || strings.Contains(message, "CDI device")
}

// explainNeverCreated answers for the name of a workload whose pods a quota has refused. A quota refuses a pod with
// limits when the pod is created, so there is no pod to look at. The result is nil if no such event is found.
func (a *podAnalysis) explainNeverCreated(ctx context.Context, namespace, name string) *Answer {
	events := a.events(ctx, namespace, client.MatchingFields{"reason": "FailedCreate"})
	for _, event := range slices.Backward(events) {
		owner := event.InvolvedObject
		// The name of a Deployment's ReplicaSet is the Deployment's name followed by a hash.
		withoutHash := owner.Name[:max(0, strings.LastIndex(owner.Name, "-"))]
		ofDeployment := owner.Kind == "ReplicaSet" && withoutHash == name
		named := owner.Name == name || ofDeployment
		if named && strings.Contains(event.Message, "exceeded quota") {
			summary := fmt.Sprintf("There is no such pod, and the namespace's quota refused one of %s %s.",
				owner.Kind, owner.Name)
			return overQuota(summary, event.Message, namespace)
		}
	}
	return nil
}

func overQuota(summary, message, namespace string) *Answer {
	return &Answer{
		Reason: QuotaExceeded, Summary: summary, Details: []string{message}, lacksRoom: true,
		Fix: "End other NPU pods of the namespace (those that wait count too), or have the quota raised: " +
			"`kubectl describe quota -n " + namespace + "`.",
	}
}

func (a *podAnalysis) waitingContainers() []corev1.ContainerStatus {
	return slices.DeleteFunc(slices.Concat(a.pod.Status.InitContainerStatuses, a.pod.Status.ContainerStatuses),
		func(s corev1.ContainerStatus) bool { return s.State.Waiting == nil })
}

func (a *podAnalysis) condition(kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range a.pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

func (a *podAnalysis) schedulerMessage() string { return a.condition(corev1.PodScheduled).Message }

func (a *podAnalysis) describeCommand() string {
	return fmt.Sprintf("kubectl describe pod %s -n %s", a.pod.Name, a.pod.Namespace)
}

// fromScheduler passes on the scheduler's own message. It is the answer when no cause was found among the NPUs.
func (a *podAnalysis) fromScheduler() *Answer {
	message := a.schedulerMessage()
	if message == "" {
		return &Answer{
			Reason: Scheduler, Summary: "The scheduler has not reported on it yet.",
			Fix: fmt.Sprintf("Ask again in a moment. If this lasts, check that the scheduler %q runs.", a.pod.Spec.SchedulerName),
		}
	}
	answer := &Answer{
		Reason: Scheduler, Summary: "The scheduler says: " + message,
		Fix: "Act on that message; `" + a.describeCommand() + "` has the history.",
	}
	if len(a.notChecked) > 0 {
		answer.Fix = "Act on that message, or have someone who can read what is listed below run this command."
	}
	return answer
}
