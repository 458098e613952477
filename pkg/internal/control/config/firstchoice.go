package config

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/rbln"
)

// FirstChoice returns the API for a cluster that has no recorded choice, from what its nodes already use.
func (r Rules) FirstChoice(nodes []corev1.Node, rblnNodes []v1alpha1.RBLNNode) Choice {
	// Dropping the value that the cluster was installed with then moves no node.
	if asked := r.Asked(); asked.API == v1alpha1.APIDevicePlugin || asked.API == v1alpha1.APIDRA && r.Capabilities.DRA {
		return Choice{API: asked.API, Reason: "the enabled values asked for it at the time"}
	}
	if !r.Capabilities.DRA {
		return Choice{API: v1alpha1.APIDevicePlugin, Reason: "the cluster did not serve resource.k8s.io/v1 at the time"}
	}

	given := make(map[string]v1alpha1.API, len(rblnNodes))
	for i := range rblnNodes {
		if rblnNodes[i].Spec.Workload != v1alpha1.WorkloadVMPassthrough { // the sandbox plugin says nothing about containers
			given[rblnNodes[i].Name] = rblnNodes[i].Spec.API
		}
	}
	following := map[v1alpha1.API]int{}
	serving := ""
	for i := range nodes {
		switch node := &nodes[i]; {
		case node.Labels[APILabel] != "" || kept(node):
			// An exception says nothing about the rest, and its device plugin may be ours.
		case serves(given[node.Name]):
			following[given[node.Name]]++
		case advertises(node) && (serving == "" || node.Name < serving):
			serving = node.Name
		}
	}
	const restored = "the nodes already used it" // so the record was lost
	switch {
	case following[v1alpha1.APIDRA] > following[v1alpha1.APIDevicePlugin]:
		return Choice{API: v1alpha1.APIDRA, Reason: restored}
	case following[v1alpha1.APIDevicePlugin] > 0:
		return Choice{API: v1alpha1.APIDevicePlugin, Reason: restored}
	case serving != "":
		return Choice{API: v1alpha1.APIDevicePlugin, Reason: fmt.Sprintf("node %s already served %s", serving, rbln.Resource)}
	default:
		return Choice{API: v1alpha1.APIDRA, Reason: "the cluster served resource.k8s.io/v1, and no node served " + rbln.Resource}
	}
}

// advertises goes by capacity too, which counts unhealthy devices. A name that lingers at 0 is not served.
func advertises(node *corev1.Node) bool {
	capacity, allocatable := node.Status.Capacity[rbln.Resource], node.Status.Allocatable[rbln.Resource]
	return !capacity.IsZero() || !allocatable.IsZero()
}
