package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/rbln"
)

// RecordName names the ConfigMap that holds the cluster's choice of API. It has no owner
// and Helm does not render it, so that it outlasts the policy and the release.
const RecordName = "rbln-api-choice"

// ErrBadRecord means that the record was edited into something that names no API.
var ErrBadRecord = errors.New("ConfigMap " + RecordName + " names no API: set its key api to dra or device-plugin")

// ReadRecord returns the cluster's recorded choice, or the zero Choice if there is none.
func ReadRecord(ctx context.Context, c client.Reader, namespace string) (Choice, error) {
	record := &corev1.ConfigMap{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: RecordName}, record); err != nil {
		return Choice{}, client.IgnoreNotFound(err)
	}
	api := parseAPI(record.Data["api"])
	if api == "" {
		return Choice{}, ErrBadRecord
	}
	// The reason's key is the API that it explains, so that an edit of api leaves no false reason.
	return Choice{API: api, Reason: cmp.Or(record.Data[reasonKey(api)], "set in ConfigMap "+RecordName)}, nil
}

func reasonKey(api v1alpha1.API) string { return "reason." + string(api) }

// MakeRecord makes the cluster's choice and records it. It never replaces a record.
func MakeRecord(ctx context.Context, c client.Client, namespace string, rules Rules) (Choice, error) {
	// A cache's List waits until it has synced, so no node is missed.
	var nodes corev1.NodeList
	var reports v1alpha1.RBLNNodeList
	if err := errors.Join(c.List(ctx, &nodes, client.UnsafeDisableDeepCopy), c.List(ctx, &reports, client.UnsafeDisableDeepCopy)); err != nil {
		return Choice{}, fmt.Errorf("list nodes: %w", err)
	}
	choice := rules.firstChoice(nodes.Items, reports.Items)
	if err := c.Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: RecordName, Labels: map[string]string{rbln.NameLabel: rbln.Name}},
		Data:       map[string]string{"api": string(choice.API), reasonKey(choice.API): choice.Reason},
	}); err != nil {
		return Choice{}, fmt.Errorf("record the choice of API in ConfigMap %s: %w", RecordName, err)
	}
	log.FromContext(ctx).Info("Recorded the cluster's API", "api", choice.API, "reason", choice.Reason)
	return choice, nil
}

func (r Rules) firstChoice(nodes []corev1.Node, reports []v1alpha1.RBLNNode) Choice {
	// Dropping the value that the cluster was installed with then moves no node.
	if asked := r.Asked(); asked.API == v1alpha1.APIDevicePlugin || asked.API == v1alpha1.APIDRA && r.Capabilities.DRA {
		return Choice{API: asked.API, Reason: "the enabled values asked for it at the time"}
	}
	if !r.Capabilities.DRA {
		return Choice{API: v1alpha1.APIDevicePlugin, Reason: "the cluster did not serve resource.k8s.io/v1 at the time"}
	}

	given := make(map[string]v1alpha1.API, len(reports))
	for i := range reports {
		if reports[i].Spec.Workload != v1alpha1.WorkloadVMPassthrough { // the sandbox plugin says nothing about containers
			given[reports[i].Name] = reports[i].Spec.API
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
