package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Read describes the NPU nodes whose Node matches the selector. It fails only if it cannot list the RBLNNodes, or if
// the selector is not empty and it cannot list the Nodes.
func Read(ctx context.Context, reader client.Reader, selector labels.Selector) (Fleet, error) {
	rblnNodes, err := clusterinfo.List[v1alpha1.RBLNNode, v1alpha1.RBLNNodeList](ctx, reader)
	if err != nil {
		return Fleet{}, clusterinfo.ExplainReadError("rblnnodes", err)
	}
	nodeOptions := []client.ListOption{client.MatchingLabelsSelector{Selector: selector}}
	related := readRelated(ctx, reader, nodeOptions, nil)
	if !selector.Empty() {
		if related.nodesErr != nil {
			return Fleet{}, clusterinfo.ExplainReadError("nodes, whose labels --selector needs", related.nodesErr)
		}
		matched := map[string]bool{}
		for _, node := range related.nodes {
			matched[node.Name] = true
		}
		rblnNodes = slices.DeleteFunc(rblnNodes, func(rblnNode *v1alpha1.RBLNNode) bool { return !matched[rblnNode.Name] })
	}
	return related.fleet(rblnNodes), ctx.Err()
}

// ReadNode describes one node.
func ReadNode(ctx context.Context, reader client.Reader, name string) (Fleet, error) {
	name = strings.ToLower(strings.TrimSpace(name))
	name = name[strings.LastIndex(name, "/")+1:] // Accept node/NAME, which `kubectl get -o name` prints.
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return Fleet{}, fmt.Errorf("%q is not a node's name: 'kubectl rbln status' lists the NPU nodes", name)
	}
	rblnNode, key := &v1alpha1.RBLNNode{}, client.ObjectKey{Name: name}
	switch err := reader.Get(ctx, key, rblnNode); {
	case apierrors.IsNotFound(err) && !meta.IsNoMatchError(err):
		if reader.Get(ctx, key, &corev1.Node{}) == nil {
			return Fleet{}, fmt.Errorf("node %q has no NPU that the operator manages: "+
				"if it should, run 'kubectl rbln doctor'", name)
		}
		return Fleet{}, fmt.Errorf("there is no NPU node %q: 'kubectl rbln status' lists them", name)
	case err != nil:
		return Fleet{}, clusterinfo.ExplainReadError("rblnnodes", err)
	}
	related := readRelated(ctx, reader,
		[]client.ListOption{client.MatchingFields{"metadata.name": name}},
		[]client.ListOption{client.MatchingFields{"spec.nodeName": name}})
	return related.fleet([]*v1alpha1.RBLNNode{rblnNode}), ctx.Err()
}

// relatedObjects add detail to what the RBLNNodes say. Each list has its own error, because the user may lack the right
// to read it.
type relatedObjects struct {
	nodes                                       []*corev1.Node
	agents                                      []*corev1.Pod
	claims                                      []*resourcev1.ResourceClaim
	policies                                    v1beta1.RBLNClusterPolicyList
	nodesErr, agentsErr, claimsErr, policiesErr error
}

func readRelated(ctx context.Context, reader client.Reader, nodes, agents []client.ListOption) (related relatedObjects) {
	agents = append(agents, client.MatchingLabels{rbln.NameLabel: rbln.Name, rbln.ComponentLabel: rbln.Agent})
	var group sync.WaitGroup
	group.Go(func() {
		related.nodes, related.nodesErr = clusterinfo.List[corev1.Node, corev1.NodeList](ctx, reader, nodes...)
	})
	group.Go(func() {
		related.agents, related.agentsErr = clusterinfo.List[corev1.Pod, corev1.PodList](ctx, reader, agents...)
	})
	group.Go(func() {
		related.claims, related.claimsErr = clusterinfo.List[resourcev1.ResourceClaim, resourcev1.ResourceClaimList](ctx, reader)
	})
	group.Go(func() { related.policiesErr = reader.List(ctx, &related.policies) })
	group.Wait()
	return related
}

func (related relatedObjects) fleet(rblnNodes []*v1alpha1.RBLNNode) Fleet {
	fleet := Fleet{Nodes: []Node{}, DriverName: rbln.DRADriver}
	if policy := config.ActivePolicy(related.policies.Items); policy != nil {
		fleet.DriverName = config.DriverName(&policy.Spec)
	}
	allocated := allocations(related.claims, fleet.DriverName)
	usesDRA := false
	for _, info := range clusterinfo.Join(rblnNodes, related.nodes, related.agents, related.agentsErr == nil) {
		node := describeNode(info, allocated)
		node.markDrained(info)
		fleet.Nodes = append(fleet.Nodes, node)
		fleet.Summary.add(node.Counts)
		usesDRA = usesDRA || info.RBLNNode.Status.API == v1alpha1.APIDRA
	}
	slices.SortFunc(fleet.Nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	note := func(resource string, err error, consequence string) {
		if apierrors.IsForbidden(err) {
			fleet.Notes = append(fleet.Notes, fmt.Sprintf("You may not list %s, so %s.", resource, consequence))
		} else if err != nil {
			fleet.Notes = append(fleet.Notes,
				prose.Printable(fmt.Sprintf("Listing %s failed, so %s: %v", resource, consequence, err)))
		}
	}
	note("nodes", related.nodesErr, "a node that is down may show free chips")
	note("pods in all namespaces", related.agentsErr, "a node whose agent is down may show free chips")
	if usesDRA {
		note("resourceclaims in all namespaces", related.claimsErr,
			"claims' pods are left out, and a chip shows as free until its claim is prepared")
		note("rblnclusterpolicies", related.policiesErr, "the DRA driver is taken to be "+rbln.DRADriver)
	}
	return fleet
}
