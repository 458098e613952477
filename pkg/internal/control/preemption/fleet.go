package preemption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/preempt"
)

// fleet is what the caches show of the cluster at the start of a pass. Nothing in it may be changed but the reservations.
type fleet struct {
	driver  string
	classes deviceClasses
	claims  []resourcev1.ResourceClaim
	// allNodes includes those without NPUs. nodes offer NPUs to containers through DRA, and are sorted by name.
	allNodes []corev1.Node
	nodes    []*fleetNode
	byName   map[string]*fleetNode
	// winners has the pods that a node is reserved for.
	winners map[types.UID]bool
}

type fleetNode struct {
	*corev1.Node
	rblnNode    *v1alpha1.RBLNNode
	reservation preempt.Reservation
	// claims are those that have NPUs of this node.
	claims []*resourcev1.ResourceClaim
	// layout is the same for nodes whose NPUs differ only in their names.
	layout string
	// holders has the node's chips in the order of the RBLNNode, and no needs.
	holders preempt.Node
}

func (p *planner) readFleet(ctx context.Context, driver string) (*fleet, error) {
	var nodes corev1.NodeList
	var rblnNodes v1alpha1.RBLNNodeList
	var claims resourcev1.ResourceClaimList
	var classes resourcev1.DeviceClassList
	err := errors.Join(
		p.cached.List(ctx, &nodes, client.UnsafeDisableDeepCopy), p.cached.List(ctx, &rblnNodes, client.UnsafeDisableDeepCopy),
		p.workloads.Cache.List(ctx, &claims), p.workloads.Cache.List(ctx, &classes),
	)
	if err != nil {
		return nil, fmt.Errorf("read the caches: %w", err)
	}
	f := &fleet{driver: driver, classes: classes.Items, claims: claims.Items, allNodes: nodes.Items}
	f.index(rblnNodes.Items, p.pods.get)
	return f, nil
}

// index joins the lists. findPod returns nil for a pod that has ended or gone.
func (f *fleet) index(rblnNodes []v1alpha1.RBLNNode, findPod func(types.UID) *corev1.Pod) {
	offering := make(map[string]*v1alpha1.RBLNNode, len(rblnNodes))
	for i := range rblnNodes {
		spec := &rblnNodes[i].Spec
		if spec.API == v1alpha1.APIDRA && spec.Workload != v1alpha1.WorkloadVMPassthrough && spec.Withdrawal == "" {
			offering[rblnNodes[i].Name] = &rblnNodes[i]
		}
	}
	f.byName, f.winners = make(map[string]*fleetNode, len(offering)), map[types.UID]bool{}
	for i := range f.allNodes {
		node := &f.allNodes[i]
		reservation := preempt.ReservationOf(node)
		for _, winner := range reservation.Winners {
			f.winners[winner.UID] = true
		}
		if rblnNode := offering[node.Name]; rblnNode != nil {
			f.byName[node.Name] = &fleetNode{Node: node, rblnNode: rblnNode, reservation: reservation, layout: layoutOf(rblnNode)}
			f.nodes = append(f.nodes, f.byName[node.Name])
		}
	}
	slices.SortFunc(f.nodes, func(a, b *fleetNode) int { return cmp.Compare(a.Name, b.Name) })
	for i := range f.claims {
		for result := range exclusiveDevices(&f.claims[i]) {
			if node := f.byName[result.Pool]; node != nil && result.Driver == f.driver {
				node.claims = append(node.claims, &f.claims[i])
				break
			}
		}
	}
	now := time.Now()
	var names []string
	for _, node := range f.nodes {
		names = names[:0]
		for _, device := range node.rblnNode.Status.Devices {
			names = append(names, device.Name)
		}
		node.holders, _ = describeHolders(f.driver, names, node.claims, findPod, now)
		for i, device := range node.rblnNode.Status.Devices {
			if !device.Healthy {
				node.holders.Chips[i].Unusable = true
			}
		}
	}
}

func layoutOf(rblnNode *v1alpha1.RBLNNode) string {
	layout := make([]byte, 0, 1024)
	for _, device := range rblnNode.Status.Devices {
		layout = append(layout, device.Product...)
		layout = append(layout, device.PartitionMode...)
		layout = strconv.AppendInt(append(layout, '@'), int64(device.Position), 10)
	}
	for _, blocks := range rblnNode.Status.Blocks {
		layout = strconv.AppendInt(append(layout, '/'), int64(blocks.NPUs), 10)
		for _, start := range blocks.Starts {
			layout = strconv.AppendInt(append(layout, ','), int64(start), 10)
		}
	}
	return string(layout)
}

