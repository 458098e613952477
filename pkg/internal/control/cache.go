package control

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/cluster"
	"rbln-npu-operator/pkg/internal/control/nodes"
	"rbln-npu-operator/pkg/internal/rbln"
)

// pageSize is how many objects of a kind are in memory untrimmed. A Node takes about 50 KiB then.
const pageSize = 50

// cacheOptions confine the cache to what the reconcilers read. Of pods, those are the operator's own on the nodes.
func cacheOptions(namespace string) (cache.Options, error) {
	components, err := labels.NewRequirement(rbln.ComponentLabel, selection.In,
		[]string{rbln.Agent, rbln.Driver, rbln.SMD, rbln.Reboot})
	if err != nil {
		return cache.Options{}, fmt.Errorf("select the operator's pods: %w", err)
	}
	ours := func() map[string]cache.Config { return map[string]cache.Config{namespace: {}} }
	return cache.Options{
		DefaultTransform: cache.TransformStripManagedFields(),
		NewInformer:      newPagingInformer,
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Node{}:       {Transform: nodes.Trim},
			&v1alpha1.RBLNNode{}: {Transform: nodes.Trim},
			&corev1.Pod{}:        {Namespaces: ours(), Label: labels.NewSelector().Add(*components), Transform: nodes.Trim},
			&corev1.ConfigMap{}:  {Namespaces: ours(), Field: fields.OneTermEqualSelector("metadata.name", cluster.RecordName)},
			&corev1.Service{}:    {Namespaces: ours(), Field: fields.OneTermEqualSelector("metadata.name", cluster.MetricsService)},
			&appsv1.DaemonSet{}:  {Namespaces: ours()},
		},
	}, nil
}

// newPagingInformer is for API servers that do not stream lists, as most before Kubernetes 1.34.
// An informer would get all Nodes in one answer there, and trim them only once it had decoded the last.
func newPagingInformer(source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	server := toolscache.ToListerWatcherWithContext(source)
	pages := pager.ListPager{PageFn: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := server.ListWithContext(ctx, options)
		if err != nil {
			return nil, err
		}
		return page, meta.EachListItem(page, func(item runtime.Object) error {
			_, err := nodes.Trim(item)
			return err
		})
	}}
	return toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
		WatchFuncWithContext: server.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.ResourceVersion, options.Limit = "", pageSize // the server ignores the limit at version 0
			all, _, err := pages.ListWithAlloc(ctx, options)
			return all, err
		},
	}, kind, resync, indexers)
}
