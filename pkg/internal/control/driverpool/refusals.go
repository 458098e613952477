package driverpool

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/refusal"
)

// podRefusals says, by the name of a DaemonSet, what keeps it from creating a pod.
type podRefusals map[string]string

func (r *driverReconciler) readPodRefusals(ctx context.Context, sets []appsv1.DaemonSet) (podRefusals, error) {
	var events corev1.EventList
	if err := r.client.List(ctx, &events, client.InNamespace(r.options.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list the Events of DaemonSets: %w", err)
	}
	found := podRefusals{}
	for i := range sets {
		found[sets[i].Name] = refusal.OfDaemonSet(&sets[i], events.Items)
	}
	return found, nil
}

// of explains why a node lacks the pod that it waits for, or returns nothing.
func (p podRefusals) of(node nodeSummary) string {
	switch {
	case node.wait.lacksPod("driver"):
		return p[poolSetName(node.owner, node.pool.name)]
	case node.wait.lacksPod("RSMD"):
		return p[smdSetName(node.owner)]
	default:
		return ""
	}
}

// noPodYet is the message of a node that lacks a pod for no reason of its own.
func noPodYet(kind string) string {
	return "it has no " + kind + " pod yet: if that lasts, see the DaemonSet's Events"
}

// lacksPod also recognises the message after that of an upgrade.
func (w wait) lacksPod(kind string) bool { return strings.HasSuffix(w.message, noPodYet(kind)) }
