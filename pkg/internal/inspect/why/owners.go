package why

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/podinfo"
)

// Kind is a kind of object that `why` answers for.
type Kind string

// These are the kinds.
const (
	Pod         Kind = "Pod"
	Deployment  Kind = "Deployment"
	StatefulSet Kind = "StatefulSet"
	Job         Kind = "Job"
)

// owner is what a Deployment, a StatefulSet or a Job tells about its pods.
type owner struct {
	// pods leaves out the pods that have ended or are being deleted.
	pods []*corev1.Pod
	// stopped is the answer for an owner that is not trying to run pods, such as a finished Job.
	stopped *Answer
	// refusal is the API server's recorded reason for not creating a pod that is still missing.
	refusal string
	// rollout is set for a Deployment that ends no old pod until a new one is available.
	rollout *rollout
}

func (a *podAnalysis) readOwner(ctx context.Context, kind Kind, key client.ObjectKey) (owner, error) {
	switch kind {
	case Deployment:
		return a.readDeployment(ctx, key)
	case StatefulSet:
		return a.readStatefulSet(ctx, key)
	case Job:
		return a.readJob(ctx, key)
	}
	return owner{}, fmt.Errorf("cannot explain a %s", kind)
}

func (a *podAnalysis) readDeployment(ctx context.Context, key client.ObjectKey) (owner, error) {
	deployment := &appsv1.Deployment{}
	if err := a.getOwner(ctx, Deployment, key, deployment); err != nil {
		return owner{}, err
	}
	var sets appsv1.ReplicaSetList
	if err := a.listSelected(ctx, "ReplicaSets", deployment, deployment.Spec.Selector, &sets); err != nil {
		return owner{}, err
	}
	var all []metav1.Object
	var newest *appsv1.ReplicaSet
	for i := range sets.Items {
		if set := &sets.Items[i]; metav1.IsControlledBy(set, deployment) {
			all = append(all, set)
			if newest == nil || revisionOf(set) > revisionOf(newest) {
				newest = set
			}
		}
	}
	pods, err := a.readPodsOf(ctx, deployment, deployment.Spec.Selector, all...)
	if err != nil || newest == nil {
		return owner{}, err
	}
	var current, old []*corev1.Pod
	for _, pod := range pods {
		if metav1.IsControlledBy(pod, newest) {
			current = append(current, pod)
		} else {
			old = append(old, pod)
		}
	}
	// The newest pods come first, since the Deployment is trying to get rid of the others.
	found := owner{pods: slices.Concat(current, old), rollout: rolloutOf(deployment, old)}
	for _, condition := range newest.Status.Conditions {
		if condition.Type == appsv1.ReplicaSetReplicaFailure && condition.Reason == "FailedCreate" {
			found.refusal = condition.Message
		}
	}
	return found, nil
}

func (a *podAnalysis) readStatefulSet(ctx context.Context, key client.ObjectKey) (owner, error) {
	set := &appsv1.StatefulSet{}
	if err := a.getOwner(ctx, StatefulSet, key, set); err != nil {
		return owner{}, err
	}
	pods, err := a.readPodsOf(ctx, set, set.Spec.Selector, set)
	if err != nil {
		return owner{}, err
	}
	return owner{pods: pods, refusal: a.lastRefusal(ctx, set, pods, ptr.Deref(set.Spec.Replicas, 1))}, nil
}

func (a *podAnalysis) readJob(ctx context.Context, key client.ObjectKey) (owner, error) {
	job := &batchv1.Job{}
	if err := a.getOwner(ctx, Job, key, job); err != nil {
		return owner{}, err
	}
	for _, condition := range job.Status.Conditions {
		isFinal := condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed
		if isFinal && condition.Status == corev1.ConditionTrue {
			answer := &Answer{Reason: NotWaiting, Summary: fmt.Sprintf("It does not wait: it has ended as %s.", condition.Type)}
			if condition.Message != "" {
				answer.Details = []string{condition.Message}
			}
			return owner{stopped: answer}, nil
		}
	}
	if ptr.Deref(job.Spec.Suspend, false) {
		answer := a.explainSuspended(ctx, key.Namespace, key.Name)
		if answer == nil {
			answer = &Answer{
				Reason: Gated, Summary: "It is suspended, so it has no pods.",
				Fix: "Set spec.suspend to false, or ask the job queue that manages it why it has not been admitted.",
			}
		}
		return owner{stopped: answer}, nil
	}
	pods, err := a.readPodsOf(ctx, job, job.Spec.Selector, job)
	if err != nil {
		return owner{}, err
	}
	wanted := ptr.Deref(job.Spec.Parallelism, 1)
	if job.Spec.Completions != nil {
		wanted = min(wanted, *job.Spec.Completions-job.Status.Succeeded)
	} else if job.Status.Succeeded > 0 {
		wanted = 0 // Such a Job starts no pod after its first success.
	}
	return owner{pods: pods, refusal: a.lastRefusal(ctx, job, pods, wanted)}, nil
}

func (a *podAnalysis) getOwner(ctx context.Context, kind Kind, key client.ObjectKey, object client.Object) error {
	switch err := a.reader.Get(ctx, key, object); {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("there is no %s %q in namespace %q: check the name, or choose a namespace with -n", kind, key.Name, key.Namespace)
	case err != nil:
		return errors.New(sanitizeText(fmt.Sprintf("read %s %s: %v", kind, key, err)))
	}
	return nil
}

func (a *podAnalysis) listSelected(
	ctx context.Context, what string, of client.Object, selector *metav1.LabelSelector, into client.ObjectList,
) error {
	matching, err := metav1.LabelSelectorAsSelector(selector)
	if err == nil {
		err = a.reader.List(ctx, into, client.InNamespace(of.GetNamespace()), client.MatchingLabelsSelector{Selector: matching})
	}
	if err != nil {
		return errors.New(sanitizeText(fmt.Sprintf("list the %s of %s: %v", what, client.ObjectKeyFromObject(of), err)))
	}
	return nil
}

// readPodsOf returns the live pods that one of the controllers owns, in the API server's order, which is by name.
func (a *podAnalysis) readPodsOf(
	ctx context.Context, of client.Object, selector *metav1.LabelSelector, controllers ...metav1.Object,
) ([]*corev1.Pod, error) {
	var selected corev1.PodList
	if err := a.listSelected(ctx, "pods", of, selector, &selected); err != nil {
		return nil, err
	}
	var pods []*corev1.Pod
	for i := range selected.Items {
		pod := &selected.Items[i]
		owned := slices.ContainsFunc(controllers, func(controller metav1.Object) bool { return metav1.IsControlledBy(pod, controller) })
		if owned && pod.DeletionTimestamp == nil && !podinfo.Finished(pod) {
			pods = append(pods, pod)
		}
	}
	return pods, nil
}

// lastRefusal returns the message of the latest FailedCreate event, since Jobs and StatefulSets record a refusal nowhere
// else. An event outlasts its cause, so it counts only while a pod is missing and none has been created since.
func (a *podAnalysis) lastRefusal(ctx context.Context, of client.Object, pods []*corev1.Pod, wanted int32) string {
	if len(pods) >= int(wanted) {
		return ""
	}
	events := a.events(ctx, of.GetNamespace(), client.MatchingFields{"involvedObject.uid": string(of.GetUID()), "reason": "FailedCreate"})
	if len(events) == 0 {
		return ""
	}
	last := events[len(events)-1]
	if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.CreationTimestamp.After(lastSeen(last)) }) {
		return ""
	}
	return last.Message
}
