package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// vendorComponents are the DaemonSets of the vendor's operator whose jobs the agent does. The policy
// owns them and outlasts a helm upgrade, so nothing else would remove them.
var vendorComponents = []string{
	"rbln-device-plugin", "rbln-dra-kubelet-plugin", "rbln-sandbox-device-plugin", "rbln-vfio-manager", "rbln-container-toolkit",
	"rbln-metrics-exporter", "rbln-npu-feature-discovery", "rbln-operator-validator", "rbln-daemon",
}

func isVendorComponent(set client.Object) bool {
	owner := metav1.GetControllerOf(set)
	return slices.Contains(vendorComponents, set.GetName()) && owner != nil && owner.Kind == "RBLNClusterPolicy"
}

func (r *reconciler) removeVendorComponents(ctx context.Context) error {
	var sets appsv1.DaemonSetList
	errs := []error{r.client.List(ctx, &sets, client.InNamespace(r.agent.Namespace), client.UnsafeDisableDeepCopy)}
	for i := range sets.Items {
		set := &sets.Items[i]
		if !isVendorComponent(set) || set.DeletionTimestamp != nil {
			continue
		}
		if err := r.client.Delete(ctx, set.DeepCopy(), client.Preconditions{UID: &set.UID}); client.IgnoreNotFound(err) != nil {
			errs = append(errs, fmt.Errorf("delete the vendor's DaemonSet %s: %w", set.Name, err))
		} else {
			log.FromContext(ctx).Info("Deleted the vendor's DaemonSet", "object", set.Name)
		}
	}
	return errors.Join(errs...)
}
