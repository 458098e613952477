package why

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/shape"
)

// demand is what a pod needs of one node's NPUs.
type demand struct {
	// claims says that the pod has a claim for NPUs, and unallocated says that such a claim has no devices yet.
	claims, unallocated bool
	// unknown says that a claim could not be read.
	unknown bool
	// requests has the alternatives of each request that is not yet allocated. Most requests have a single alternative.
	requests [][]*request
	// nics are the requests for other drivers' devices that must be on the NUMA node of some NPUs.
	nics        []*request
	constraints []*constraint
	allocated   []*resourcev1.ResourceClaim
	limits      []limit

	classes     map[string]*resourcev1.DeviceClass
	classesRead bool
}

func (d *demand) none() bool { return !d.claims && !d.unknown && len(d.limits) == 0 }

// request asks for chips that match all its selectors. The selectors of the DeviceClass come first.
type request struct {
	title       string
	selectors   []string
	count       int
	all, admin  bool
	tolerations []resourcev1.DeviceToleration
	constraints []*constraint
}

// constraint is a claim's matchAttribute constraint. The requests to which it applies point to it.
type constraint struct{ attribute string }

// limit is an extended resource in the pod's limits. If the cluster maps the resource to a DeviceClass, mapped is the
// request that DRA makes of the limit.
type limit struct {
	name   corev1.ResourceName
	count  int
	mapped *request
}

// readDemand reads the pod's limits and claims. It returns an Answer instead if a claim cannot exist or be allocated.
func (a *podAnalysis) readDemand(ctx context.Context) (*demand, *Answer) {
	d := &demand{classes: map[string]*resourcev1.DeviceClass{}}
	amounts := resourcehelper.PodLimits(a.pod, resourcehelper.PodResourcesOptions{})
	for name, amount := range amounts {
		if amount.IsZero() || !strings.Contains(string(name), "/") {
			delete(amounts, name)
		}
	}
	if len(amounts) == 0 && len(a.pod.Spec.ResourceClaims) == 0 {
		return d, nil
	}
	a.driver = a.driverName(ctx)
	classes, read := list(ctx, a, "DeviceClasses", func(l *resourcev1.DeviceClassList) []resourcev1.DeviceClass {
		return l.Items
	})
	d.classesRead = read
	for i := range classes {
		d.classes[classes[i].Name] = &classes[i]
	}
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		amount := amounts[name]
		a.addLimit(d, classes, limit{name: name, count: int(amount.Value())})
	}
	for _, declared := range a.pod.Spec.ResourceClaims {
		if answer := a.addClaim(ctx, d, declared); answer != nil {
			return nil, answer
		}
	}
	return d, nil
}

func (a *podAnalysis) addLimit(d *demand, classes []resourcev1.DeviceClass, l limit) {
	className, implicit := strings.CutPrefix(string(l.name), resourcev1.ResourceDeviceClassPrefix)
	// The API server drops extendedResourceName while the DRAExtendedResource gate is off, so any class that has the
	// field shows that the gate is on.
	gateOn, mapped := false, false
	for _, class := range classes {
		gateOn = gateOn || class.Spec.ExtendedResourceName != nil
		if ptr.Deref(class.Spec.ExtendedResourceName, "") == string(l.name) {
			className, mapped = class.Name, true
		}
	}
	namesClass := mapped || implicit
	if namesClass && a.isNPUClass(d, className) {
		if gateOn && d.classes[className] != nil {
			l.mapped = &request{
				title: "the limit " + string(l.name), count: l.count, selectors: expressions(d.classes[className].Spec.Selectors),
			}
		}
	} else if !rbln.HasPrefix(string(l.name)) {
		return
	}
	d.limits = append(d.limits, l)
}

func expressions(selectors []resourcev1.DeviceSelector) (all []string) {
	for _, selector := range selectors {
		if selector.CEL != nil {
			all = append(all, selector.CEL.Expression)
		}
	}
	return all
}

func (a *podAnalysis) addClaim(ctx context.Context, d *demand, declared corev1.PodResourceClaim) *Answer {
	name, _, err := resourceclaim.Name(a.pod, &declared)
	if err != nil {
		return a.claimNotMade(ctx, declared)
	} else if name == nil {
		return nil
	}
	claim := &resourcev1.ResourceClaim{}
	switch err := a.reader.Get(ctx, client.ObjectKey{Namespace: a.pod.Namespace, Name: *name}, claim); {
	case apierrors.IsNotFound(err):
		return &Answer{
			Reason: ClaimMissing, Summary: fmt.Sprintf("Its ResourceClaim %s does not exist in this namespace.", *name),
			Fix: "Create the claim, or correct the name. A pod that means a template names it with resourceClaimTemplateName.",
		}
	case err != nil:
		a.noteReadError("ResourceClaims of this namespace", err)
		d.unknown = true
		return nil
	case claim.DeletionTimestamp != nil && a.pod.Spec.NodeName == "":
		return &Answer{
			Reason: ClaimMissing, Summary: fmt.Sprintf("Its ResourceClaim %s is being deleted.", *name),
			Fix: "Create the claim again once the pods that still use it have ended.",
		}
	case claim.Status.Allocation != nil:
		d.allocated = append(d.allocated, claim)
		d.claims = d.claims || slices.ContainsFunc(claim.Status.Allocation.Devices.Results,
			func(r resourcev1.DeviceRequestAllocationResult) bool { return r.Driver == a.driver })
		return nil
	}
	return a.addRequests(d, claim)
}

