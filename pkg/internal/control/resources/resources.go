// Package resources applies the chart's policy and drivers from the controller's pod. kubectl looks every kind up before it
// applies anything, so it cannot create a CRD and a resource of that kind in one pass.
package resources

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/internal/control/kube"
)

// fieldManager is that of kubectl apply --server-side, so that an installation can change between the two ways and still
// lose the fields that its values no longer set.
const fieldManager = "kubectl"

// Apply applies resources, each given as JSON. It waits up to timeout for each kind to be served.
func Apply(ctx context.Context, config *rest.Config, manifests []string, timeout time.Duration) error {
	c, err := kube.Connect(config, fieldManager)
	if err != nil {
		return err
	}
	for i, manifest := range manifests {
		resource := &unstructured.Unstructured{}
		if err := resource.UnmarshalJSON([]byte(manifest)); err != nil {
			return fmt.Errorf("resource %d is not a Kubernetes object in JSON: %w", i+1, err)
		}
		kind, name := resource.GetKind(), resource.GetName()
		served, err := kube.Await(ctx, timeout, func() (bool, error) {
			err := c.Apply(ctx, client.ApplyConfigurationFromUnstructured(resource), client.ForceOwnership)
			return err == nil, kube.IgnoreAbsent(err)
		})
		if err != nil {
			return fmt.Errorf("apply %s %s: %w", kind, name, err)
		}
		if !served {
			return fmt.Errorf("the cluster has no CRD for %s %s: render the chart with --include-crds", kind, name)
		}
		log.FromContext(ctx).Info("Applied resource", "kind", kind, "name", name)
	}
	return nil
}
