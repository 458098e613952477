// Package eviction evicts the pods on NPUs that stay dead, so that their controllers replace them on sound NPUs.
package eviction

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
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
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/control/metrics"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// workers is how many nodes are reconciled at once.
	workers = 8
	// podsAtOnce is how many pods of one node are evicted at once.
	podsAtOnce = 8
	// retryInterval is the time between a node's rounds while a dead device is held. The rounds must poll, because no
	// event says that a disruption budget allows an eviction, or that another pod has joined a claim.
	retryInterval = 10 * time.Second
	// requestTimeout keeps a slow webhook or budget from tying up a worker.
	requestTimeout = 5 * time.Second
	nodeTimeout    = 2 * time.Minute
	// defaultAfter is the CRD's default for health.eviction.after. An older release's CRD does not apply that default
	// to a policy without health.eviction.
	defaultAfter = 5 * time.Minute
)

type reconciler struct {
	cache, live client.Reader
	clientset   kubernetes.Interface
	events      events.EventRecorder
	claims      *claimCloser
	pause       *pauseReporter
	evictions   *metrics.Evictions
}

// Register adds the reconciler to a manager whose cache keeps the dead devices of RBLNNodes, and their holders.
func Register(mgr manager.Manager, fleet *metrics.Fleet, evictions *metrics.Evictions) error {
	restConfig := rest.CopyConfig(mgr.GetConfig())
	restConfig.Timeout = requestTimeout
	clientset, err := kubernetes.NewForConfig(restConfig)
	if err != nil {
		return fmt.Errorf("create eviction client: %w", err)
	}
	r := &reconciler{
		cache: mgr.GetClient(), live: mgr.GetAPIReader(), clientset: clientset, events: mgr.GetEventRecorder(rbln.Controller),
		claims:    &claimCloser{client: mgr.GetClient(), live: mgr.GetAPIReader(), closed: map[closedClaim]bool{}},
		pause:     &pauseReporter{client: mgr.GetClient(), events: kube.Recorder(mgr), fleet: fleet},
		evictions: evictions,
	}
	if err := errors.Join(mgr.Add(r.claims), r.pause.register(mgr), conditionWriter{mgr.GetClient()}.register(mgr)); err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).Named("eviction").
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			ReconciliationTimeout:   nodeTimeout,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Second, time.Minute),
		}).
		For(&v1alpha1.RBLNNode{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: faultsChanged})).
		Watches(&corev1.Node{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: rebooted})).
		Watches(&v1beta1.RBLNClusterPolicy{}, handler.EnqueueRequestsFromMapFunc(r.faultyNodes),
			builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(r)
}

func faultsChanged(e event.UpdateEvent) bool {
	if e.ObjectOld.GetGeneration() != e.ObjectNew.GetGeneration() {
		return true // The end of a driver upgrade makes dead devices count again.
	}
	before, now := e.ObjectOld.(*v1alpha1.RBLNNode), e.ObjectNew.(*v1alpha1.RBLNNode)
	return before.Status.BootID != now.Status.BootID ||
		!equality.Semantic.DeepEqual(deadDevices(before), deadDevices(now)) ||
		!equality.Semantic.DeepEqual(holdersOfDeadDevices(before), holdersOfDeadDevices(now))
}

// holdersOfDeadDevices leaves out the holders of working devices, so that their coming and going starts no reconcile.
func holdersOfDeadDevices(rblnNode *v1alpha1.RBLNNode) []v1alpha1.Holder {
	dead := map[string]bool{}
	for _, device := range rblnNode.Status.Devices {
		if device.DeadSince != nil {
			dead[device.Name] = true
		}
	}
	var found []v1alpha1.Holder
	for _, holder := range rblnNode.Status.Holders {
		if slices.ContainsFunc(holder.Devices, func(name string) bool { return dead[name] }) {
			found = append(found, holder)
		}
	}
	return found
}

func rebooted(e event.UpdateEvent) bool {
	return e.ObjectOld.(*corev1.Node).Status.NodeInfo.BootID != e.ObjectNew.(*corev1.Node).Status.NodeInfo.BootID
}

