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

	rblnNodesRead, slicesRead, claimsRead bool
}

type deviceID struct{ node, name string }

// readCluster returns nil if the Nodes cannot be read. It still tries the other kinds, so that one run names all the
// rights that are missing.
func (a *podAnalysis) readCluster(ctx context.Context, wanted *demand) *clusterState {
	cluster := &clusterState{
		rblnNodes: map[string]*v1alpha1.RBLNNode{}, devices: map[string][]resourcev1.Device{}, holders: map[deviceID]string{},
	}
	nodes, nodesRead := list(ctx, a, "Nodes", func(l *corev1.NodeList) []corev1.Node { return l.Items })
	rblnNodes, rblnNodesRead := list(ctx, a, "RBLNNodes", func(l *v1alpha1.RBLNNodeList) []v1alpha1.RBLNNode { return l.Items })
	cluster.nodes, cluster.rblnNodesRead = nodes, rblnNodesRead
	for i := range rblnNodes {
		cluster.rblnNodes[rblnNodes[i].Name] = &rblnNodes[i]
	}
	if wanted.claims || slices.ContainsFunc(wanted.limits, func(l limit) bool { return l.mapped != nil }) {
		a.readDevices(ctx, cluster)
	}
	if !nodesRead {
		return nil
	}
	return cluster
}

func (a *podAnalysis) readDevices(ctx context.Context, cluster *clusterState) {
	sliceItems := func(l *resourcev1.ResourceSliceList) []resourcev1.ResourceSlice { return l.Items }
	ofDriver := client.MatchingFields{resourcev1.ResourceSliceSelectorDriver: a.driver}
	published, slicesRead := list(ctx, a, "ResourceSlices", sliceItems, ofDriver)
	newest := map[string]int64{}
	for _, slice := range published {
		newest[slice.Spec.Pool.Name] = max(newest[slice.Spec.Pool.Name], slice.Spec.Pool.Generation)
	}
	for _, slice := range published {
		if pool := slice.Spec.Pool; pool.Generation == newest[pool.Name] {
			cluster.devices[pool.Name] = append(cluster.devices[pool.Name], slice.Spec.Devices...)
		}
	}
	claimItems := func(l *resourcev1.ResourceClaimList) []resourcev1.ResourceClaim { return l.Items }
	claims, claimsRead := list(ctx, a, "ResourceClaims of all namespaces", claimItems)
	for _, claim := range claims {
		if claim.Status.Allocation == nil {
			continue
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			if result.Driver == a.driver && !ptr.Deref(result.AdminAccess, false) {
				cluster.holders[deviceID{result.Pool, result.Device}] = "claim " + claim.Namespace + "/" + claim.Name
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
