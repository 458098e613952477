package kube

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

// evictionExitCodes are the exit codes of a container that SIGKILL or SIGTERM has ended.
var evictionExitCodes = []int32{137, 143}

// IsJob reports whether a pod's owner is a Job.
func IsJob(owner *metav1.OwnerReference) bool {
	return owner.Kind == "Job" && owner.APIVersion == batchv1.SchemeGroupVersion.String()
}

// ReadJobs returns the Jobs that own the pods, by their UID.
func ReadJobs(ctx context.Context, clientset kubernetes.Interface, pods []*corev1.Pod) (map[types.UID]*batchv1.Job, error) {
	jobs := map[types.UID]*batchv1.Job{}
	for _, pod := range pods {
		owner := metav1.GetControllerOf(pod)
		if owner == nil || !IsJob(owner) || jobs[owner.UID] != nil {
			continue
		}
		// A pod's author can write any text as its owner's name. The client would refuse to ask for
		// a malformed name, and that error would hold up the other pods.
		if len(validation.IsDNS1123Subdomain(owner.Name)) > 0 {
			continue
		}
		job, err := clientset.BatchV1().Jobs(pod.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("read Job %s/%s: %w", pod.Namespace, owner.Name, err)
		}
		jobs[job.UID] = job
	}
	return jobs, nil
}

// JobRetries says whether a Job goes on after evictions. evicted counts the Job's pods that are evicted, including the
// given pod. The Job controller counts an evicted pod as failed.
func JobRetries(job *batchv1.Job, pod *corev1.Pod, evicted int32) bool {
	switch evictionAction(job.Spec.PodFailurePolicy) {
	case batchv1.PodFailurePolicyActionIgnore:
		return true
	case batchv1.PodFailurePolicyActionFailJob, batchv1.PodFailurePolicyActionFailIndex:
		return false
	}
	if limit := job.Spec.BackoffLimitPerIndex; limit != nil {
		failures, _ := strconv.Atoi(pod.Annotations[batchv1.JobIndexFailureCountAnnotation]) // Absent means none.
		if failures >= int(*limit) {
			return false
		}
	}
	failures := job.Status.Failed + evicted
	if uncounted := job.Status.UncountedTerminatedPods; uncounted != nil {
		failures += int32(len(uncounted.Failed))
	}
	// With this policy, a pod that was evicted a moment ago counts as failed only once it has ended.
	if ptr.Deref(job.Spec.PodReplacementPolicy, "") == batchv1.Failed {
		failures += ptr.Deref(job.Status.Terminating, 0)
	}
	return failures <= ptr.Deref(job.Spec.BackoffLimit, 0)
}

// evictionAction returns what a Job's failure policy does about an evicted pod. The first rule that matches decides.
// The exit code is not known beforehand, so a rule on exit codes counts only if the rule could fail the Job.
func evictionAction(policy *batchv1.PodFailurePolicy) batchv1.PodFailurePolicyAction {
	isDisruption := func(pattern batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
		return pattern.Type == corev1.DisruptionTarget && pattern.Status == corev1.ConditionTrue
	}
	for _, rule := range ptr.Deref(policy, batchv1.PodFailurePolicy{}).Rules {
		fatal := rule.Action == batchv1.PodFailurePolicyActionFailJob || rule.Action == batchv1.PodFailurePolicyActionFailIndex
		mayFailOnExitCode := fatal && matchesEviction(rule.OnExitCodes)
		if slices.ContainsFunc(rule.OnPodConditions, isDisruption) || mayFailOnExitCode {
			return rule.Action
		}
	}
	return batchv1.PodFailurePolicyActionCount
}

func matchesEviction(codes *batchv1.PodFailurePolicyOnExitCodesRequirement) bool {
	if codes == nil {
		return false
	}
	matchesListed := codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn
	return slices.ContainsFunc(evictionExitCodes, func(code int32) bool {
		listed := slices.Contains(codes.Values, code)
		return listed == matchesListed
	})
}
