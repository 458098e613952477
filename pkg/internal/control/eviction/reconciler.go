// Package eviction evicts the pods on NPUs that stay dead, where the policy asks for that.
package eviction

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/kubectl/pkg/drain"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/cluster"
	"rbln-npu-operator/pkg/internal/control/holders"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// workers nodes are served at once, and of each podsAtOnce pods.
	workers    = 8
	podsAtOnce = 8
	// retryInterval paces a node while a dead device is held. No event tells us that a budget has
	// room, or that another pod has joined a claim.
	retryInterval = 10 * time.Second
	// requestTimeout keeps a slow webhook or budget from tying up a worker.
	requestTimeout = 5 * time.Second
	nodeTimeout    = 2 * time.Minute
)

type reconciler struct {
	cache, live client.Reader
	clientset   kubernetes.Interface
	events      events.EventRecorder
}

// Register adds the reconciler to a manager whose cache keeps the dead devices of RBLNNodes, and their holders.
func Register(mgr manager.Manager) error {
	config := rest.CopyConfig(mgr.GetConfig())
	config.Timeout = requestTimeout
	clientset, err := kubernetes.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("create eviction client: %w", err)
	}
	r := &reconciler{cache: mgr.GetClient(), live: mgr.GetAPIReader(), clientset: clientset, events: mgr.GetEventRecorder(rbln.Controller)}
	return builder.ControllerManagedBy(mgr).Named("eviction").
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			ReconciliationTimeout:   nodeTimeout,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Second, time.Minute),
		}).
		For(&v1alpha1.RBLNNode{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: faultsChanged})).
		Watches(&corev1.Node{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: rebooted})).
		Watches(&v1beta1.RBLNClusterPolicy{}, handler.EnqueueRequestsFromMapFunc(r.faultyNodes), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(r)
}

func faultsChanged(e event.UpdateEvent) bool {
	before, now := &e.ObjectOld.(*v1alpha1.RBLNNode).Status, &e.ObjectNew.(*v1alpha1.RBLNNode).Status
	return before.BootID != now.BootID || !equality.Semantic.DeepEqual(before.Devices, now.Devices) || !equality.Semantic.DeepEqual(before.Holders, now.Holders)
}

func rebooted(e event.UpdateEvent) bool {
	return e.ObjectOld.(*corev1.Node).Status.NodeInfo.BootID != e.ObjectNew.(*corev1.Node).Status.NodeInfo.BootID
}

func (r *reconciler) faultyNodes(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
	var reports v1alpha1.RBLNNodeList
	if err := r.cache.List(ctx, &reports, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list RBLNNodes")
	}
	for i := range reports.Items {
		if report := &reports.Items[i]; len(report.Status.Devices) > 0 {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(report)})
		}
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var policies v1beta1.RBLNClusterPolicyList
	if err := r.cache.List(ctx, &policies, client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, fmt.Errorf("list policies: %w", err)
	}
	policy := cluster.ActivePolicy(policies.Items)
	// After is nil only without the CRD's default.
	if policy == nil || !policy.Spec.Health.Eviction.Enabled || policy.Spec.Health.Eviction.After == nil || cluster.Validate(&policy.Spec) != nil {
		return reconcile.Result{}, nil
	}
	node, report := &corev1.Node{}, &v1alpha1.RBLNNode{}
	for _, object := range []client.Object{node, report} {
		if err := r.cache.Get(ctx, request.NamespacedName, object); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
	}
	if report.Status.BootID != node.Status.NodeInfo.BootID {
		return reconcile.Result{}, nil // the reboot may have cured the device
	}
	dead, next := overdueAt(time.Now(), report.Status.Devices, policy.Spec.Health.Eviction.After.Duration)
	if len(dead) == 0 {
		return reconcile.Result{RequeueAfter: next}, nil
	}

	found, err := holders.Find(ctx, r.live, node.Name, policy.Spec.DRAKubeletPlugin.DriverName)
	if err != nil {
		return reconcile.Result{}, err
	}
	again := dead.held(report.Status.Holders)
	var evictions errgroup.Group
	evictions.SetLimit(podsAtOnce)
	for _, holder := range found {
		if device := dead.reasonToEvict(holder, report.Status.Holders); device != "" {
			again = true
			fault := fmt.Sprintf("NPU %s of node %s has been dead since %s", device, node.Name, dead[device].UTC().Format(time.RFC3339))
			evictions.Go(func() error { return r.evict(ctx, holder.Pod, fault) })
		}
	}
	if again && (next == 0 || next > retryInterval) {
		next = retryInterval
	}
	if err := evictions.Wait(); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: next}, nil
}

// evict asks once. A refusal is not an error: the pod gets an Event, and the next round asks again.
func (r *reconciler) evict(ctx context.Context, pod *corev1.Pod, fault string) error {
	version, err := drain.CheckEvictionSupport(r.clientset)
	if err != nil {
		return fmt.Errorf("discover the Eviction API: %w", err)
	}
	// The library evicts by name alone, and the name may have passed to another pod since the list.
	current := &corev1.Pod{}
	if err := r.live.Get(ctx, client.ObjectKeyFromObject(pod), current); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("read pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	if current.UID != pod.UID {
		return nil
	}
	helper := drain.Helper{Ctx: ctx, Client: r.clientset, GracePeriodSeconds: -1} // the pod's own
	logger := log.FromContext(ctx).WithValues("pod", client.ObjectKeyFromObject(pod), "fault", fault)
	switch err := helper.EvictPod(*pod, version); {
	case err == nil:
		logger.Info("Evicted pod")
		r.events.Eventf(pod, nil, corev1.EventTypeWarning, "NPUEvicted", "Evict", "Evicted because %s", fault)
	case !apierrors.IsNotFound(err):
		logger.V(1).Info("Cannot evict pod yet", "reason", err)
		// An Event's note holds 1 KiB.
		r.events.Eventf(pod, nil, corev1.EventTypeWarning, "NPUEvictionBlocked", "Evict", "%s. The pod's eviction failed and will be retried: %.400s", fault, err.Error())
	}
	return nil
}
