package takeover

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

// componentSets names the vendor's DaemonSets whose jobs the agent does.
var componentSets = slices.Concat(rbln.VendorPlugins,
	[]string{"rbln-container-toolkit", "rbln-operator-validator", "rbln-metrics-exporter", "rbln-npu-feature-discovery"})

// Components removes the vendor's DaemonSets whose jobs the agent does. It implements policy.Predecessor.
type Components struct {
	Client    client.Client
	Namespace string
}

// Includes reports whether a DaemonSet is one of the vendor's components. It needs two of three signs: the name,
// the policy as owner, and a component's deploy label in the selector. One sign is not enough, because the vendor's
// nameOverride may change the name, and someone may have installed a plugin of that name without the operator.
func (Components) Includes(set *appsv1.DaemonSet) bool {
	named := slices.Contains(componentSets, set.Name)
	owned := slices.ContainsFunc(set.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return owner.Kind == "RBLNClusterPolicy"
	})
	selects := slices.ContainsFunc(componentSets, func(name string) bool {
		return set.Spec.Template.Spec.NodeSelector[rbln.DeployPrefix+strings.TrimPrefix(name, "rbln-")] == "true"
	})
	if owned {
		return named || selects
	}
	return named && selects && len(set.OwnerReferences) == 0
}

// Remove deletes the vendor's components. An agent offers nothing until the components' pods have left its node.
func (c Components) Remove(ctx context.Context) error {
	var sets appsv1.DaemonSetList
	if err := c.Client.List(ctx, &sets, client.InNamespace(c.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("list DaemonSets: %w", err)
	}
	for i := range sets.Items {
		set := &sets.Items[i]
		if !c.Includes(set) || set.DeletionTimestamp != nil {
			continue
		}
		if err := c.Client.Delete(ctx, set.DeepCopy(), client.Preconditions{UID: &set.UID}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete the vendor's DaemonSet %s: %w", set.Name, err)
		}
		log.FromContext(ctx).Info("Deleted the vendor's DaemonSet", "object", set.Name)
	}
	return nil
}
