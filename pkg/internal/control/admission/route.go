package admission

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/shape"
)

// fleet is the room on a cluster that has nodes on both APIs. A converted pod runs only on nodes that use DRA.
// Before Kubernetes 1.36, a pod that keeps its limits runs only on the others. So admission must choose an API.
type fleet struct {
	nodes []fleetNode
	// waiting has the pods that the scheduler has yet to try, and unschedulable those for which it has found no node.
	waiting, unschedulable npusByAPI
	// genericName says that the device plugin offers whole chips as rebellions.ai/npu.
	genericName bool
	// defaultAPI is that of a new node.
	defaultAPI v1alpha1.API
}

type fleetNode struct {
	*corev1.Node
	rblnNode *v1alpha1.RBLNNode
	// allocated has the names of the devices in claims, and booked the limits of the pods that are bound here.
	// The agent reports both only once a pod starts.
	allocated map[string]bool
	booked    map[corev1.ResourceName]int64
}

// space counts how many pods like one a set of nodes takes.
type space struct {
	// empty is for nodes with no holders, and now is with the present holders and the waiting pods.
	empty, now int64
	// queue is how many such pods the waiting and the unschedulable ones amount to.
	queue int64
}

// choice is an API for a pod.
type choice struct {
	api v1alpha1.API
	// compelling says that the other API has no node for the pod, or that only this one has room.
	compelling bool
}

// choose takes the API on whose nodes the pod can start, and DRA if it can on both. It counts only NPUs.
func (f *fleet) choose(ask podAsk) choice {
	dra, plugin := f.spaceFor(ask, v1alpha1.APIDRA), f.spaceFor(ask, v1alpha1.APIDevicePlugin)
	switch {
	case dra.empty == 0 && plugin.empty == 0:
		return choice{api: f.defaultAPI}
	case plugin.empty == 0:
		return choice{v1alpha1.APIDRA, true}
	case dra.empty == 0:
		return choice{v1alpha1.APIDevicePlugin, true}
	case len(ask.pod.Spec.ResourceClaims) > 0:
		return choice{api: v1alpha1.APIDRA} // Its own claims may be for NPUs too.
	case cmp.Or(ask.pod.Spec.SchedulerName, corev1.DefaultSchedulerName) != corev1.DefaultSchedulerName:
		return choice{api: v1alpha1.APIDevicePlugin} // Its scheduler may not allocate claims.
	case dra.now > 0:
		return choice{v1alpha1.APIDRA, plugin.now <= 0}
	case plugin.now > 0:
		return choice{v1alpha1.APIDevicePlugin, true}
	case ptr.Deref(ask.pod.Spec.Priority, 0) > 0:
		return choice{api: v1alpha1.APIDevicePlugin} // The scheduler preempts only for limits.
	case ask.native && !isAlwaysReplaced(ask.pod):
		// The pod must wait, and we may not be able to move it. With its limits it takes the first free node of either API.
		return choice{api: v1alpha1.APIDevicePlugin}
	case dra.queue < plugin.queue, dra.queue == plugin.queue && dra.empty >= plugin.empty:
		return choice{api: v1alpha1.APIDRA}
	}
	return choice{api: v1alpha1.APIDevicePlugin}
}

// isAlwaysReplaced is true of the pods of Deployments, StatefulSets and DaemonSets.
func isAlwaysReplaced(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.APIVersion == appsv1.SchemeGroupVersion.String()
}

