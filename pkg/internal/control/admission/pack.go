package admission

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/packing"
	"rbln-npu-operator/pkg/internal/shape"
)

// maxClaimLookups bounds the reads for one pod. A pod whose NPUs are only in a later claim is not packed.
const maxClaimLookups = 8

// handleClaims is for pods that have claims of their own and no NPU limits. Those claims may be for another driver's devices.
func (c *converter) handleClaims(ctx context.Context, request admission.Request) admission.Response {
	return changePod(request, func(pod *corev1.Pod) ([]string, error) {
		claims := pod.Spec.ResourceClaims[:min(len(pod.Spec.ResourceClaims), maxClaimLookups)]
		isForNPUs := func(claim corev1.PodResourceClaim) bool { return c.asksForNPUs(ctx, pod.Namespace, claim) }
		if !slices.ContainsFunc(claims, isForNPUs) {
			return nil, nil
		}
		return nil, c.pack(ctx, pod)
	})
}

// pack gives an NPU pod the preferences that steer it toward few nodes, unless the pod or the policy says otherwise.
func (c *converter) pack(ctx context.Context, pod *corev1.Pod) error {
	policy, err := c.caches.policy(ctx)
	if err != nil {
		return err
	}
	packing.Remove(pod)
	wanted, err := packing.Wanted(pod)
	if err != nil {
		return refusal{err}
	}
	if wanted && policy.Scheduling.Packing.IsOn() {
		packing.Add(pod)
	}
	return nil
}

// asksForNPUs is false for a claim or a template that cannot be read, since packing is not worth refusing a pod.
// It asks the API server, because a template is often created a moment before its pod.
func (c *converter) asksForNPUs(ctx context.Context, namespace string, declared corev1.PodResourceClaim) bool {
	var claim resourcev1.ResourceClaim
	var template resourcev1.ResourceClaimTemplate
	if name := declared.ResourceClaimName; name != nil {
		_ = c.live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: *name}, &claim)
	} else if name := declared.ResourceClaimTemplateName; name != nil {
		_ = c.live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: *name}, &template)
	}
	driver, err := c.caches.driverName(ctx)
	if err != nil {
		return false
	}
	for _, request := range slices.Concat(claim.Spec.Devices.Requests, template.Spec.Spec.Devices.Requests) {
		for _, alternative := range shape.Alternatives(request) {
			class := &resourcev1.DeviceClass{}
			err := c.caches.workloads.Get(ctx, client.ObjectKey{Name: alternative.DeviceClassName}, class)
			if err == nil && kube.IsNPUClass(class, driver) {
				return true
			}
		}
	}
	return false
}
