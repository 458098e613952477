// Package crds brings a cluster's CRDs up to this release, which Helm does only on a first install.
package crds

import (
	"context"
	"fmt"
	"io/fs"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/chart"
)

// fieldManager is the name under which the vendor applies its CRDs. Using the same name drops the fields that only the
// vendor's CRDs had.
const fieldManager = "rbln-npu-operator-crd"

// Apply applies the chart's CRDs over whatever others have set, and waits until they are served.
func Apply(ctx context.Context, config *rest.Config) error {
	scheme := runtime.NewScheme()
	if err := apiextensionsv1.AddToScheme(scheme); err != nil {
		return fmt.Errorf("register types: %w", err)
	}
	c, err := client.New(config, client.Options{Scheme: scheme, FieldOwner: fieldManager})
	if err != nil {
		return fmt.Errorf("connect to the cluster: %w", err)
	}
	files, err := fs.Glob(chart.CRDs, "crds/*.yaml")
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := apply(ctx, c, file); err != nil {
			return err
		}
	}
	return nil
}

func apply(ctx context.Context, c client.Client, file string) error {
	manifest, err := chart.CRDs.ReadFile(file)
	if err != nil {
		return err
	}
	crd := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(manifest, crd); err != nil {
		return fmt.Errorf("decode %s: %w", file, err)
	}
	name := crd.GetName()
	if err := c.Apply(ctx, client.ApplyConfigurationFromUnstructured(crd), client.ForceOwnership); err != nil {
		return fmt.Errorf("apply CRD %s: %w", name, err)
	}
	if err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		var live apiextensionsv1.CustomResourceDefinition
		err := c.Get(ctx, client.ObjectKey{Name: name}, &live)
		return apihelpers.IsCRDConditionTrue(&live, apiextensionsv1.Established), err
	}); err != nil {
		return fmt.Errorf("wait until CRD %s is served: %w", name, err)
	}
	log.FromContext(ctx).Info("Applied CRD", "crd", name, "generation", crd.GetGeneration())
	return nil
}