func (f *fleet) spaceFor(ask podAsk, api v1alpha1.API) (total space) {
	affinity := nodeaffinity.GetRequiredNodeAffinity(ask.pod)
	for _, node := range f.nodes {
		if containerAPI(node.rblnNode) != api || (ask.pod.Spec.NodeName != "" && ask.pod.Spec.NodeName != node.Name) {
			continue
		}
		if matches, _ := affinity.Match(node.Node); !matches || node.bars(ask.pod, isLastingTaint) {
			continue
		}
		var empty, now []int64
		for resource, npus := range ask.totals {
			fits := f.fit(node, limits.Template{Resource: resource, NPUs: int(npus), Placement: ask.placement})
			empty, now = append(empty, fits.empty), append(now, fits.now)
		}
		total.empty += slices.Min(empty)
		offers := node.rblnNode.Status.API == api && node.rblnNode.Spec.Withdrawal == ""
		if offers && !node.bars(ask.pod, func(*corev1.Taint) bool { return true }) {
			total.now += slices.Min(now)
		}
	}
	asPods := func(npus int64) int64 { return (npus + ask.npus() - 1) / ask.npus() }
	total.now -= asPods(f.waiting[api])
	total.queue = asPods(f.waiting[api] + f.unschedulable[api])
	return total
}

// isLastingTaint leaves out the taints with which Kubernetes and we close a node for a while.
func isLastingTaint(taint *corev1.Taint) bool {
	return !strings.HasPrefix(taint.Key, "node.kubernetes.io/") && !strings.HasPrefix(taint.Key, rbln.Resource+"-")
}

func (n fleetNode) bars(pod *corev1.Pod, considered func(*corev1.Taint) bool) bool {
	_, barred := schedulinghelper.FindMatchingUntoleratedTaint(klog.Background(), n.Spec.Taints, pod.Spec.Tolerations, func(taint *corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && considered(taint)
	}, true)
	return barred
}

// fit counts how often one node takes what a pod wants of one resource.
func (f *fleet) fit(node fleetNode, wanted limits.Template) space {
	api := node.rblnNode.Spec.API
	var healthy int64
	all, free := map[int32]bool{}, map[int32]bool{}
	for _, device := range node.rblnNode.Status.Devices {
		if !f.serves(api, device, wanted.Resource) {
			continue
		}
		all[device.Position] = true
		if device.Healthy {
			healthy++
		}
		if device.Free && !node.allocated[device.Name] {
			free[device.Position] = true
		}
	}
	need := int64(wanted.NPUs)
	fits := space{empty: int64(len(all)) / need, now: int64(len(free)) / need}
	if api == v1alpha1.APIDevicePlugin {
		fits.now = max(0, min(fits.now, (healthy-node.booked[wanted.Resource])/need))
	} else if wanted.NPUs <= shape.MaxNPUs {
		// A larger block is made of smaller ones, so at each size the node needs room for the blocks so far.
		var soFar int
		for _, size := range wanted.Blocks() {
			soFar += size
			if size > 1 {
				blocks := int64(soFar / size)
				fits.empty = min(fits.empty, freeBlocks(node.rblnNode.Status.Blocks, int32(size), all)/blocks)
				fits.now = min(fits.now, freeBlocks(node.rblnNode.Status.Blocks, int32(size), free)/blocks)
			}
		}
	}
	return fits
}

// serves reports whether a pod can get a device under a resource's name.
func (f *fleet) serves(api v1alpha1.API, device v1alpha1.Device, resource corev1.ResourceName) bool {
	family := npu.Device{CardName: device.Product}.Family()
	switch {
	case device.PartitionMode != "":
		return string(resource) == rbln.Resource+"-"+device.PartitionMode
	case resource == rbln.Resource:
		return api == v1alpha1.APIDRA || f.genericName || family == ""
	}
	return family != "" && family == limits.Family(resource) && (api == v1alpha1.APIDRA || !f.genericName)
}

// freeBlocks counts the blocks of one size whose positions are all free.
func freeBlocks(all []v1alpha1.Blocks, size int32, free map[int32]bool) (count int64) {
	for _, blocks := range all {
		if blocks.NPUs != size {
			continue
		}
		for _, start := range blocks.Starts {
			whole := true
			for offset := range size {
				whole = whole && free[start+offset]
			}
			if whole {
				count++
			}
		}
	}
	return count
}
