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
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/podinfo"
)

// podAnalysis is the work on one pod.
type podAnalysis struct {
	reader     client.Reader
	pod        *corev1.Pod
	driver     string
	notChecked []string
}

// Explain answers for one pod. It fails only if the pod cannot be read or the context ends.
// The reader must know the built-in kinds and this project's.
func Explain(ctx context.Context, reader client.Reader, namespace, name string) (Answer, error) {
	q := &podAnalysis{reader: reader, pod: &corev1.Pod{}}
	var answer *Answer
	switch err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, q.pod); {
	case apierrors.IsNotFound(err):
		answer = q.neverCreated(ctx, namespace, name)
		if answer == nil {
			return Answer{}, fmt.Errorf("there is no pod %q in namespace %q: check the name, or choose a namespace with -n", name, namespace)
		}
	case err != nil:
		return Answer{}, errors.New(plain(fmt.Sprintf("read pod %s/%s: %v", namespace, name, err)))
	default:
		answer = q.explain(ctx)
		q.explainConversion(answer)
		answer.Node, answer.SchedulerMessage = cmp.Or(answer.Node, q.pod.Spec.NodeName), q.schedulerMessage()
	}
	answer.Namespace, answer.Pod, answer.NotChecked = namespace, name, q.notChecked
	answer.tidy()
	return *answer, ctx.Err()
}

func (q *podAnalysis) explain(ctx context.Context) *Answer {
	if answer := q.settled(); answer != nil {
		return answer
	}
	wanted, answer := q.demand(ctx)
	switch {
	case answer != nil:
		return answer
	case wanted.none():
		answer = &Answer{
			Reason: NoNPURequested, Summary: "It asks for no NPU, so it does not wait for one.",
			Fix: "See `" + q.describe() + "`. To get NPUs, give it a claim or `limits: rebellions.ai/npu`.",
		}
		if message := q.schedulerMessage(); message != "" {
			answer.Details = []string{"The scheduler says: " + message}
		}
		return answer
	case q.pod.Spec.NodeName != "":
		return q.bound(ctx, wanted)
	case len(q.pod.Spec.SchedulingGates) > 0:
		return &Answer{
			Reason: Gated, Summary: fmt.Sprintf("The scheduling gate %s holds it back.", q.pod.Spec.SchedulingGates[0].Name),
			Fix: "Ask the controller that set the gate, such as a job queue, why it has not admitted the pod.",
		}
	case q.pod.Status.NominatedNodeName != "":
		return &Answer{
			Reason: Preempting, Node: q.pod.Status.NominatedNodeName,
			Summary: fmt.Sprintf("The scheduler has chosen node %s, and waits for any pods that it preempted there to stop.", q.pod.Status.NominatedNodeName),
			Fix:     "Wait for their grace periods to end.",
		}
	}
	return q.place(ctx, wanted)
}

// settled answers for a pod that is past waiting.
func (q *podAnalysis) settled() *Answer {
	status := q.pod.Status
	refused := q.refusedStart()
	switch {
	case q.pod.DeletionTimestamp != nil:
		return &Answer{Reason: NotWaiting, Summary: "It does not wait: it is being deleted."}
	case refused != nil:
		return refused
	case status.Phase == corev1.PodFailed && (status.Reason == "UnexpectedAdmissionError" || strings.HasPrefix(status.Reason, "OutOf")):
		return &Answer{
			Reason: Rejected, Summary: fmt.Sprintf("The kubelet of node %s refused it, and will not try again.", q.pod.Spec.NodeName),
			Details: []string{status.Message}, Fix: "Create the pod anew. A Job or a Deployment does that by itself.",
		}
	case podinfo.Finished(q.pod):
		return &Answer{Reason: NotWaiting, Summary: fmt.Sprintf("It does not wait: it has ended as %s.", status.Phase)}
	case status.Phase == corev1.PodRunning && len(q.waitingContainers()) == 0 && q.condition(corev1.PodReadyToStartContainers).Status != corev1.ConditionFalse:
		return &Answer{Reason: NotWaiting, Summary: fmt.Sprintf("It does not wait: it runs on node %s.", q.pod.Spec.NodeName)}
	}
	return nil
}

