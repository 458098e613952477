package why

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/rbln"
)

const pageSize = 500

// skip records something that the answer lacks.
func (q *podAnalysis) skip(text string) {
	if !slices.Contains(q.notChecked, text) {
		q.notChecked = append(q.notChecked, text)
	}
}

func (q *podAnalysis) unread(what string, err error) {
	if apierrors.IsForbidden(err) {
		q.skip(what + ": you may not read them")
	} else {
		q.skip(fmt.Sprintf("%s: %v", what, err))
	}
}

// list reads in pages, and reports whether it could. A kind that the cluster lacks has no objects.
func list[L, T any, P kube.ListOf[L]](ctx context.Context, q *podAnalysis, what string, items func(P) []T, options ...client.ListOption) (all []T, read bool) {
	for page, err := range kube.Pages[L, P](ctx, q.reader, pageSize, options...) {
		if meta.IsNoMatchError(err) {
			return nil, true
		} else if err != nil {
			q.unread(what, err)
			return nil, false
		}
		all = append(all, items(page)...)
	}
	return all, true
}

// driverName is that of the active policy.
func (q *podAnalysis) driverName(ctx context.Context) string {
	policies, _ := list(ctx, q, "RBLNClusterPolicies", func(l *v1beta1.RBLNClusterPolicyList) []v1beta1.RBLNClusterPolicy { return l.Items })
	if active := config.ActivePolicy(policies); active != nil {
		return cmp.Or(active.Spec.DRAKubeletPlugin.DriverName, rbln.DRADriver)
	}
	return rbln.DRADriver
}

// fleet is what could be read of the cluster. Its maps are by node name.
type fleet struct {
	nodes     []corev1.Node
	rblnNodes map[string]*v1alpha1.RBLNNode
	devices   map[string][]resourcev1.Device
	// holders names the claim that each device is allocated to.
	holders map[deviceID]string
	rules   []resourcev1.DeviceTaintRule

	reportsRead, slicesRead, claimsRead bool
}

type deviceID struct{ node, name string }

// readFleet returns nil if the nodes cannot be read. It still tries the rest, so that one run names
// all the rights that are missing.
func (q *podAnalysis) readFleet(ctx context.Context, wanted *demand) *fleet {
	f := &fleet{rblnNodes: map[string]*v1alpha1.RBLNNode{}, devices: map[string][]resourcev1.Device{}, holders: map[deviceID]string{}}
	nodes, nodesRead := list(ctx, q, "Nodes", func(l *corev1.NodeList) []corev1.Node { return l.Items })
	rblnNodes, reportsRead := list(ctx, q, "RBLNNodes", func(l *v1alpha1.RBLNNodeList) []v1alpha1.RBLNNode { return l.Items })
	f.nodes, f.reportsRead = nodes, reportsRead
	for i := range rblnNodes {
		f.rblnNodes[rblnNodes[i].Name] = &rblnNodes[i]
	}
	if wanted.claims || slices.ContainsFunc(wanted.limits, func(l limit) bool { return l.mapped != nil }) {
		q.readDevices(ctx, f)
	}
	if !nodesRead {
		return nil
	}
	return f
}

func (q *podAnalysis) readDevices(ctx context.Context, f *fleet) {
	published, slicesRead := list(ctx, q, "ResourceSlices", func(l *resourcev1.ResourceSliceList) []resourcev1.ResourceSlice { return l.Items },
		client.MatchingFields{resourcev1.ResourceSliceSelectorDriver: q.driver})
	newest := map[string]int64{}
	for _, slice := range published {
		newest[slice.Spec.Pool.Name] = max(newest[slice.Spec.Pool.Name], slice.Spec.Pool.Generation)
	}
	for _, slice := range published {
		if pool := slice.Spec.Pool; pool.Generation == newest[pool.Name] {
			f.devices[pool.Name] = append(f.devices[pool.Name], slice.Spec.Devices...)
		}
	}
	claims, claimsRead := list(ctx, q, "ResourceClaims of all namespaces", func(l *resourcev1.ResourceClaimList) []resourcev1.ResourceClaim { return l.Items })
	for _, claim := range claims {
		if claim.Status.Allocation == nil {
			continue
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			if result.Driver == q.driver && !ptr.Deref(result.AdminAccess, false) {
				f.holders[deviceID{result.Pool, result.Device}] = "claim " + claim.Namespace + "/" + claim.Name
			}
		}
	}
	f.slicesRead, f.claimsRead, f.rules = slicesRead, claimsRead, q.readTaintRules(ctx)
}

// readTaintRules takes the newest version that is served. The fields used here are the same in all.
func (q *podAnalysis) readTaintRules(ctx context.Context) []resourcev1.DeviceTaintRule {
	for _, version := range []string{"v1", "v1beta2", "v1alpha3"} {
		var raw unstructured.UnstructuredList
		raw.SetGroupVersionKind(schema.GroupVersionKind{Group: resourcev1.GroupName, Version: version, Kind: "DeviceTaintRuleList"})
		err := q.reader.List(ctx, &raw)
		if kube.Absent(err) {
			continue
		}
		var rules resourcev1.DeviceTaintRuleList
		if err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(raw.UnstructuredContent(), &rules)
		}
		if err != nil {
			q.unread("DeviceTaintRules", err)
		}
		return rules.Items
	}
	return nil
}
