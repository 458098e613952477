package policy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/internal/rbln"
)

// vendorSets names the vendor's DaemonSets whose jobs the agent does.
var vendorSets = slices.Concat(rbln.VendorPlugins,
	[]string{"rbln-container-toolkit", "rbln-operator-validator", "rbln-metrics-exporter", "rbln-npu-feature-discovery"})

// isVendors wants two of three signs: the name, the policy as owner, and a component's deploy label in the
// selector. The vendor's nameOverride may change the first, and someone may have installed a plugin of that name on its own.
func isVendors(set *appsv1.DaemonSet) bool {
	named := slices.Contains(vendorSets, set.Name)
	owned := slices.ContainsFunc(set.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "RBLNClusterPolicy" })
	selects := slices.ContainsFunc(vendorSets, func(name string) bool {
		return set.Spec.Template.Spec.NodeSelector[rbln.DeployPrefix+strings.TrimPrefix(name, "rbln-")] == "true"
	})
	return owned && (named || selects) || named && selects && len(set.OwnerReferences) == 0
}

// removeVendors deletes the vendor's components. An agent offers nothing until their pods have left its node.
func (r *reconciler) removeVendors(ctx context.Context) error {
	var sets appsv1.DaemonSetList
	if err := r.client.List(ctx, &sets, client.InNamespace(r.install.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("list DaemonSets: %w", err)
	}
	for i := range sets.Items {
		set := &sets.Items[i]
		if !isVendors(set) || set.DeletionTimestamp != nil {
			continue
		}
		if err := r.client.Delete(ctx, set.DeepCopy(), client.Preconditions{UID: &set.UID}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete the vendor's DaemonSet %s: %w", set.Name, err)
		}
		log.FromContext(ctx).Info("Deleted the vendor's DaemonSet", "object", set.Name)
	}
	return nil
}
