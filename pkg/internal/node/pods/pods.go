// Package pods follows the pods that are bound to the agent's node.
package pods

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// Watcher caches the node's pods, cut down to what concerns devices. They are shared: do not change them.
type Watcher struct {
	client   kubernetes.Interface
	onNode   fields.Selector
	store    cache.Store
	informer cache.Controller
}

// New returns a watcher that calls changed when a pod comes, changes or goes.
func New(client kubernetes.Interface, node string, changed func()) *Watcher {
	w := &Watcher{client: client, onNode: fields.OneTermEqualSelector("spec.nodeName", node)}
	w.store, w.informer = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "pods", metav1.NamespaceAll, w.onNode),
		ObjectType:    &corev1.Pod{},
		Transform:     trim,
		Handler:       OnAnyChange(changed),
	})
	return w
}

// OnAnyChange adapts a function to an informer.
func OnAnyChange(changed func()) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { changed() },
		UpdateFunc: func(_, _ any) { changed() },
		DeleteFunc: func(any) { changed() },
	}
}

// Run watches until ctx ends.
func (w *Watcher) Run(ctx context.Context) { w.informer.RunWithContext(ctx) }

// Synced reports whether the cache has had the full list.
func (w *Watcher) Synced() bool { return w.informer.HasSynced() }

// Get returns a cached pod, or nil.
func (w *Watcher) Get(namespace, name string) *corev1.Pod {
	object, _, _ := w.store.GetByKey(cache.NewObjectName(namespace, name).String())
	pod, _ := object.(*corev1.Pod)
	return pod
}

// GetByUID returns a cached pod, or nil.
func (w *Watcher) GetByUID(uid string) *corev1.Pod {
	for _, pod := range w.List() {
		if string(pod.UID) == uid {
			return pod
		}
	}
	return nil
}

// List returns the cached pods.
func (w *Watcher) List() []*corev1.Pod {
	var pods []*corev1.Pod
	for _, object := range w.store.List() {
		if pod, ok := object.(*corev1.Pod); ok {
			pods = append(pods, pod)
		}
	}
	return pods
}

// Fresh asks the API server, for a decision that a lagging cache must not make.
func (w *Watcher) Fresh(ctx context.Context, namespace string) ([]*corev1.Pod, error) {
	list, err := w.client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{FieldSelector: w.onNode.String()})
	if err != nil {
		return nil, fmt.Errorf("list the node's pods: %w", err)
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	return pods, nil
}
