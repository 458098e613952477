package kube

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

// pageSize is how many objects of a kind are in memory untrimmed. An untrimmed Node takes about 50 KiB.
const pageSize = 50

// NewInformerFunc is what a cache makes its informers with.
type NewInformerFunc = func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

// PagingInformer makes informers that hold only the objects that keep accepts. keep must read only fields that never
// change.
//
// The informers list in pages and trim each page, for API servers that do not stream lists, as most before Kubernetes
// 1.34. On such a server, a plain informer would get all Nodes in one answer, and trim them only after decoding the
// last Node.
func PagingInformer(trim toolscache.TransformFunc, keep func(runtime.Object) bool) NewInformerFunc {
	return func(
		source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers,
	) toolscache.SharedIndexInformer {
		server := toolscache.ToListerWatcherWithContext(source)
		pages := pager.ListPager{PageFn: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			page, err := server.ListWithContext(ctx, options)
			if err != nil {
				return nil, err
			}
			return page, shrink(page, trim, keep)
		}}
		return toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				options.ResourceVersion, options.Limit = "", pageSize // The server ignores the limit at version 0.
				all, _, err := pages.ListWithAlloc(ctx, options)
				return all, err
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				events, err := server.WatchWithContext(ctx, options)
				if err != nil {
					return nil, err
				}
				return watch.Filter(events, func(event watch.Event) (watch.Event, bool) {
					return event, event.Type == watch.Bookmark || event.Type == watch.Error || keep(event.Object)
				}), nil
			},
		}, kind, resync, indexers)
	}
}

func shrink(page runtime.Object, trim toolscache.TransformFunc, keep func(runtime.Object) bool) error {
	items, err := meta.ExtractList(page)
	if err != nil {
		return err
	}
	items = slices.DeleteFunc(items, func(item runtime.Object) bool { return !keep(item) })
	for _, item := range items {
		if _, err := trim(item); err != nil {
			return err
		}
	}
	return meta.SetList(page, items)
}
