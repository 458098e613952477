package admission

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/shape"
)

// podRequest is what a pod asks for in its limits, and how the cluster would treat those limits.
type podRequest struct {
	// pod is the pod as its author wrote it, before any conversion.
	pod       *corev1.Pod
	totals    map[corev1.ResourceName]int64
	placement limits.Placement
	// native says that Kubernetes itself serves these limits through DRA, on the first free chips, as it does from 1.36.
	native bool
	ranges rangeRules
	// warnings tell the pod's author where a conversion differs from what the pod asks for.
	warnings []string
}

func (c *caches) readPodRequest(ctx context.Context, pod *corev1.Pod) (podRequest, error) {
	placement, err := limits.PlacementOf(pod)
	if err != nil {
		return podRequest{}, refusal{err}
	}
	request := podRequest{pod: pod, totals: limits.Totals(pod), placement: placement, native: pod.Spec.NodeName == ""}

	var ranges corev1.LimitRangeList
	if err := c.workloads.List(ctx, &ranges, client.InNamespace(pod.Namespace)); err != nil {
		return podRequest{}, fmt.Errorf("list LimitRanges: %w", err)
	}
	request.ranges = applyRanges(ranges.Items, pod, request.totals)

	var classes resourcev1.DeviceClassList
	if err := c.workloads.List(ctx, &classes); err != nil {
		return podRequest{}, fmt.Errorf("list DeviceClasses: %w", err)
	}
	// The API server drops extendedResourceName while its gate is off.
	for resource := range request.totals {
		request.native = request.native && slices.ContainsFunc(classes.Items, func(class resourcev1.DeviceClass) bool {
			return ptr.Deref(class.Spec.ExtendedResourceName, "") == string(resource)
		})
	}
	if placement == limits.Anywhere && !request.native {
		request.avoidSchedulerStall()
	}
	return request, nil
}

// avoidSchedulerStall aligns a large pod that takes any free chips, or warns that its chips come in blocks. On a node
// where the pod's last claim does not fit, the scheduler would otherwise try every set of chips for the earlier claims.
func (r *podRequest) avoidSchedulerStall() {
	switch {
	case len(r.totals) > 1 || r.npus() > shape.MaxNPUs:
		r.placement = limits.Aligned
		r.warnings = append(r.warnings,
			"the pod needs several claims, so its NPUs are aligned: any free chips would stall the scheduler")
	case r.npus() > shape.MaxPlainCount:
		r.warnings = append(r.warnings, fmt.Sprintf(
			"more than %d NPUs come in up to %[1]d small blocks here, because any free chips would stall the scheduler",
			shape.MaxPlainCount))
	}
}

// isConvertible is false for a pod that must keep its limits, or that gets what it wants without us.
func (r podRequest) isConvertible() bool {
	getsAnyChips := r.native && r.placement == limits.Anywhere
	return !getsAnyChips && !r.ranges.exceeded && r.ranges.obstacle == ""
}

func (r podRequest) npus() (sum int64) {
	for _, npus := range r.totals {
		sum += npus
	}
	return sum
}

// rangeRules is what a namespace's LimitRanges mean for a conversion. Kubernetes checks them on the converted pod.
type rangeRules struct {
	// resources lists the resources that a LimitRange names. They stay in the pod with the value 0, because Kubernetes
	// would otherwise put the default back, or refuse the pod for lacking a limit.
	resources []corev1.ResourceName
	// exceeded says that the pod asks for more than a maximum. Such a pod is not converted, so that Kubernetes refuses
	// it.
	exceeded bool
	// obstacle explains a rule that no converted pod can meet.
	obstacle string
}

func applyRanges(ranges []corev1.LimitRange, pod *corev1.Pod, totals map[corev1.ResourceName]int64) (rules rangeRules) {
	largest := map[corev1.ResourceName]int64{}
	for _, limit := range limits.Stated(pod) {
		largest[limit.Resource] = max(largest[limit.Resource], limit.NPUs)
	}
	for _, limitRange := range ranges {
		for _, item := range limitRange.Spec.Limits {
			asked := largest
			if item.Type == corev1.LimitTypePod {
				asked = totals
			}
			for resource, npus := range asked {
				least, hasMin := item.Min[resource]
				most, hasMax := item.Max[resource]
				_, hasDefault := item.DefaultRequest[resource] // A default limit implies a default request.
				_, hasRatio := item.MaxLimitRequestRatio[resource]
				if hasMin || hasMax || hasDefault {
					rules.resources = append(rules.resources, resource)
				}
				if hasMax && most.CmpInt64(npus) < 0 {
					rules.exceeded = true
				}
				if hasRatio || least.Sign() > 0 {
					rules.obstacle = fmt.Sprintf("LimitRange %s has a min or a maxLimitRequestRatio for %s, "+
						"so the limit cannot become an aligned claim, "+
						"and before Kubernetes 1.36 the pod needs a node that uses the device plugin: remove that rule",
						limitRange.Name, resource)
				}
			}
		}
	}
	return rules
}
