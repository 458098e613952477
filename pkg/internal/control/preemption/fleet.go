package preemption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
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
	// winners has the pods that a node is reserved for, and reservedClaims their claims.
	winners, reservedClaims sets.Set[types.UID]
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
	holders    preempt.Node
	holderPods []*corev1.Pod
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
	f.byName = make(map[string]*fleetNode, len(offering))
	f.winners, f.reservedClaims = sets.New[types.UID](), sets.New[types.UID]()
	for i := range f.allNodes {
		node := &f.allNodes[i]
		reservation := preempt.ReservationOf(node)
		for _, winner := range reservation.Winners {
			f.winners.Insert(winner.UID)
			f.reservedClaims.Insert(winner.Claims...)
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
		names = node.appendChipNames(names[:0])
		node.holders, node.holderPods = describeHolders(f.driver, names, node.claims, findPod, now)
		for i, device := range node.rblnNode.Status.Devices {
			if !device.Healthy {
				node.holders.Chips[i].Unusable = true
			}
		}
	}
}

func (n *fleetNode) appendChipNames(names []string) []string {
	for _, device := range n.rblnNode.Status.Devices {
		names = append(names, device.Name)
	}
	return names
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

// candidates returns the nodes that the pod may run on, and how each looks to that pod. It reads only the caches.
func (f *fleet) candidates(ctx context.Context, pod *corev1.Pod, demand *demand) ([]*fleetNode, []preempt.Node, error) {
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	priority := schedulinghelper.PodPriority(pod)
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
			holders = underReservation(holders, node.appendChipNames(nil), node.holderPods, node.reservation, priority)
		}
		nodes, described = append(nodes, node), append(described, holders)
	}
	return nodes, described, nil
}

// behindProtectedPods returns a node that would have room if none of its pods were protected, if there is one.
func behindProtectedPods(nodes []preempt.Node, priority int32) []preempt.Option {
	for i, node := range nodes {
		if !slices.ContainsFunc(node.Pods, func(pod preempt.Pod) bool { return pod.Protected }) {
			continue
		}
		node.Pods = slices.Clone(node.Pods)
		for j := range node.Pods {
			node.Pods[j].Protected = false
		}
		if choice, found := preempt.Choose(node, priority); found {
			return []preempt.Option{{Node: i, Cost: choice.Cost}}
		}
	}
	return nil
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