// claimNotMade answers for a template from which the controller manager has made no claim.
func (a *podAnalysis) claimNotMade(ctx context.Context, declared corev1.PodResourceClaim) *Answer {
	template := ptr.Deref(declared.ResourceClaimTemplateName, declared.Name)
	err := a.reader.Get(ctx, client.ObjectKey{Namespace: a.pod.Namespace, Name: template}, &resourcev1.ResourceClaimTemplate{})
	if apierrors.IsNotFound(err) {
		return &Answer{
			Reason:  TemplateMissing,
			Summary: fmt.Sprintf("Its ResourceClaimTemplate %s does not exist in this namespace.", template),
			Fix: fmt.Sprintf("Correct the name, or create it: "+
				"`kubectl rbln claim --npus N --name %s -n %s | kubectl apply -f -`.", template, a.pod.Namespace),
		}
	} else if err != nil {
		a.noteReadError("ResourceClaimTemplates", err)
	}
	answer := &Answer{
		Reason: ClaimMissing, Summary: fmt.Sprintf("No claim has been made from the template %s yet.", template),
		Fix: "Ask again in a moment. If this lasts, see the log of kube-controller-manager, which makes the claims.",
	}
	message := a.lastEvent(ctx, "FailedResourceClaimCreation")
	if strings.Contains(message, "exceeded quota") {
		return overQuota("The namespace's quota has no room for its claim.", message, a.pod.Namespace)
	}
	if message != "" {
		answer.Details = []string{message}
	}
	return answer
}

func (a *podAnalysis) addRequests(d *demand, claim *resourcev1.ResourceClaim) *Answer {
	constraints := make([]*constraint, len(claim.Spec.Devices.Constraints))
	for i, c := range claim.Spec.Devices.Constraints {
		if c.MatchAttribute != nil {
			constraints[i] = &constraint{string(*c.MatchAttribute)}
			d.constraints = append(d.constraints, constraints[i])
		}
	}
	var others []*request
	earlier := len(d.requests)
	for _, parent := range claim.Spec.Devices.Requests {
		options := shape.Alternatives(parent)
		admin := parent.Exactly != nil && ptr.Deref(parent.Exactly.AdminAccess, false)
		var alternatives []*request
		for _, option := range options {
			class := d.classes[option.DeviceClassName]
			if class == nil && d.classesRead {
				return a.classMissing(d, claim.Name, parent.Name, option.DeviceClassName)
			}
			name := strings.TrimSuffix(parent.Name+"/"+option.Name, "/")
			r := &request{
				title: fmt.Sprintf("request %s of claim %s", name, claim.Name), selectors: expressions(option.Selectors),
				count: int(max(option.Count, 1)), all: option.AllocationMode == resourcev1.DeviceAllocationModeAll,
				admin: admin, tolerations: option.Tolerations,
			}
			if class != nil {
				r.selectors = append(expressions(class.Spec.Selectors), r.selectors...)
			}
			for i, c := range claim.Spec.Devices.Constraints {
				applies := len(c.Requests) == 0 || slices.Contains(c.Requests, parent.Name) || slices.Contains(c.Requests, name)
				if constraints[i] != nil && applies {
					r.constraints = append(r.constraints, constraints[i])
				}
			}
			if !a.isNPUClass(d, option.DeviceClassName) {
				d.unknown = d.unknown || class == nil
				if len(options) == 1 && !r.all {
					others = append(others, r)
				}
				continue
			}
			alternatives = append(alternatives, r)
			d.claims, d.unallocated = true, true
		}
		// If another driver's device would also meet the request, a lack of NPUs is not why the pod waits, so the
		// request is left out.
		if len(alternatives) > 0 && len(alternatives) == len(options) {
			d.requests = append(d.requests, alternatives)
		}
	}
	npuRequests := slices.Concat(d.requests[earlier:]...)
	tiesToNPUs := func(c *constraint) bool {
		return c.isOnNUMANode() && slices.ContainsFunc(npuRequests, func(r *request) bool { return slices.Contains(r.constraints, c) })
	}
	for _, r := range others {
		if slices.ContainsFunc(r.constraints, tiesToNPUs) {
			d.nics = append(d.nics, r)
		}
	}
	return nil
}

func (a *podAnalysis) classMissing(d *demand, claim, request, class string) *Answer {
	answer := &Answer{
		Reason: ClassMissing, Summary: fmt.Sprintf("Its claim %s names the DeviceClass %s, which does not exist.", claim, class),
		Fix: "The cluster has no class for NPUs: run `kubectl rbln doctor`.",
	}
	if request == shape.NICRequest {
		answer.Fix = "dranet creates no DeviceClass: create this one with the selector `device.driver == \"dra.net\"`. " +
			"Or name another with `kubectl rbln claim --nic-class`."
		return answer
	}
	known := slices.DeleteFunc(slices.Sorted(maps.Keys(d.classes)), func(name string) bool { return !a.isNPUClass(d, name) })
	if len(known) > 0 {
		answer.Fix = "Create the claim or its template anew with one of these classes: " + strings.Join(known, ", ") + "."
		if class == "atom."+a.driver || class == "rebel100."+a.driver {
			answer.Fix += " The Helm value deviceClasses.perFamily=true adds this one."
		} else if strings.HasPrefix(class, "vfio-") || strings.HasPrefix(class, "npu-vf") {
			answer.Fix += " The classes for VMs need vfioManager.enabled=true, DRA and no sandboxDevicePlugin. " +
				"Those for virtual functions need a node that has some."
		}
	}
	return answer
}

// isNPUClass goes by the name alone for a class that could not be read.
func (a *podAnalysis) isNPUClass(d *demand, name string) bool {
	class := cmp.Or(d.classes[name], &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: name}})
	return kube.IsNPUClass(class, a.driver)
}
