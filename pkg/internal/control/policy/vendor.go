package policy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/internal/control/cluster"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/internal/rbln"
)

// vendorSets names the vendor's DaemonSets whose jobs the agent does.
var vendorSets = slices.Concat(rbln.VendorPlugins,
	[]string{"rbln-container-toolkit", "rbln-operator-validator", "rbln-metrics-exporter", "rbln-npu-feature-discovery"})

// isVendors leaves out a DaemonSet of such a name that someone has installed apart from the vendor's operator.
func isVendors(set *appsv1.DaemonSet) bool {
	if !slices.Contains(vendorSets, set.Name) {
		return false
	}
	for key := range set.Spec.Template.Spec.NodeSelector {
		if strings.HasPrefix(key, cluster.DeployPrefix) && len(set.OwnerReferences) == 0 {
			return true
		}
	}
	return slices.ContainsFunc(set.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "RBLNClusterPolicy" })
}

// removeVendors deletes the vendor's components. An agent offers nothing until their pods have left its node.
func (r *reconciler) removeVendors(ctx context.Context) error {
	for _, name := range vendorSets {
		set := &appsv1.DaemonSet{}
		if err := r.client.Get(ctx, client.ObjectKey{Namespace: r.install.Namespace, Name: name}, set); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("read DaemonSet %s: %w", name, err)
		}
		if !isVendors(set) || set.DeletionTimestamp != nil {
			continue
		}
		if err := r.client.Delete(ctx, set, client.Preconditions{UID: &set.UID}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete the vendor's DaemonSet %s: %w", name, err)
		}
		log.FromContext(ctx).Info("Deleted the vendor's DaemonSet", "object", name)
	}
	return nil
}
