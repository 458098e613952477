package quota

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/rbln"
)

// TotalKey is the key that counts a namespace's NPUs by every route.
const TotalKey = corev1.ResourceName(corev1.DefaultResourceRequestsPrefix + rbln.Resource)

// quartersPerChip is the unit of all sums, because a chip can be split into four virtual functions.
const quartersPerChip = 4

// ClassKey returns the key under which Kubernetes counts the claims on a DeviceClass.
func ClassKey(class string) corev1.ResourceName {
	return corev1.ResourceName(class + corev1.ResourceClaimsPerClass)
}

func resourceKey(resource corev1.ResourceName) corev1.ResourceName {
	return corev1.DefaultResourceRequestsPrefix + resource
}

// device describes the kind of device that a route gives to a pod.
type device struct {
	quarters int64
	// wholeChip is false for virtual functions, and for devices that go to virtual machines.
	wholeChip bool
}

// Classes returns the DeviceClasses that the operator can make for a DRA driver of that name.
func Classes(driver string) []string {
	return []string{
		driver, "atom." + driver, "rebel100." + driver, "vfio-" + driver,
		rbln.VF1Class, rbln.VF4Class, "vfio-" + rbln.VF1Class, "vfio-" + rbln.VF4Class,
	}
}

// deviceOfClass returns the zero device for a class that is not one of the Classes.
func deviceOfClass(class, driver string) device {
	switch class {
	case driver, "atom." + driver, "rebel100." + driver:
		return device{quartersPerChip, true}
	case rbln.VF1Class, "vfio-" + rbln.VF1Class, "vfio-" + driver:
		return device{quartersPerChip, false}
	case rbln.VF4Class, "vfio-" + rbln.VF4Class:
		return device{1, false}
	}
	return device{}
}

// deviceOfResource returns the zero device for a resource that is not an NPU. A virtual function for a virtual machine
// counts as a whole chip, because its resource name does not tell how many functions the chip has.
func deviceOfResource(resource corev1.ResourceName) device {
	switch {
	case rbln.IsChipResource(string(resource)):
		return device{quartersPerChip, true}
	case resource == rbln.VF4Resource:
		return device{1, false}
	case rbln.IsResource(string(resource)):
		return device{quartersPerChip, false}
	}
	return device{}
}

// ClassResource returns the name under which a pod's limits ask for a DeviceClass. From Kubernetes 1.36, every class
// has such a name.
func ClassResource(class string) string { return resourcev1.ResourceDeviceClassPrefix + class }

// MayBeNPU reports whether a name in a pod's limits stands for an NPU or for any DeviceClass.
func MayBeNPU(resource string) bool {
	return rbln.IsResource(resource) || strings.HasPrefix(resource, resourcev1.ResourceDeviceClassPrefix)
}

// Keys returns, in sorted order, the keys of a quota that this package enforces.
func Keys(quota *corev1.ResourceQuota, driver string) (keys []corev1.ResourceName) {
	for key := range quota.Spec.Hard {
		resource, isRequest := strings.CutPrefix(string(key), corev1.DefaultResourceRequestsPrefix)
		isNPURequest := isRequest && slices.Contains(limits.Resources, corev1.ResourceName(resource))
		if key == ClassKey(driver) || isNPURequest {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// maxCount is the most devices that one request can be allocated. Kubernetes charges this many for allocationMode All.
const maxCount = resourcev1.AllocationResultsMaxSize
