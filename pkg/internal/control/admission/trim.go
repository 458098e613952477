package admission

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/preempt"
	"rbln-npu-operator/pkg/internal/quota"
)

// concernsNPUs picks the objects that the cache keeps. It goes only by fields that never change.
func concernsNPUs(object runtime.Object) bool {
	switch object := object.(type) {
	case *corev1.Pod:
		return len(object.Spec.ResourceClaims) > 0 || podinfo.HasLimit(object, quota.MayBeNPU)
	case *resourcev1.ResourceClaimTemplate:
		_, ours := limits.TemplateNamed(object.Name)
		return ours
	}
	return true
}

// trim drops the fields that neither admission nor preemption reads. It works in place, and may be repeated.
func trim(object any) (any, error) {
	if object, hasMetadata := object.(metav1.Object); hasMetadata {
		object.SetManagedFields(nil)
	}
	switch object := object.(type) {
	case *corev1.Pod:
		trimPod(object)
	case *resourcev1.ResourceClaim:
		trimClaim(object)
	case *resourcev1.ResourceClaimTemplate:
		object.Spec = resourcev1.ResourceClaimTemplateSpec{}
	}
	return object, nil
}

func trimPod(pod *corev1.Pod) {
	keys := preempt.ProtectingKeys(pod)
	pod.Labels = kube.InternMap(only(pod.Labels, keys...))
	keys = append(keys, limits.Annotation, limits.PlacementAnnotation, batchv1.JobIndexFailureCountAnnotation)
	pod.Annotations = only(pod.Annotations, keys...)
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution = nil
	}
	spec, status := &pod.Spec, &pod.Status
	*spec = corev1.PodSpec{
		InitContainers: onlyResources(spec.InitContainers), Containers: onlyResources(spec.Containers),
		ResourceClaims: spec.ResourceClaims,
		NodeName:       spec.NodeName, NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations,
		Priority: spec.Priority, PriorityClassName: spec.PriorityClassName, SchedulerName: spec.SchedulerName,
		PreemptionPolicy: spec.PreemptionPolicy, SchedulingGroup: spec.SchedulingGroup, ActiveDeadlineSeconds: spec.ActiveDeadlineSeconds,
	}
	scheduled := slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type != corev1.PodScheduled && c.Type != preempt.Condition
	})
	*status = corev1.PodStatus{
		Phase: status.Phase, QOSClass: status.QOSClass, NominatedNodeName: status.NominatedNodeName,
		ResourceClaimStatuses: status.ResourceClaimStatuses, ExtendedResourceClaimStatus: status.ExtendedResourceClaimStatus,
		Conditions: slices.Clone(scheduled),
	}
}

func onlyResources(containers []corev1.Container) []corev1.Container {
	for i, c := range containers {
		containers[i] = corev1.Container{
			Name: c.Name, RestartPolicy: c.RestartPolicy,
			Resources: corev1.ResourceRequirements{Limits: c.Resources.Limits, Claims: c.Resources.Claims},
		}
	}
	return containers
}

func trimClaim(claim *resourcev1.ResourceClaim) {
	claim.Labels, claim.Annotations = nil, only(claim.Annotations, resourcev1.PodResourceClaimAnnotation)
	claim.Spec.Devices = resourcev1.DeviceClaim{Requests: claim.Spec.Devices.Requests}
	for _, request := range claim.Spec.Devices.Requests {
		if request.Exactly != nil {
			request.Exactly.Selectors = nil
		}
		for i := range request.FirstAvailable {
			request.FirstAvailable[i].Selectors = nil
		}
	}
	claim.Status = resourcev1.ResourceClaimStatus{Allocation: claim.Status.Allocation, ReservedFor: claim.Status.ReservedFor}
}

func only(all map[string]string, keys ...string) map[string]string {
	kept := map[string]string{}
	for _, key := range keys {
		if value, found := all[key]; found {
			kept[key] = value
		}
	}
	return kept
}
