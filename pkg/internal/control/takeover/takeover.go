// Package takeover holds the two hooks that run before Helm upgrades the vendor's release to this chart:
// one says whether that is safe for the running pods, and one takes the vendor's operator out of the way.
package takeover

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/cluster"
)

const (
	policyName = "rbln-cluster-policy"
	pageSize   = 250
)

// Release names the vendor's Helm release.
type Release struct{ Name, Namespace string }

func (r Release) owns(object metav1.Object) bool {
	annotations := object.GetAnnotations()
	return annotations["meta.helm.sh/release-name"] == r.Name && annotations["meta.helm.sh/release-namespace"] == r.Namespace
}

// connect returns a client, and the vendor's policy.
func connect(ctx context.Context, config *rest.Config) (client.Client, *v1beta1.RBLNClusterPolicy, error) {
	scheme := runtime.NewScheme()
	types := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, resourcev1.AddToScheme, v1alpha1.AddToScheme, v1beta1.AddToScheme)
	if err := types.AddToScheme(scheme); err != nil {
		return nil, nil, fmt.Errorf("register types: %w", err)
	}
	c, err := client.New(config, client.Options{Scheme: scheme, FieldOwner: cluster.TakeoverFieldOwner})
	if err != nil {
		return nil, nil, fmt.Errorf("connect to the cluster: %w", err)
	}
	policy := &v1beta1.RBLNClusterPolicy{}
	if err := c.Get(ctx, client.ObjectKey{Name: policyName}, policy); err != nil {
		return nil, nil, fmt.Errorf("read the vendor's policy: %w", err)
	}
	return c, policy, nil
}
