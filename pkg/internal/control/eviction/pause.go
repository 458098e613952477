package eviction

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/control/metrics"
	"rbln-npu-operator/pkg/internal/prose"
)

// batchDelay gathers the changes of many nodes into one pass over the fleet.
const batchDelay = time.Second

// pauseReporter reports a pause of evictions in the policy's conditions, in Events and in a metric.
type pauseReporter struct {
	client client.Client
	events record.EventRecorder
	fleet  *metrics.Fleet
	// paused is the result of the last pass. During an outage, it saves each faulty node's reconcile a pass over the
	// fleet.
	paused atomic.Bool
}

func (p *pauseReporter) register(mgr manager.Manager) error {
	type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
	enqueue := func(q queue) {
		q.AddAfter(reconcile.Request{NamespacedName: client.ObjectKey{Name: "fleet"}}, batchDelay)
	}
	batched := handler.Funcs{
		CreateFunc: func(_ context.Context, _ event.CreateEvent, q queue) { enqueue(q) },
		DeleteFunc: func(_ context.Context, _ event.DeleteEvent, q queue) { enqueue(q) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			if mayChangePause(e) {
				enqueue(q)
			}
		},
	}
	return builder.ControllerManagedBy(mgr).Named("eviction-pause").
		Watches(&v1beta1.RBLNClusterPolicy{}, batched).
		Watches(&v1alpha1.RBLNNode{}, batched).
		Watches(&corev1.Node{}, batched).
		Complete(p)
}

func mayChangePause(e event.UpdateEvent) bool {
	switch now := e.ObjectNew.(type) {
	case *corev1.Node:
		return rebooted(e) || kube.NodeIsDown(e.ObjectOld.(*corev1.Node)) != kube.NodeIsDown(now)
	case *v1alpha1.RBLNNode:
		before := e.ObjectOld.(*v1alpha1.RBLNNode)
		sameDead := equality.Semantic.DeepEqual(deadDevices(before), deadDevices(now))
		return !sameDead || before.Status.BootID != now.Status.BootID || before.Status.NPUs != now.Status.NPUs
	default:
		return true
	}
}

func (p *pauseReporter) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	policy, err := activePolicy(ctx, p.client)
	if err != nil {
		return reconcile.Result{}, err
	}
	found, err := readOutage(ctx, p.client)
	if err != nil {
		return reconcile.Result{}, err
	}
	paused := evictionEnabled(policy) && found.pausesEviction()
	p.paused.Store(paused)
	p.fleet.SetEvictionPaused(paused)
	if policy == nil {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{}, p.report(ctx, policy.DeepCopy(), paused, found)
}

func (p *pauseReporter) report(ctx context.Context, policy *v1beta1.RBLNClusterPolicy, paused bool, found outage) error {
	conditions := &policy.Status.Conditions
	wasPaused := meta.IsStatusConditionTrue(*conditions, v1beta1.PolicyEvictionPaused)
	message := fmt.Sprintf("%d of %d NPUs, on %s, are dead at once, so no pod is evicted from them. "+
		"Look for a common cause, such as a new driver or firmware: kubectl get rblnnodes",
		found.deadNPUs, found.npus, prose.Count(found.deadNodes, "node"))
	var changed bool
	if paused {
		changed = meta.SetStatusCondition(conditions, metav1.Condition{
			Type: v1beta1.PolicyEvictionPaused, Status: metav1.ConditionTrue, ObservedGeneration: policy.Generation,
			Reason: "TooManyDeadNPUs", Message: message,
		})
	} else {
		changed = meta.RemoveStatusCondition(conditions, v1beta1.PolicyEvictionPaused)
	}
	if !changed {
		return nil
	}
	err := p.client.Status().Update(ctx, policy)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // The cache is behind, and its next event starts another pass.
	}
	if err != nil {
		return fmt.Errorf("write status of policy %s: %w", policy.Name, err)
	}
	switch {
	case paused && !wasPaused:
		log.FromContext(ctx).Info("Paused eviction", "deadNPUs", found.deadNPUs, "npus", found.npus)
		p.events.Event(policy, corev1.EventTypeWarning, "EvictionPaused", message)
	case !paused && evictionEnabled(policy):
		log.FromContext(ctx).Info("Resumed eviction", "deadNPUs", found.deadNPUs)
		p.events.Event(policy, corev1.EventTypeNormal, "EvictionResumed", "Pods are evicted from dead NPUs again")
	}
	return nil
}
