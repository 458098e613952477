// Package kubelet tells what the node's kubelet has: the pods that are bound to it, and the devices that it has given their containers.
package kubelet

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// PodWatcher caches the node's pods, cut down to what concerns devices. They are shared: do not change them.
type PodWatcher struct {
	client   kubernetes.Interface
	onNode   fields.Selector
	store    cache.Store
	informer cache.Controller
}

// NewPodWatcher returns a watcher that calls changed when a pod comes, changes or goes.
func NewPodWatcher(client kubernetes.Interface, node string, changed func()) *PodWatcher {
	w := &PodWatcher{client: client, onNode: fields.OneTermEqualSelector("spec.nodeName", node)}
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
func (w *PodWatcher) Run(ctx context.Context) { w.informer.RunWithContext(ctx) }

// Synced reports whether the cache has had the full list.
func (w *PodWatcher) Synced() bool { return w.informer.HasSynced() }

// Get returns a cached pod, or nil.
func (w *PodWatcher) Get(namespace, name string) *corev1.Pod {
	object, _, _ := w.store.GetByKey(cache.NewObjectName(namespace, name).String())
	pod, _ := object.(*corev1.Pod)
	return pod
}

// GetByUID returns a cached pod, or nil.
func (w *PodWatcher) GetByUID(uid string) *corev1.Pod {
	for _, pod := range w.List() {
		if string(pod.UID) == uid {
			return pod
		}
	}
	return nil
}

// List returns the cached pods.
func (w *PodWatcher) List() []*corev1.Pod {
	var pods []*corev1.Pod
	for _, object := range w.store.List() {
		if pod, ok := object.(*corev1.Pod); ok {
			pods = append(pods, pod)
		}
	}
	return pods
}

// Fresh asks the API server, for a decision that a lagging cache must not make.
func (w *PodWatcher) Fresh(ctx context.Context, namespace string) ([]*corev1.Pod, error) {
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
