// Package takeover holds what the controller knows of the vendor's operator:
//
//   - two hooks that run before Helm upgrades the vendor's release to this chart. Check says whether
//     that is safe for the running pods, and Begin takes the vendor's operator out of the way;
//   - Components, which removes the vendor's DaemonSets whose jobs the agent does;
//   - Drivers, which adopts the vendor's driver DaemonSets with their running pods;
//   - HandBack, which readies the cluster for a rollback to the vendor's release.
//
// The reconcilers declare interfaces for what they need from here, and package control connects the two.
package takeover

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/kube"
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
	c, err := kube.Connect(config, kube.TakeoverFieldOwner)
	if err != nil {
		return nil, nil, err
	}
	policy := &v1beta1.RBLNClusterPolicy{}
	if err := c.Get(ctx, client.ObjectKey{Name: policyName}, policy); err != nil {
		return nil, nil, fmt.Errorf("read the vendor's policy: %w", err)
	}
	return c, policy, nil
}
