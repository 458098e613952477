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
	"rbln-npu-operator/pkg/internal/inspect/survey"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Read describes the NPU nodes whose Node matches the selector. Only RBLNNodes must be readable,
// and Nodes if the selector is not empty.
func Read(ctx context.Context, reader client.Reader, selector labels.Selector) (Fleet, error) {
	reports, err := survey.List[v1alpha1.RBLNNode, v1alpha1.RBLNNodeList](ctx, reader)
	if err != nil {
		return Fleet{}, survey.Explain("rblnnodes", err)
	}
	around := readAround(ctx, reader, []client.ListOption{client.MatchingLabelsSelector{Selector: selector}}, nil)
	if !selector.Empty() {
		if around.nodesErr != nil {
			return Fleet{}, survey.Explain("nodes, whose labels --selector needs", around.nodesErr)
		}
		matched := map[string]bool{}
		for _, node := range around.nodes {
			matched[node.Name] = true
		}
		reports = slices.DeleteFunc(reports, func(report *v1alpha1.RBLNNode) bool { return !matched[report.Name] })
	}
	return around.fleet(reports), ctx.Err()
}

// ReadNode describes one node.
func ReadNode(ctx context.Context, reader client.Reader, name string) (Fleet, error) {
	name = strings.ToLower(strings.TrimSpace(name))
	name = name[strings.LastIndex(name, "/")+1:] // as in node/NAME, which kubectl get -o name prints
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return Fleet{}, fmt.Errorf("%q is not a node's name: 'kubectl rbln status' lists the NPU nodes", name)
	}
	report, key := &v1alpha1.RBLNNode{}, client.ObjectKey{Name: name}
	switch err := reader.Get(ctx, key, report); {
	case apierrors.IsNotFound(err) && !meta.IsNoMatchError(err):
		if reader.Get(ctx, key, &corev1.Node{}) == nil {
			return Fleet{}, fmt.Errorf("node %q has no NPU that the operator manages: if it should, run 'kubectl rbln doctor'", name)
		}
		return Fleet{}, fmt.Errorf("there is no NPU node %q: 'kubectl rbln status' lists them", name)
	case err != nil:
		return Fleet{}, survey.Explain("rblnnodes", err)
	}
	around := readAround(ctx, reader,
		[]client.ListOption{client.MatchingFields{"metadata.name": name}}, []client.ListOption{client.MatchingFields{"spec.nodeName": name}})
	return around.fleet([]*v1alpha1.RBLNNode{report}), ctx.Err()
}

// surroundings refine the reports, as far as the user may read them.
type surroundings struct {
	nodes                          []*corev1.Node
	agents                         []*corev1.Pod
	claims                         []*resourcev1.ResourceClaim
	nodesErr, agentsErr, claimsErr error
}

func readAround(ctx context.Context, reader client.Reader, nodes, agents []client.ListOption) (s surroundings) {
	agents = append(agents, client.MatchingLabels{rbln.NameLabel: rbln.Name, rbln.ComponentLabel: rbln.Agent})
	var group sync.WaitGroup
	group.Go(func() { s.nodes, s.nodesErr = survey.List[corev1.Node, corev1.NodeList](ctx, reader, nodes...) })
	group.Go(func() { s.agents, s.agentsErr = survey.List[corev1.Pod, corev1.PodList](ctx, reader, agents...) })
	group.Go(func() {
		s.claims, s.claimsErr = survey.List[resourcev1.ResourceClaim, resourcev1.ResourceClaimList](ctx, reader)
	})
	group.Wait()
	return s
}

func (s surroundings) fleet(reports []*v1alpha1.RBLNNode) Fleet {
	fleet, allocated, usesDRA := Fleet{Nodes: []Node{}}, allocations(s.claims), false
	for _, seen := range survey.Join(reports, s.nodes, s.agents, s.agentsErr == nil) {
		node := describe(seen, allocated)
		fleet.Nodes = append(fleet.Nodes, node)
		fleet.Summary.add(node.Counts)
		usesDRA = usesDRA || seen.Report.Status.API == v1alpha1.APIDRA
	}
	slices.SortFunc(fleet.Nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	note := func(resource string, err error, consequence string) {
		if apierrors.IsForbidden(err) {
			fleet.Notes = append(fleet.Notes, fmt.Sprintf("You may not list %s, so %s.", resource, consequence))
		} else if err != nil {
			fleet.Notes = append(fleet.Notes, prose.Printable(fmt.Sprintf("Listing %s failed, so %s: %v", resource, consequence, err)))
		}
	}
	note("nodes", s.nodesErr, "a node that is down or cordoned may show free chips")
	note("pods in all namespaces", s.agentsErr, "a node whose agent is down may show free chips")
	if usesDRA {
		note("resourceclaims in all namespaces", s.claimsErr, "claims' pods are left out, and a chip shows as free until its claim is prepared")
	}
	return fleet
}
