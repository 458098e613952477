package config

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/rbln"
)

// FirstChoice returns the API for a cluster that has no recorded choice, from what its nodes already use.
func (r Rules) FirstChoice(nodes []corev1.Node, rblnNodes []v1alpha1.RBLNNode) Choice {
	// Record what the enabled values ask for, so that unsetting those values later moves no node.
	asked := r.Asked()
	getsDRA := asked.API == v1alpha1.APIDRA && r.Capabilities.DRA
	if asked.API == v1alpha1.APIDevicePlugin || getsDRA {
		return Choice{API: asked.API, Reason: "the enabled values asked for it at the time"}
	}
	if !r.Capabilities.DRA {
		return Choice{API: v1alpha1.APIDevicePlugin, Reason: "the cluster did not serve resource.k8s.io/v1 at the time"}
	}

	given := make(map[string]v1alpha1.API, len(rblnNodes))
	for i := range rblnNodes {
		// The API of a VM node says nothing about containers.
		if rblnNodes[i].Spec.Workload != v1alpha1.WorkloadVMPassthrough {
			given[rblnNodes[i].Name] = rblnNodes[i].Spec.API
		}
	}
	following := map[v1alpha1.API]int{}
	serving := ""
	for i := range nodes {
		switch node := &nodes[i]; {
		case node.Labels[APILabel] != "" || kept(node):
			// A node that is an exception says nothing about the other nodes, and its device plugin may be our own.
		case serves(given[node.Name]):
			following[given[node.Name]]++
		case advertises(node):
			// The reason names the first such node by name, whatever the order of the list.
			if serving == "" || node.Name < serving {
				serving = node.Name
			}
		}
	}
	// Nodes have an API without a record only if the record was lost.
	const restored = "the nodes already used it"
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

// advertises reports whether a device plugin serves NPUs on a node. It reads the capacity too, which counts unhealthy
// devices. A resource that lingers at 0 is not served.
func advertises(node *corev1.Node) bool {
	capacity, allocatable := node.Status.Capacity[rbln.Resource], node.Status.Allocatable[rbln.Resource]
	return !capacity.IsZero() || !allocatable.IsZero()
}
