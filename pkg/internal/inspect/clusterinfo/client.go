// Package clusterinfo reads what a cluster knows about its NPUs. Apart from paging, the number of requests does not
// depend on the number of nodes.
package clusterinfo

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/control/kube"
)

const pageSize = 500

// errNotInstalled means that the cluster does not know RBLNNodes.
var errNotInstalled = errors.New("rbln-npu-operator is not installed in this cluster: " +
	"check 'kubectl config current-context', or install the chart")

// List returns all the items, of type T, of a list of type L. It asks for them in pages.
func List[T, L any, PL kube.ListOf[L]](ctx context.Context, reader client.Reader, options ...client.ListOption) ([]*T, error) {
	var items []*T
	for page, err := range kube.Pages[L, PL](ctx, reader, pageSize, options...) {
		if err != nil {
			return nil, err
		}
		if err := meta.EachListItem(page, func(item runtime.Object) error {
			item.(client.Object).SetManagedFields(nil)
			items = append(items, any(item).(*T))
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// ExplainReadError turns the failure to read a resource that a command requires into an error for the user.
func ExplainReadError(resource string, err error) error {
	switch {
	case kube.Absent(err):
		return errNotInstalled
	case apierrors.IsForbidden(err):
		return fmt.Errorf("you may not read %s: ask for a ClusterRole with get and list on them: %w", resource, err)
	}
	return fmt.Errorf("read %s: %w", resource, err)
}
