package driverpool

import (
	"context"
	"fmt"
	"net/http"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/control/metrics"
)

const (
	// nodeWorkers overlaps the round trips to the API server when many nodes change at once.
	nodeWorkers = 8
	// batchDelay gathers the changes of many nodes into one write of the status.
	batchDelay = 500 * time.Millisecond
	// PodsByNode is the cache's index of pods by the node that they are for.
	PodsByNode = "driverpool.node"
)

// Options hold the settings that come from the installation.
type Options struct {
	config.Install
	// Registries carries the check for driver images. Nil turns the check off.
	Registries http.RoundTripper
	// OpenShift says that the cluster runs OpenShift.
	OpenShift bool
	// Adopter is required.
	Adopter Adopter
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func request(name string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Name: name}}
}

// Register adds two reconcilers to a manager. The node reconciler assigns each node, and the driver reconciler keeps
// each RBLNDriver from the summaries of its nodes.
func Register(ctx context.Context, mgr manager.Manager, fleet *metrics.Fleet, options Options) error {
	podNode := func(object client.Object) []string {
		if node := NodeOf(object.(*corev1.Pod)); node != "" {
			return []string{node}
		}
		return nil
	}
	if err := mgr.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, PodsByNode, podNode); err != nil {
		return fmt.Errorf("index pods: %w", err)
	}

	changed := make(chan event.TypedGenericEvent[string], 1024)
	wake := func(driver string) {
		select {
		case changed <- event.TypedGenericEvent[string]{Object: driver}:
		case <-ctx.Done():
		}
	}
	c, summaries, events := mgr.GetClient(), newNodeSummaries(), kube.Recorder(mgr)
	fleet.CountNodesWith(summaries.countNodes)
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})

	laterSpec := builder.WithPredicates(kube.AfterStart, predicate.GenerationChangedPredicate{})
	nodes := &nodeReconciler{
		client: c, events: events, namespace: options.Namespace, adopter: options.Adopter, summaries: summaries, wake: wake,
	}
	allNodes := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		return kube.NodeRequests(ctx, c, nil)
	})
	nodeOfPod := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, pod client.Object) (requests []reconcile.Request) {
		for _, node := range podNode(pod) {
			requests = append(requests, request(node))
		}
		return requests
	})
	err := builder.ControllerManagedBy(mgr).Named("driver-node").
		WithOptions(controller.Options{MaxConcurrentReconciles: nodeWorkers}).
		For(&corev1.Node{}).
		Watches(&v1alpha1.RBLNNode{}, &handler.EnqueueRequestForObject{}).
		Watches(&v1alpha1.RBLNDriver{}, allNodes, laterSpec).
		Watches(&v1beta1.RBLNClusterPolicy{}, allNodes, laterSpec).
		Watches(&corev1.Pod{}, nodeOfPod).
		// A new DaemonSet settles which platform its pool's name stands for.
		Watches(&appsv1.DaemonSet{}, handler.Funcs{CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) {
			if pool := e.Object.GetLabels()[PoolLabel]; pool != "" && !e.IsInInitialList {
				for _, node := range kube.NodeRequests(ctx, c, client.MatchingLabels{NodePoolLabel: pool}) {
					q.Add(node)
				}
			}
		}}).
		Complete(nodes)
	if err != nil {
		return err
	}

	drivers := &driverReconciler{
		client: c, live: mgr.GetAPIReader(), applier: kube.NewApplier(c), events: events, options: options,
		summaries: summaries, fleet: fleet, warned: map[string]warnings{},
		imageChecker: &imageChecker{
			transport: options.Registries, secrets: mgr.GetAPIReader(), namespace: options.Namespace,
			now: time.Now, answered: wake, checks: map[string]map[string]*check{},
		},
	}
	allDrivers := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
		var list v1alpha1.RBLNDriverList
		if err := c.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
			log.FromContext(ctx).Error(err, "Cannot list RBLNDrivers")
		}
		for i := range list.Items {
			requests = append(requests, request(list.Items[i].Name))
		}
		return requests
	})
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](batchDelay, time.Minute)
	specOrLabelsChanged := predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.LabelChangedPredicate{})
	return builder.ControllerManagedBy(mgr).Named("driver").
		WithOptions(controller.Options{RateLimiter: backoff}).
		For(&v1alpha1.RBLNDriver{}).
		Watches(&v1beta1.RBLNClusterPolicy{}, allDrivers, specChanged).
		Watches(&corev1.Event{}, allDrivers).
		Watches(&appsv1.DaemonSet{}, allDrivers, builder.WithPredicates(specOrLabelsChanged)).
		WatchesRawSource(source.Channel(changed, handler.TypedFuncs[string, reconcile.Request]{
			GenericFunc: func(_ context.Context, e event.TypedGenericEvent[string], q queue) {
				q.AddAfter(request(e.Object), batchDelay)
			},
		})).
		Complete(drivers)
}
