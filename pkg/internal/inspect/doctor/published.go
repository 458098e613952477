package doctor

import (
	"fmt"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// publishedDevices returns, by node name, the devices that are in the node's newest ResourceSlices and that the agent
// has not tainted as unhealthy.
func (c *checker) publishedDevices() map[string]sets.Set[string] {
	newest, devices := map[string]int64{}, map[string]sets.Set[string]{}
	for _, slice := range c.Slices {
		pool := slice.Spec.Pool
		newest[pool.Name] = max(newest[pool.Name], pool.Generation)
		devices[pool.Name] = sets.New[string]()
	}
	for _, slice := range c.Slices {
		for _, device := range slice.Spec.Devices {
			tainted := slices.ContainsFunc(device.Taints, func(taint resourcev1.DeviceTaint) bool {
				return taint.Key == rbln.UnhealthyTaint
			})
			if pool := slice.Spec.Pool; pool.Generation == newest[pool.Name] && !tainted {
				devices[pool.Name].Insert(device.Name)
			}
		}
	}
	return devices
}

// checkPublished compares the devices that the scheduler sees, through DRA and through the device plugin, with the
// devices that the RBLNNode says are offered.
func (c *checker) checkPublished(node clusterinfo.Node, published sets.Set[string]) {
	offered := map[v1alpha1.API]sets.Set[string]{v1alpha1.APIDRA: {}, v1alpha1.APIDevicePlugin: {}}
	for _, device := range node.RBLNNode.Status.Devices {
		// A device that a claim holds under the vendor's name stays out of the slice, so its absence is no fault.
		held := !device.Free
		if node.RBLNNode.Spec.Cordoned { // No device is free there, held or not.
			held = slices.ContainsFunc(node.RBLNNode.Status.Holders, func(h v1alpha1.Holder) bool { return slices.Contains(h.Devices, device.Name) })
		}
		adopted := node.RBLNNode.Status.API == v1alpha1.APIDRA && held && !published.Has(device.Name)
		available := device.Healthy && device.Reason == "" && !adopted
		if names := offered[node.RBLNNode.Status.API]; names != nil && available {
			names.Insert(device.Name)
		}
	}
	name := subject("node", node.RBLNNode)
	const fix = "Run this again in a minute. If it stays, look for another NPU plugin on the node, " +
		"then delete the node's agent pod."
	// Without the policy the DRA driver's name is a guess, so the wrong slices may have been read.
	if want := offered[v1alpha1.APIDRA]; c.Listed(clusterinfo.Slices) && c.Policy != nil && !want.Equal(published) {
		c.add(diagnosis{
			severity: Fault,
			check:    "node-offer",
			problem:  "The node's ResourceSlice disagrees with its agent's report",
			fix:      fix,
		}, name,
			fmt.Sprintf("the slice offers %d and the report %d; they differ in %s", len(published), len(want),
				strings.Join(sets.List(want.SymmetricDifference(published)), ", ")))
	}
	if node.KubeNode == nil {
		return
	}
	forVMs := node.RBLNNode.Status.Workload == v1alpha1.WorkloadVMPassthrough
	var allocatable int64
	for resource, amount := range node.KubeNode.Status.Allocatable {
		// On a container node, resources for virtual machines belong to another plugin, so they do not count.
		ownVMResource := forVMs && rbln.IsVMResource(string(resource))
		if rbln.IsContainerResource(string(resource)) || ownVMResource {
			allocatable += amount.Value()
		}
	}
	if want := len(offered[v1alpha1.APIDevicePlugin]); allocatable != int64(want) {
		c.add(diagnosis{
			severity: Fault,
			check:    "node-offer",
			problem:  "The Node's allocatable NPUs disagree with its agent's report",
			fix:      fix,
		}, name, fmt.Sprintf("the Node has %d, and the agent offers %d through the device plugin", allocatable, want))
	}
}
