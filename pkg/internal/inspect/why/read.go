package why

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/rbln"
)

const pageSize = 500

// noteNotChecked adds a text to Answer.NotChecked, unless the text is already there.
func (a *podAnalysis) noteNotChecked(text string) {
	if !slices.Contains(a.notChecked, text) {
		a.notChecked = append(a.notChecked, text)
	}
}

func (a *podAnalysis) noteReadError(what string, err error) {
	if apierrors.IsForbidden(err) {
		a.noteNotChecked(what + ": you may not read them")
	} else {
		a.noteNotChecked(fmt.Sprintf("%s: %v", what, err))
	}
}

// list reads a kind in pages, and reports whether it succeeded. A kind that the cluster lacks counts as an empty list.
func list[L, T any, P kube.ListOf[L]](
	ctx context.Context, a *podAnalysis, what string, items func(P) []T, options ...client.ListOption,
) (all []T, read bool) {
	for page, err := range kube.Pages[L, P](ctx, a.reader, pageSize, options...) {
		if meta.IsNoMatchError(err) {
			return nil, true
		} else if err != nil {
			a.noteReadError(what, err)
			return nil, false
		}
		all = append(all, items(page)...)
	}
	return all, true
}

// driverName returns the DRA driver's name from the active policy, or the default name.
func (a *podAnalysis) driverName(ctx context.Context) string {
	policies, _ := list(ctx, a, "RBLNClusterPolicies", func(l *v1beta1.RBLNClusterPolicyList) []v1beta1.RBLNClusterPolicy {
		return l.Items
	})
	if active := config.ActivePolicy(policies); active != nil {
		return config.DriverName(&active.Spec)
	}
	return rbln.DRADriver
}

// clusterState holds what could be read of the cluster. rblnNodes and devices are keyed by node name.
type clusterState struct {
	nodes     []corev1.Node
	rblnNodes map[string]*v1alpha1.RBLNNode
	devices   map[string][]resourcev1.Device
	// holders names the claim that each device is allocated to.
	holders map[deviceID]string
	rules   []resourcev1.DeviceTaintRule
	// otherDevices has other drivers' devices by node name, and under the empty name those that name no node. It and
	// otherHolders are filled only for a pod that asks for NICs.
	otherDevices map[string][]otherDevice
	otherHolders map[otherDeviceID]string

	rblnNodesRead, slicesRead, claimsRead bool
}

type deviceID struct{ node, name string }

// readCluster returns nil if the Nodes cannot be read. It still tries the other kinds, so that one run names all the
// rights that are missing.
func (a *podAnalysis) readCluster(ctx context.Context, wanted *demand) *clusterState {
	cluster := &clusterState{
		rblnNodes: map[string]*v1alpha1.RBLNNode{}, devices: map[string][]resourcev1.Device{}, holders: map[deviceID]string{},
		otherDevices: map[string][]otherDevice{}, otherHolders: map[otherDeviceID]string{},
	}
	nodes, nodesRead := list(ctx, a, "Nodes", func(l *corev1.NodeList) []corev1.Node { return l.Items })
	rblnNodes, rblnNodesRead := list(ctx, a, "RBLNNodes", func(l *v1alpha1.RBLNNodeList) []v1alpha1.RBLNNode { return l.Items })
	cluster.nodes, cluster.rblnNodesRead = nodes, rblnNodesRead
	for i := range rblnNodes {
		cluster.rblnNodes[rblnNodes[i].Name] = &rblnNodes[i]
	}
	if wanted.claims || slices.ContainsFunc(wanted.limits, func(l limit) bool { return l.mapped != nil }) {
		a.readDevices(ctx, cluster, len(wanted.nics) > 0)
	}
	if !nodesRead {
		return nil
	}
	return cluster
}

func (a *podAnalysis) readDevices(ctx context.Context, cluster *clusterState, allDrivers bool) {
	sliceItems := func(l *resourcev1.ResourceSliceList) []resourcev1.ResourceSlice { return l.Items }
	var options []client.ListOption
	if !allDrivers {
		options = append(options, client.MatchingFields{resourcev1.ResourceSliceSelectorDriver: a.driver})
	}
	published, slicesRead := list(ctx, a, "ResourceSlices", sliceItems, options...)
	type poolID struct{ driver, name string }
	newest := map[poolID]int64{}
	for _, slice := range published {
		pool := poolID{slice.Spec.Driver, slice.Spec.Pool.Name}
		newest[pool] = max(newest[pool], slice.Spec.Pool.Generation)
	}
	for _, slice := range published {
		pool := poolID{slice.Spec.Driver, slice.Spec.Pool.Name}
		if slice.Spec.Pool.Generation != newest[pool] {
			continue
		}
		if pool.driver == a.driver {
			cluster.devices[pool.name] = append(cluster.devices[pool.name], slice.Spec.Devices...)
			continue
		}
		for _, device := range slice.Spec.Devices {
			node := ptr.Deref(slice.Spec.NodeName, ptr.Deref(device.NodeName, ""))
			id := otherDeviceID{pool.driver, pool.name, device.Name}
			cluster.otherDevices[node] = append(cluster.otherDevices[node], otherDevice{device, id})
		}
	}
	claimItems := func(l *resourcev1.ResourceClaimList) []resourcev1.ResourceClaim { return l.Items }
	claims, claimsRead := list(ctx, a, "ResourceClaims of all namespaces", claimItems)
	for _, claim := range claims {
		if claim.Status.Allocation == nil {
			continue
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			holder := "claim " + claim.Namespace + "/" + claim.Name
			switch {
			case ptr.Deref(result.AdminAccess, false):
			case result.Driver == a.driver:
				cluster.holders[deviceID{result.Pool, result.Device}] = holder
			case allDrivers:
				cluster.otherHolders[otherDeviceID{result.Driver, result.Pool, result.Device}] = holder
			}
		}
	}
	cluster.slicesRead, cluster.claimsRead = slicesRead, claimsRead
	rules, err := kube.ReadTaintRules(ctx, a.reader)
	if err != nil {
		a.noteReadError("DeviceTaintRules", err)
	}
	cluster.rules = rules
}