func (r *reconciler) faultyNodes(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
	var rblnNodes v1alpha1.RBLNNodeList
	if err := r.cache.List(ctx, &rblnNodes, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list RBLNNodes")
	}
	for i := range rblnNodes.Items {
		if rblnNode := &rblnNodes.Items[i]; len(deadDevices(rblnNode)) > 0 {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(rblnNode)})
		}
	}
	return requests
}

// activePolicy returns the active policy, or nil. The result is the cache's own object, so the caller must not change
// it.
func activePolicy(ctx context.Context, cache client.Reader) (*v1beta1.RBLNClusterPolicy, error) {
	var policies v1beta1.RBLNClusterPolicyList
	if err := cache.List(ctx, &policies, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list policies: %w", err)
	}
	return config.ActivePolicy(policies.Items), nil
}

func evictionEnabled(policy *v1beta1.RBLNClusterPolicy) bool {
	return policy != nil && ptr.Deref(policy.Spec.Health.Eviction.Enabled, true) && config.Validate(&policy.Spec) == nil
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (_ reconcile.Result, err error) {
	var stuck []metrics.StuckPod
	defer func() {
		// A round that has failed says nothing of the pods, so their alerts stand.
		if err == nil {
			r.evictions.SetStuck(request.Name, stuck)
		}
	}()
	policy, err := activePolicy(ctx, r.cache)
	if err != nil || !evictionEnabled(policy) {
		return reconcile.Result{}, err
	}
	node, rblnNode := &corev1.Node{}, &v1alpha1.RBLNNode{}
	for _, object := range []client.Object{node, rblnNode} {
		if err := r.cache.Get(ctx, request.NamespacedName, object, client.UnsafeDisableDeepCopy); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
	}
	if !isOfThisBoot(rblnNode, node) {
		return reconcile.Result{}, nil
	}
	after := defaultAfter
	if set := policy.Spec.Health.Eviction.After; set != nil {
		after = set.Duration
	}
	dead, next := overdueAt(time.Now(), deadDevices(rblnNode), after)
	if len(dead) == 0 {
		return reconcile.Result{RequeueAfter: next}, nil
	}

	nodeFaults := faults{node: node.Name, dead: dead, after: after, reported: holdersOfDeadDevices(rblnNode)}
	again, stuck, err := r.evictFromNode(ctx, &policy.Spec, nodeFaults)
	if err != nil {
		return reconcile.Result{}, err
	}
	nothingDueSooner := next == 0 || next > retryInterval
	if again && nothingDueSooner {
		next = retryInterval
	}
	return reconcile.Result{RequeueAfter: next}, nil
}

// evictFromNode makes one round of evictions on a node, and says whether another round is needed and which pods stay.
func (r *reconciler) evictFromNode(
	ctx context.Context, spec *v1beta1.RBLNClusterPolicySpec, f faults,
) (again bool, stuck []metrics.StuckPod, err error) {
	if r.pause.paused.Load() {
		return true, nil, nil
	}
	// The pauseReporter lags by batchDelay. Measure the outage again, so that its first evictions do not slip through.
	current, err := readOutage(ctx, r.cache)
	if err != nil || current.pausesEviction() {
		return true, nil, err
	}
	driver := spec.DRAKubeletPlugin.DriverName
	found, err := kube.FindHolders(ctx, r.live, f.node, driver)
	if err != nil {
		return true, nil, err
	}
	targets := f.targets(found)
	if len(targets) == 0 {
		return f.mayGainTargets(found), nil, nil
	}
	var pods []*corev1.Pod
	for _, t := range targets {
		pods = append(pods, t.pod)
	}
	jobs, err := kube.ReadJobs(ctx, r.clientset, pods)
	if err != nil {
		return true, nil, err
	}
	decide(targets, jobs, spec.Health.Eviction.Force)
	err = r.evictAll(ctx, f, targets, driver)
	for _, t := range targets {
		if t.stuckEvent != "" {
			stuck = append(stuck, metrics.StuckPod{Namespace: t.pod.Namespace, Name: t.pod.Name, Event: t.stuckEvent})
		}
	}
	return true, stuck, err
}