// bound answers for a pod that has a node and has not started.
func (q *podAnalysis) bound(ctx context.Context, wanted *demand) *Answer {
	node := q.pod.Spec.NodeName
	if wanted.unallocated {
		return &Answer{
			Reason: PrepareFailed, Summary: fmt.Sprintf("It is on node %s, but its claim is not allocated: only the scheduler does that.", node),
			Fix: "Create the pod anew without spec.nodeName. A nodeSelector on kubernetes.io/hostname picks a node.",
		}
	}
	var failure string
	var details []string
	for _, container := range q.waitingContainers() {
		waiting := container.State.Waiting
		details = append(details, strings.TrimSuffix(fmt.Sprintf("Container %s: %s: %s", container.Name, waiting.Reason, waiting.Message), ": "))
		if strings.Contains(waiting.Message, "PreStartContainer") || strings.Contains(waiting.Message, "CDI device") {
			failure = waiting.Message
		}
	}
	// The kubelet prepares claims before it makes the sandbox, so with a sandbox the event is history.
	if failure == "" && q.condition(corev1.PodReadyToStartContainers).Status != corev1.ConditionTrue {
		failure = q.lastEvent(ctx, "FailedPrepareDynamicResources")
	}
	if failure == "" {
		return &Answer{
			Reason: Starting, Summary: fmt.Sprintf("It has a place on node %s, and no failure of its NPUs is reported.", node),
			Details: details, Fix: "If it does not start, see `" + q.describe() + "`.",
		}
	}
	details = []string{failure}
	if strings.Contains(failure, "CDI device") {
		details = append(details, q.whyNoCDIDevice(ctx))
	}
	return &Answer{
		Reason: PrepareFailed, Summary: fmt.Sprintf("Node %s could not prepare its NPUs.", node), Details: details,
		Fix: "Remove that cause; `kubectl rbln doctor` checks the node. The kubelet keeps trying, and a new pod may get other NPUs.",
	}
}

// neverCreated answers for a workload's name, where quota refuses the pods themselves, as it does
// those with limits.
func (q *podAnalysis) neverCreated(ctx context.Context, namespace, name string) *Answer {
	events := q.events(ctx, namespace, client.MatchingFields{"reason": "FailedCreate"})
	for _, event := range slices.Backward(events) {
		owner := event.InvolvedObject
		// A Deployment's ReplicaSet has its name and a hash.
		named := owner.Name == name || owner.Kind == "ReplicaSet" && owner.Name[:max(0, strings.LastIndex(owner.Name, "-"))] == name
		if named && strings.Contains(event.Message, "exceeded quota") {
			return overQuota(fmt.Sprintf("There is no such pod, and the namespace's quota refused one of %s %s.", owner.Kind, owner.Name), event.Message, namespace)
		}
	}
	return nil
}

func overQuota(summary, message, namespace string) *Answer {
	return &Answer{
		Reason: QuotaExceeded, Summary: summary, Details: []string{message},
		Fix: "End other NPU pods of the namespace (those that wait count too), or have the quota raised: `kubectl describe quota -n " + namespace + "`.",
	}
}

// events returns events, the oldest first.
func (q *podAnalysis) events(ctx context.Context, namespace string, fields client.MatchingFields) []corev1.Event {
	events, _ := list(ctx, q, "Events", func(l *corev1.EventList) []corev1.Event { return l.Items }, client.InNamespace(namespace), fields)
	last := func(e corev1.Event) time.Time {
		if e.Series != nil {
			return e.Series.LastObservedTime.Time
		}
		return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time)
	}
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return last(a).Compare(last(b)) })
	return events
}

// lastEvent returns the message of the pod's latest event with a reason. The UID leaves out the
// events of an earlier pod of the same name.
func (q *podAnalysis) lastEvent(ctx context.Context, reason string) string {
	events := q.events(ctx, q.pod.Namespace, client.MatchingFields{"involvedObject.uid": string(q.pod.UID), "reason": reason})
	if len(events) == 0 {
		return ""
	}
	return events[len(events)-1].Message
}

func (q *podAnalysis) waitingContainers() []corev1.ContainerStatus {
	return slices.DeleteFunc(slices.Concat(q.pod.Status.InitContainerStatuses, q.pod.Status.ContainerStatuses),
		func(s corev1.ContainerStatus) bool { return s.State.Waiting == nil })
}

func (q *podAnalysis) condition(kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range q.pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

func (q *podAnalysis) schedulerMessage() string { return q.condition(corev1.PodScheduled).Message }

func (q *podAnalysis) describe() string {
	return fmt.Sprintf("kubectl describe pod %s -n %s", q.pod.Name, q.pod.Namespace)
}

// fromScheduler is the answer where no cause was found among the NPUs.
func (q *podAnalysis) fromScheduler() *Answer {
	message := q.schedulerMessage()
	if message == "" {
		return &Answer{
			Reason: Scheduler, Summary: "The scheduler has not reported on it yet.",
			Fix: fmt.Sprintf("Ask again in a moment. If this lasts, check that the scheduler %q runs.", q.pod.Spec.SchedulerName),
		}
	}
	answer := &Answer{Reason: Scheduler, Summary: "The scheduler says: " + message, Fix: "Act on that message; `" + q.describe() + "` has the history."}
	if len(q.notChecked) > 0 {
		answer.Fix = "Act on that message, or have someone who can read what is listed below run this command."
	}
	return answer
}
