// Package policy turns the active RBLNClusterPolicy into the agent's DaemonSet, its Service and the
// DeviceClasses, and writes the status of every policy.
package policy

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/record"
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
	"rbln-npu-operator/pkg/internal/control/admission"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/control/metrics"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/refusal"
)

const (
	// batchDelay gathers the changes of many nodes and pods into one write of the status.
	batchDelay     = 500 * time.Millisecond
	maxRetryDelay  = time.Minute
	maxEventLength = 1000
)

// everything is the only request, because the choice of the active policy depends on all policies.
var everything = reconcile.Request{NamespacedName: client.ObjectKey{Name: "all"}}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Predecessor stands for the DaemonSets of an earlier operator, whose jobs the agent takes over.
type Predecessor interface {
	// Includes reports whether a DaemonSet is the earlier operator's.
	Includes(*appsv1.DaemonSet) bool
	// Remove deletes the earlier operator's DaemonSets. It is called only once the agent's DaemonSet exists.
	Remove(context.Context) error
}

type reconciler struct {
	predecessor Predecessor
	client      client.Client
	applier     *kube.Applier
	cluster     *kube.Watcher
	install     config.Install
	summaries   *nodeSummaries
	fleet       *metrics.Fleet
	events      record.EventRecorder
	// webhooks is nil if the webhooks are turned off.
	webhooks *admission.Admission
	// watchClasses is called, and then cleared, once the cluster has DeviceClasses.
	// An informer on an API that is not served would never sync.
	watchClasses func() error
	// droppedAt is when the API server last dropped extendedResourceName.
	droppedAt time.Time
}

// Register adds the reconciler to a manager.
func Register(
	mgr manager.Manager, watcher *kube.Watcher, install config.Install,
	fleet *metrics.Fleet, webhooks *admission.Admission, predecessor Predecessor,
) error {
	r := &reconciler{
		client: mgr.GetClient(), applier: kube.NewApplier(mgr.GetClient()), cluster: watcher, install: install,
		summaries: newNodeSummaries(),
		fleet:     fleet, events: kube.Recorder(mgr), webhooks: webhooks, predecessor: predecessor,
	}
	all := func(context.Context) []reconcile.Request { return []reconcile.Request{everything} }
	now := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request { return all(ctx) })
	always := func(client.Object) bool { return true }
	agentOrPredecessor := func(set client.Object) bool {
		return isAgent(set) || predecessor.Includes(set.(*appsv1.DaemonSet))
	}

	built, err := builder.ControllerManagedBy(mgr).Named("clusterpolicy").
		WithOptions(controller.Options{
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](batchDelay, maxRetryDelay),
		}).
		Watches(&v1beta1.RBLNClusterPolicy{}, batched(always, always)).
		Watches(&v1beta1.RBLNClusterPolicy{}, now, builder.WithPredicates(imageChanged)).
		Watches(&corev1.ConfigMap{}, batched(always, always)).
		Watches(&corev1.Node{}, batched(always, always), builder.WithPredicates(upgradeChanged)).
		Watches(&corev1.Service{}, batched(always, always)).
		Watches(&corev1.Event{}, batched(isAboutAgent, isAboutAgent)).
		Watches(&appsv1.DaemonSet{}, batched(agentOrPredecessor, isAgent)).
		Watches(&v1alpha1.RBLNNode{}, batched(
			func(node client.Object) bool { return r.summaries.observe(node.(*v1alpha1.RBLNNode)) },
			func(node client.Object) bool { r.summaries.forget(node.GetName()); return true },
		)).
		WatchesRawSource(watcher.OnChange(all)).
		// One pass runs even without an event, so that the metrics report a missing policy.
		WatchesRawSource(source.Func(func(_ context.Context, q queue) error {
			q.AddAfter(everything, batchDelay)
			return nil
		})).
		Build(r)
	if err != nil {
		return err
	}
	r.watchClasses = func() error {
		return built.Watch(source.Kind[client.Object](mgr.GetCache(), &resourcev1.DeviceClass{}, now))
	}
	if webhooks == nil {
		return nil
	}
	return built.Watch(webhooks.OnChange(everything))
}

// imageChanged picks the change that is not batched, because a pipeline asks for Ready as soon as Helm has returned.
var imageChanged = predicate.Funcs{
	CreateFunc: func(event.CreateEvent) bool { return false },
	DeleteFunc: func(event.DeleteEvent) bool { return false },
	UpdateFunc: func(e event.UpdateEvent) bool {
		return e.ObjectOld.GetAnnotations()[config.ImageAnnotation] != e.ObjectNew.GetAnnotations()[config.ImageAnnotation]
	},
}

func isAgent(object client.Object) bool { return object.GetName() == rbln.Agent }

func isAboutAgent(object client.Object) bool {
	return object.(*corev1.Event).InvolvedObject.Name == rbln.Agent
}

