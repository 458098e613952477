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

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/shape"
)

// fleet describes the free NPUs of a cluster that has nodes on both APIs. A converted pod runs only on nodes that use
// DRA. Before Kubernetes 1.36, a pod that keeps its limits runs only on nodes that use the device plugin. So admission
// must choose an API.
type fleet struct {
	nodes []fleetNode
	// waiting counts the NPUs of the pods that the scheduler has yet to try. unschedulable counts the NPUs of the pods
	// for which the scheduler has found no node.
	waiting, unschedulable npusByAPI
	// bound has each node's NPU pods.
	bound map[string][]*corev1.Pod
	// preempts says that the controller preempts on the nodes that use DRA.
	preempts bool
	// genericName says that the device plugin offers whole chips as rebellions.ai/npu.
	genericName bool
	// defaultAPI is the API that a new node gets.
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

// capacity counts how many copies of a pod fit on a set of nodes.
type capacity struct {
	// empty is the count if the nodes had no holders. now is the count with the present holders and the waiting pods.
	empty, now int64
	// queue is how many copies of the pod the waiting and the unschedulable pods amount to.
	queue int64
	// afterPreemption is the count without the pods of lower priority. It is worked out only for the device plugin.
	afterPreemption int64
}

// choice is an API for a pod.
type choice struct {
	api v1alpha1.API
	// compelling says that the other API has no node for the pod, or that only the chosen API has enough free NPUs.
	compelling bool
}

// choose takes the API on whose nodes the pod can start, and DRA if it can on both. It counts only NPUs.
func (f *fleet) choose(request podRequest) choice {
	dra, plugin := f.capacityFor(request, v1alpha1.APIDRA), f.capacityFor(request, v1alpha1.APIDevicePlugin)
	isUrgent := schedulinghelper.PodPriority(request.pod) > 0
	switch {
	case dra.empty == 0 && plugin.empty == 0:
		return choice{api: f.defaultAPI}
	case plugin.empty == 0:
		return choice{v1alpha1.APIDRA, true}
	case dra.empty == 0:
		return choice{v1alpha1.APIDevicePlugin, true}
	case len(request.pod.Spec.ResourceClaims) > 0:
		return choice{api: v1alpha1.APIDRA} // The pod's own claims may be for NPUs too.
	case cmp.Or(request.pod.Spec.SchedulerName, corev1.DefaultSchedulerName) != corev1.DefaultSchedulerName:
		return choice{api: v1alpha1.APIDevicePlugin} // The pod's scheduler may not allocate claims.
	case dra.now > 0:
		return choice{v1alpha1.APIDRA, plugin.now <= 0}
	case plugin.now > 0:
		return choice{v1alpha1.APIDevicePlugin, true}
	case isUrgent && (plugin.afterPreemption > 0 || !f.preempts):
		return choice{api: v1alpha1.APIDevicePlugin} // The scheduler itself preempts for limits.
	case isUrgent:
		return choice{api: v1alpha1.APIDRA}
	case request.native && !isAlwaysReplaced(request.pod):
		// The pod must wait, and the replacer may not be able to move it. If the pod keeps its limits, it takes the
		// first free node of either API.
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

func (f *fleet) capacityFor(request podRequest, api v1alpha1.API) (total capacity) {
	affinity := nodeaffinity.GetRequiredNodeAffinity(request.pod)
	for _, node := range f.nodes {
		pinnedElsewhere := request.pod.Spec.NodeName != "" && request.pod.Spec.NodeName != node.Name
		if containerAPI(node.rblnNode) != api || pinnedElsewhere {
			continue
		}
		if matches, _ := affinity.Match(node.Node); !matches || node.hasUntoleratedTaint(request.pod, isLastingTaint) {
			continue
		}
		var empty, now []int64
		for resource, npus := range request.totals {
			fits := f.fit(node, limits.Template{Resource: resource, NPUs: int(npus), Placement: request.placement})
			empty, now = append(empty, fits.empty), append(now, fits.now)
		}
		total.empty += slices.Min(empty)
		offers := node.rblnNode.Status.API == api && node.rblnNode.Spec.Withdrawal == ""
		if offers && !node.hasUntoleratedTaint(request.pod, func(*corev1.Taint) bool { return true }) {
			total.now += slices.Min(now)
			if api == v1alpha1.APIDevicePlugin && f.fitsAfterPreemption(node, request) {
				total.afterPreemption++
			}
		}
	}
	asPods := func(npus int64) int64 { return (npus + request.npus() - 1) / request.npus() }
	total.now -= asPods(f.waiting[api])
	total.queue = asPods(f.waiting[api] + f.unschedulable[api])
	return total
}

// fitsAfterPreemption reports whether a device-plugin node would have the NPUs without its pods of lower priority.
func (f *fleet) fitsAfterPreemption(node fleetNode, request podRequest) bool {
	for resource, npus := range request.totals {
		for _, pod := range f.bound[node.Name] {
			if schedulinghelper.PodPriority(pod) >= schedulinghelper.PodPriority(request.pod) {
				npus += limits.Totals(pod)[resource]
			}
		}
		if f.fit(node, limits.Template{Resource: resource, NPUs: int(npus)}).empty == 0 {
			return false
		}
	}
	return true
}

// isLastingTaint is false for the taints with which Kubernetes and the controller close a node for a while.
func isLastingTaint(taint *corev1.Taint) bool {
	return !strings.HasPrefix(taint.Key, "node.kubernetes.io/") && !strings.HasPrefix(taint.Key, rbln.Resource+"-")
}

func (n fleetNode) hasUntoleratedTaint(pod *corev1.Pod, considered func(*corev1.Taint) bool) bool {
	applies := func(taint *corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && considered(taint)
	}
	_, found := schedulinghelper.FindMatchingUntoleratedTaint(klog.Background(), n.Spec.Taints, pod.Spec.Tolerations, applies, true)
	return found
}

// fit counts how many times a pod's request for one resource fits on a node.
func (f *fleet) fit(node fleetNode, wanted limits.Template) capacity {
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
	fits := capacity{empty: int64(len(all)) / need, now: int64(len(free)) / need}
	if api == v1alpha1.APIDevicePlugin {
		fits.now = max(0, min(fits.now, (healthy-node.booked[wanted.Resource])/need))
	} else if wanted.NPUs <= shape.MaxNPUs {
		// A larger block is made of smaller blocks, so at each size the node needs room for the blocks so far.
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
	offersFamilyNames := api == v1alpha1.APIDRA || !f.genericName
	return offersFamilyNames && family != "" && family == limits.Family(resource)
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