// exclusiveDevices yields the devices that a claim keeps from others.
func exclusiveDevices(claim *resourcev1.ResourceClaim) iter.Seq[*resourcev1.DeviceRequestAllocationResult] {
	return func(yield func(*resourcev1.DeviceRequestAllocationResult) bool) {
		if claim.Status.Allocation == nil {
			return
		}
		for i := range claim.Status.Allocation.Devices.Results {
			result := &claim.Status.Allocation.Devices.Results[i]
			isShared := ptr.Deref(result.AdminAccess, false) || result.ShareID != nil
			if !isShared && !yield(result) {
				return
			}
		}
	}
}

// describeHolders says who has each of a node's chips. It also returns the pods, in the order of the description.
func describeHolders(
	driver string, chips []string, claims []*resourcev1.ResourceClaim, findPod func(types.UID) *corev1.Pod, now time.Time,
) (preempt.Node, []*corev1.Pod) {
	node := preempt.Node{
		Chips:  slices.Repeat([]preempt.Chip{{Claim: preempt.NoClaim}}, len(chips)),
		Claims: make([]preempt.Claim, len(claims)), Pods: make([]preempt.Pod, 0, len(claims)),
	}
	pods := make([]*corev1.Pod, 0, len(claims))
	for i, claim := range claims {
		// Kubernetes deallocates a claim when its last pod has gone, and never if it has no pod or another kind of user.
		staysAllocated := len(claim.Status.ReservedFor) == 0 || slices.ContainsFunc(claim.Status.ReservedFor, isNotPod)
		held := 0
		for result := range exclusiveDevices(claim) {
			if chip := slices.Index(chips, result.Device); chip >= 0 && result.Driver == driver {
				node.Chips[chip] = preempt.Chip{Claim: i, Unusable: staysAllocated}
				held++
			}
		}
		for _, consumer := range claim.Status.ReservedFor {
			pod := findPod(consumer.UID)
			if pod == nil {
				continue
			}
			index := slices.Index(pods, pod)
			if index < 0 {
				index = len(pods)
				pods, node.Pods = append(pods, pod), append(node.Pods, describePod(pod, now))
			}
			node.Pods[index].Chips += held
			node.Claims[i].Pods = append(node.Claims[i].Pods, index)
		}
	}
	return node, pods
}

func isNotPod(consumer resourcev1.ResourceClaimConsumerReference) bool {
	return consumer.APIGroup != "" || consumer.Resource != "pods"
}

func describePod(pod *corev1.Pod, now time.Time) preempt.Pod {
	described := preempt.Pod{Priority: schedulinghelper.PodPriority(pod), Leaving: pod.DeletionTimestamp != nil}
	if described.Leaving {
		described.Protected = isStuck(pod, now)
	} else {
		// A pod that the scheduler is still binding can be evicted a moment later.
		described.Protected = preempt.IsProtected(pod) || pod.Spec.NodeName == ""
	}
	return described
}

// rank returns the nodes that the pod may run on, and the options among them, cheapest first. It reads only the caches.
func (f *fleet) rank(ctx context.Context, pod *corev1.Pod, demand *demand) ([]*fleetNode, []preempt.Option, error) {
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	needsByLayout := map[string][]preempt.Need{}
	var nodes []*fleetNode
	described := make([]preempt.Node, 0, len(f.nodes))
	for _, node := range f.nodes {
		if checkNodeAccepts(node.Node, pod, affinity, demand.allocated) != nil {
			continue
		}
		needs, known := needsByLayout[node.layout]
		if !known {
			var err error
			needs, err = demand.needs(ctx, f.driver, reportedDevices(node.rblnNode), fromReport)
			if err != nil {
				return nil, nil, err
			}
			needsByLayout[node.layout] = needs
		}
		holders := node.holders
		holders.Needs = needs
		if len(node.reservation.Winners) > 0 {
			holders.Chips = slices.Clone(holders.Chips)
			for i, device := range node.rblnNode.Status.Devices {
				holders.Chips[i].Unusable = holders.Chips[i].Unusable || node.reservation.HasChip(device.Name)
			}
		}
		nodes, described = append(nodes, node), append(described, holders)
	}
	return nodes, preempt.Rank(described, schedulinghelper.PodPriority(pod)), nil
}

// reportedDevices describes a node's NPUs with the attributes that all nodes of its layout have in common.
func reportedDevices(rblnNode *v1alpha1.RBLNNode) []resourcev1.Device {
	devices := make([]resourcev1.Device, len(rblnNode.Status.Devices))
	for i, device := range rblnNode.Status.Devices {
		devices[i].Attributes = kube.ReportedAttributes(rblnNode, device)
		delete(devices[i].Attributes, "sid")
	}
	return devices
}
