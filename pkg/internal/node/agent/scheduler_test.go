package agent_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/npu"
)

type claim = resourceapi.ResourceClaim

// request is one request of a claim, with the chips that the scheduler picked for it.
type request struct {
	name  string
	chips []int
	// addresses names devices that are not in the list of chips, such as virtual functions.
	addresses []string
	admin     bool
	// driver is set for another driver's devices.
	driver string
	// class is set for another DeviceClass than that of containers.
	class string
	// vendors gives the chips the names that the vendor's driver has for them.
	vendors bool
}

// claim allocates chips to a new claim with one request, "npu".
func (r *rig) claim(chips ...int) *claim {
	r.t.Helper()
	return r.claimOf(request{name: "npu", chips: chips})
}

func (r *rig) claimOf(requests ...request) *claim {
	r.t.Helper()
	c := &claim{ObjectMeta: metav1.ObjectMeta{Namespace: r.name, Name: fmt.Sprintf("claim%d", r.serial.Add(1))}}
	allocation := &resourceapi.AllocationResult{}
	for _, request := range requests {
		var admin *bool
		if request.admin {
			admin = new(true)
		}
		c.Spec.Devices.Requests = append(c.Spec.Devices.Requests, resourceapi.DeviceRequest{
			Name: request.name, Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: cmp.Or(request.class, driverName), Count: int64(len(request.chips) + len(request.addresses)), AdminAccess: admin},
		})
		for _, address := range request.addresses {
			result := resourceapi.DeviceRequestAllocationResult{Request: request.name, Driver: driverName, Pool: r.name, Device: npu.Address(address).Name()}
			allocation.Devices.Results = append(allocation.Devices.Results, result)
		}
		for _, chip := range request.chips {
			result := resourceapi.DeviceRequestAllocationResult{Request: request.name, Driver: driverName, Pool: r.name, Device: r.deviceName(chip), AdminAccess: admin}
			if request.vendors {
				result.Device = vendorNames(chip)[0]
			}
			if request.driver != "" {
				result.Driver, result.Device = request.driver, fmt.Sprintf("other-%d", chip)
			}
			allocation.Devices.Results = append(allocation.Devices.Results, result)
		}
	}
	must(r.t, r.Create(r.t.Context(), c))
	c.Status.Allocation = allocation
	must(r.t, r.Status().Update(r.t.Context(), c))
	return c
}

// container lists what a container refers to: "claim1" or "claim1/request".
type container struct {
	uses []string
	// limit is its count of rebellions.ai/npu, or of resource if that is set.
	limit    int64
	resource corev1.ResourceName
	init     bool
	// hostPathAt is where it mounts a directory of the node, if anywhere.
	hostPathAt string
}

func uses(references ...string) container { return container{uses: references} }

// pod binds a pod to the node and reserves its claims for it.
func (r *rig) pod(containers ...container) *corev1.Pod {
	r.t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.name, Name: fmt.Sprintf("pod%d", r.serial.Add(1))},
		Spec:       corev1.PodSpec{NodeName: r.name, TerminationGracePeriodSeconds: new(int64(0))},
	}
	var claims []string
	for i, c := range containers {
		spec := corev1.Container{Name: fmt.Sprintf("c%d", i), Image: "none"}
		if c.limit > 0 {
			spec.Resources.Limits = corev1.ResourceList{cmp.Or(c.resource, resourceName): *resource.NewQuantity(c.limit, resource.DecimalSI)}
		}
		for _, reference := range c.uses {
			name, request, _ := strings.Cut(reference, "/")
			spec.Resources.Claims = append(spec.Resources.Claims, corev1.ResourceClaim{Name: name, Request: request})
			if !slices.Contains(claims, name) {
				claims = append(claims, name)
				pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: name, ResourceClaimName: &name})
			}
		}
		if c.hostPathAt != "" {
			source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/opt/libs"}}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: spec.Name, VolumeSource: source})
			spec.VolumeMounts = []corev1.VolumeMount{{Name: spec.Name, MountPath: c.hostPathAt}}
		}
		if c.init {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, spec)
		} else {
			pod.Spec.Containers = append(pod.Spec.Containers, spec)
		}
	}
	must(r.t, r.Create(r.t.Context(), pod))
	for _, name := range claims {
		r.reserve(name, pod)
	}
	return pod
}

func (r *rig) reserve(claimName string, pod *corev1.Pod) {
	r.t.Helper()
	c := &claim{}
	must(r.t, r.Get(r.t.Context(), client.ObjectKey{Namespace: r.name, Name: claimName}, c))
	c.Status.ReservedFor = append(c.Status.ReservedFor, resourceapi.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
	must(r.t, r.Status().Update(r.t.Context(), c))
}
