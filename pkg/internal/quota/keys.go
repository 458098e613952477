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

// device is what one route hands out.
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

// deviceOfResource returns the zero device for a resource that is not an NPU. A virtual machine's
// function counts as a chip, because its resource's name does not tell how many the chip has.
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

// ClassResource returns the name under which a pod's limits ask for a DeviceClass. Kubernetes gives every class one from 1.36.
func ClassResource(class string) string { return resourcev1.ResourceDeviceClassPrefix + class }

// MayBeNPU reports whether a name in a pod's limits is that of an NPU, or that of any DeviceClass.
func MayBeNPU(resource string) bool {
	return rbln.IsResource(resource) || strings.HasPrefix(resource, resourcev1.ResourceDeviceClassPrefix)
}

// Keys returns, in order, those of a quota's keys that this package enforces.
func Keys(quota *corev1.ResourceQuota, driver string) (keys []corev1.ResourceName) {
	for key := range quota.Spec.Hard {
		resource, isRequest := strings.CutPrefix(string(key), corev1.DefaultResourceRequestsPrefix)
		if key == ClassKey(driver) || (isRequest && slices.Contains(limits.Resources, corev1.ResourceName(resource))) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// maxCount is what one request can be allocated. Kubernetes charges as much for allocationMode All.
const maxCount = resourcev1.AllocationResultsMaxSize
