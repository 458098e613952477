package restart

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	"rbln-npu-operator/pkg/internal/rbln"
)

// wokenAnnotation is the time at which a pod was last woken.
const wokenAnnotation = rbln.Prefix + "npu-agent-returned"

// waker gets pods started that met an absent agent on a DRA node. The kubelet tries a failed prepare again only at the
// pod's next periodic sync, a minute or more later, but it syncs a pod at once when one of its annotations changes.
type waker struct {
	client client.Client
	live   client.Reader
}

func registerWaker(mgr manager.Manager) error {
	returned := predicate.Funcs{
		CreateFunc: func(e event.CreateEvent) bool { return !e.IsInInitialList && isServingAgent(*e.Object.(*corev1.Pod)) },
		UpdateFunc: func(e event.UpdateEvent) bool {
			return !isServingAgent(*e.ObjectOld.(*corev1.Pod)) && isServingAgent(*e.ObjectNew.(*corev1.Pod))
		},
		DeleteFunc: func(event.DeleteEvent) bool { return false },
	}
	return builder.ControllerManagedBy(mgr).Named("agent-return").
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(nodeOfAgent), builder.WithPredicates(returned)).
		Complete(&waker{client: mgr.GetClient(), live: mgr.GetAPIReader()})
}

func (w *waker) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var rblnNode v1alpha1.RBLNNode
	if err := w.client.Get(ctx, request.NamespacedName, &rblnNode); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	var policies v1beta1.RBLNClusterPolicyList
	if err := w.client.List(ctx, &policies, client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, fmt.Errorf("list policies: %w", err)
	}
	policy := config.ActivePolicy(policies.Items)
	if policy == nil || rblnNode.Status.API != v1alpha1.APIDRA {
		return reconcile.Result{}, nil
	}
	holders, err := kube.FindHolders(ctx, w.live, request.Name, config.DriverName(&policy.Spec))
	if err != nil {
		return reconcile.Result{}, err
	}
	var errs []error
	for _, holder := range holders {
		if waitsToStart(holder.Pod) {
			errs = append(errs, w.wake(ctx, holder.Pod))
		}
	}
	return reconcile.Result{}, errors.Join(errs...)
}

func waitsToStart(pod *corev1.Pod) bool {
	containers := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	return pod.DeletionTimestamp == nil &&
		!slices.ContainsFunc(containers, func(container corev1.ContainerStatus) bool { return container.State.Running != nil })
}

func (w *waker) wake(ctx context.Context, pod *corev1.Pod) error {
	patch := client.MergeFrom(pod.DeepCopy())
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, wokenAnnotation, time.Now().UTC().Format(time.RFC3339))
	err := w.client.Patch(ctx, pod, patch)
	if apierrors.IsForbidden(err) {
		// The chart grants the right only with preemption. Without it, the kubelet's own retry starts the pod.
		log.FromContext(ctx).V(1).Info("Left a waiting pod to the kubelet", "pod", client.ObjectKeyFromObject(pod), "cause", err.Error())
		return nil
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("annotate pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return nil
}