// batched reconciles shortly after an event for which written or deleted returns true.
func batched(written, deleted func(client.Object) bool) handler.EventHandler {
	enqueue := func(q queue, matters bool) {
		if matters {
			q.AddAfter(everything, batchDelay)
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { enqueue(q, written(e.Object)) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) { enqueue(q, written(e.ObjectNew)) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { enqueue(q, deleted(e.Object)) },
	}
}

func (r *reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var policies v1beta1.RBLNClusterPolicyList
	if err := r.client.List(ctx, &policies); err != nil {
		return reconcile.Result{}, fmt.Errorf("list policies: %w", err)
	}
	active := config.ActivePolicy(policies.Items)
	if active == nil {
		r.fleet.PolicyPass(metrics.Unavailable, nil)
		return reconcile.Result{}, nil // Owner references remove what the last policy made.
	}

	seen := observation{
		namespace: r.install.Namespace, invalid: config.Validate(&active.Spec), agent: &appsv1.DaemonSet{},
		image: r.install.Image, wantedImage: active.Annotations[config.ImageAnnotation],
		rules: config.Rules{Spec: &active.Spec, Capabilities: r.cluster.Capabilities()},
	}
	seen.nodes, seen.vms = r.summaries.count()
	if r.webhooks != nil {
		seen.admission = r.webhooks.Status()
	}
	// A refused spec leaves the existing objects in place, because NPU pods cannot stop without the agent.
	if seen.invalid == nil {
		var recordErr, classErr error
		seen.rules.Recorded, recordErr = r.record(ctx, seen.rules)
		if apierrors.IsAlreadyExists(recordErr) {
			return reconcile.Result{}, nil // The cache is behind, and its next event starts another reconcile.
		}
		var agentErr error
		seen.appliedGeneration, agentErr = r.applyAgent(ctx, active)
		if agentErr == nil {
			agentErr = r.predecessor.Remove(ctx)
		}
		if seen.rules.Capabilities.DRA {
			seen.extendedName, classErr = r.applyClasses(ctx, active, seen)
		}
		seen.applyErr = errors.Join(recordErr, agentErr, classErr, r.applyService(ctx, active))
	}
	agentKey := client.ObjectKey{Namespace: r.install.Namespace, Name: rbln.Agent}
	if err := r.client.Get(ctx, agentKey, seen.agent); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, fmt.Errorf("read DaemonSet %s: %w", rbln.Agent, err)
	}
	var events corev1.EventList
	if err := r.client.List(ctx, &events, client.InNamespace(r.install.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, fmt.Errorf("list the Events of DaemonSets: %w", err)
	}
	seen.podRefusal = refusal.OfDaemonSet(seen.agent, events.Items)

	var nodes corev1.NodeList
	if err := r.client.List(ctx, &nodes, client.HasLabels{config.UpgradeStateLabel}, client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, fmt.Errorf("list nodes: %w", err)
	}

	status := activeStatus(active, seen)
	after := reportUpgrade(&status, active.Status.DriverUpgrade, nodes.Items, time.Now())
	applied := seen.invalid == nil && seen.applyErr == nil
	r.fleet.PolicyPass(metrics.OutcomeOf(applied, status.State == v1beta1.StateReady), status.Workloads)
	errs := []error{seen.applyErr, r.writeStatus(ctx, active, status)}
	for i := range policies.Items {
		if policy := &policies.Items[i]; policy != active && policy.DeletionTimestamp == nil {
			errs = append(errs, r.writeStatus(ctx, policy, ignoredStatus(policy, active)))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return reconcile.Result{}, err
	}
	if seen.extendedName == extendedNameDropped && (after == 0 || after > gateInterval) {
		after = gateInterval
	}
	return reconcile.Result{RequeueAfter: after}, nil
}

// applyAgent applies the agent's DaemonSet, and returns the generation that it then has.
func (r *reconciler) applyAgent(ctx context.Context, policy *v1beta1.RBLNClusterPolicy) (int64, error) {
	wanted, stored := daemonSet(r.install, &policy.Spec), &appsv1.DaemonSet{}
	if err := r.applier.Apply(ctx, policy, wanted); err != nil {
		return 0, err
	}
	err := r.applier.ReadBack(wanted, stored)
	return stored.Generation, err
}

// record returns the cluster's choice of API. It makes and records the choice if there is no record yet.
func (r *reconciler) record(ctx context.Context, rules config.Rules) (config.Choice, error) {
	recorded, err := kube.ReadRecord(ctx, r.client, r.install.Namespace)
	if err != nil || recorded.API != "" {
		return recorded, err
	}
	return kube.MakeRecord(ctx, r.client, r.install.Namespace, rules)
}

func (r *reconciler) writeStatus(ctx context.Context, policy *v1beta1.RBLNClusterPolicy, status v1beta1.RBLNClusterPolicyStatus) error {
	if equality.Semantic.DeepEqual(policy.Status, status) {
		return nil
	}
	changed := policy.Status.State != status.State
	before := meta.FindStatusCondition(policy.Status.Conditions, v1beta1.PolicyReady)
	now := *meta.FindStatusCondition(status.Conditions, v1beta1.PolicyReady)
	policy.Status = status
	err := r.client.Status().Update(ctx, policy)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // The cache is behind, and its next event starts another reconcile.
	}
	if err != nil {
		return fmt.Errorf("write status of policy %s: %w", policy.Name, err)
	}
	alreadyReported := before != nil && before.Reason == now.Reason && before.ObservedGeneration == now.ObservedGeneration
	if now.Reason == reasonApplyFailed && !alreadyReported {
		r.events.Event(policy, corev1.EventTypeWarning, now.Reason, prose.Shorten(now.Message, maxEventLength))
	}
	if changed {
		log.FromContext(ctx).Info("Policy changed state", "policy", policy.Name, "state", status.State)
	}
	return nil
}
