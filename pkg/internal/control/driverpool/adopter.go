package driverpool

import (
	"context"
	"encoding/json"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
)

// Adopter takes over the driver DaemonSets and pods that an earlier operator left running.
type Adopter interface {
	LoadedDriverFinder
	// InheritedOwner returns the RBLNDriver whose pod the earlier operator started on a node, or nil.
	InheritedOwner(node *corev1.Node, pods []corev1.Pod, drivers []v1alpha1.RBLNDriver) *v1alpha1.RBLNDriver
	// Adopt reports whether wanted may be applied over live. It is called again until it returns true.
	Adopt(ctx context.Context, driver *v1alpha1.RBLNDriver, live, wanted *appsv1.DaemonSet) (bool, error)
}

// LoadedDriverFinder identifies a driver that an earlier operator's pod loaded, which the agent cannot do.
type LoadedDriverFinder interface {
	// LoadedDriver returns a node's loaded driver, given the agent's report and the node's pods.
	LoadedDriver(reported v1alpha1.NodeDriver, pods []corev1.Pod) v1alpha1.NodeDriver
}

// Target is the driver that an RBLNDriver asks for on one node.
type Target struct {
	Pool string
	// ID and Version are the values of IDAnnotation and VersionAnnotation.
	ID, Version string
	// Image is repository:tag, without the registry.
	Image string
	// TagSuffix is what follows the version in the tag of any image for the node's platform.
	TagSuffix string
}

// TargetFromLabels returns the driver that a spec asks for on a node. It reads only the node's labels, so it works
// before the node's agent has reported.
func TargetFromLabels(node *corev1.Node, spec *v1alpha1.RBLNDriverSpec) Target {
	p := labelledPlatform(node)
	wanted := driverImage(spec, p)
	return Target{
		Pool:      p.poolName(),
		ID:        driverID(spec, p),
		Version:   version(spec),
		Image:     wanted.repository + ":" + wanted.tag,
		TagSuffix: "-" + p.Kernel + "-" + p.OS + p.OSVersion,
	}
}

// KeepsOwner reports whether a node would stay with its owner, which must point into drivers.
func KeepsOwner(node *corev1.Node, drivers []v1alpha1.RBLNDriver, owner *v1alpha1.RBLNDriver) bool {
	chosen, _ := chooseOwner(node.Labels, drivers, owner)
	return chosen == owner
}

func labelledPlatform(node *corev1.Node) platform {
	return platform{
		Family:    node.Labels[config.FamilyLabel],
		OS:        node.Labels[osLabel],
		OSVersion: node.Labels[osVersionLabel],
		Kernel:    node.Labels[kernelVersionLabel],
	}
}

// withInheritedOwner returns a copy of the node with the record that this controller would have written for the owner.
// Without a record the node would lose its owner label, and so its driver pod, until its agent has reported.
func withInheritedOwner(node *corev1.Node, owner *v1alpha1.RBLNDriver) *corev1.Node {
	if owner == nil {
		return node
	}
	encoded, _ := json.Marshal(record{Owner: owner.UID, Platform: labelledPlatform(node)}) // A record always encodes.
	copied := *node
	copied.Annotations = labels.Merge(node.Annotations, labels.Set{recordAnnotation: string(encoded)})
	return &copied
}
