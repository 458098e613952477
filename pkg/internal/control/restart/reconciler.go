// Package restart closes a device-plugin node with a taint while its agent is away. The kubelet fails
// each pod with NPU limits that arrives then, and the Node's allocatable count falls too late to stop
// the scheduler. The taint follows from the cluster's state alone, so any later controller lifts it.
// On a DRA node, the package wakes the pods that have waited once the agent is back.
package restart

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/rbln"
)

// workers overlaps the round trips to the API server when a rollout restarts many agents at once.
const workers = 8

type reconciler struct {
	client client.Client
}

// Register adds the reconcilers to a manager whose cache has the agents' pods and the index driverpool.PodsByNode.
func Register(mgr manager.Manager) error {
	if err := registerWaker(mgr); err != nil {
		return err
	}
	r := &reconciler{client: mgr.GetClient()}
	allNodes := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		return kube.NodeRequests(ctx, r.client, nil)
	})
	return builder.ControllerManagedBy(mgr).Named("agent-restart").
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		For(&corev1.Node{}).
		Watches(&v1alpha1.RBLNNode{}, &handler.EnqueueRequestForObject{}).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(nodeOfAgent)).
		Watches(&v1beta1.RBLNClusterPolicy{}, allNodes,
			builder.WithPredicates(kube.AfterStart, predicate.GenerationChangedPredicate{})).
		Complete(r)
}

func nodeOfAgent(_ context.Context, object client.Object) []reconcile.Request {
	pod, ok := object.(*corev1.Pod)
	if !ok || !isAgent(pod) || pod.Spec.NodeName == "" {
		return nil
	}
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: pod.Spec.NodeName}}}
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	state, err := r.read(ctx, request.Name)
	if err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	return reconcile.Result{}, r.setTaint(ctx, state.node, state.needsTaint())
}

// read returns cached objects, which must not be changed.
func (r *reconciler) read(ctx context.Context, name string) (nodeState, error) {
	state := nodeState{node: &corev1.Node{}, rblnNode: &v1alpha1.RBLNNode{}}
	key := client.ObjectKey{Name: name}
	if err := r.client.Get(ctx, key, state.node, client.UnsafeDisableDeepCopy); err != nil {
		return state, fmt.Errorf("read node: %w", err)
	}
	if err := r.client.Get(ctx, key, state.rblnNode, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
		return state, fmt.Errorf("read RBLNNode: %w", err)
	}
	var pods corev1.PodList
	onNode := client.MatchingFields{driverpool.PodsByNode: name}
	if err := r.client.List(ctx, &pods, onNode, client.UnsafeDisableDeepCopy); err != nil {
		return state, fmt.Errorf("list the operator's pods: %w", err)
	}
	var policies v1beta1.RBLNClusterPolicyList
	if err := r.client.List(ctx, &policies, client.UnsafeDisableDeepCopy); err != nil {
		return state, fmt.Errorf("list policies: %w", err)
	}
	state.pods, state.hasPolicy = pods.Items, config.ActivePolicy(policies.Items) != nil
	return state, nil
}

// setTaint writes only to the Node as it was read, since a patch replaces the whole list of taints.
func (r *reconciler) setTaint(ctx context.Context, node *corev1.Node, wanted bool) error {
	isOurs := func(taint corev1.Taint) bool { return taint.Key == rbln.RestartTaint }
	if slices.ContainsFunc(node.Spec.Taints, isOurs) == wanted {
		return nil
	}
	taints := slices.DeleteFunc(slices.Clone(node.Spec.Taints), isOurs)
	message := "Opened the node after its agent's restart"
	if wanted {
		taints = append(taints, corev1.Taint{Key: rbln.RestartTaint, Effect: corev1.TaintEffectNoSchedule})
		message = "Closed the node while its agent restarts"
	}
	patch := kube.NewNodePatch(node, nil, nil)
	patch.Spec.Taints = &taints
	err := patch.Send(ctx, r.client, node.Name)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // The newer Node is reconciled next.
	}
	if err != nil {
		return fmt.Errorf("change taint %s: %w", rbln.RestartTaint, err)
	}
	log.FromContext(ctx).Info(message, "taint", rbln.RestartTaint)
	return nil
}
