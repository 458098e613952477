package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	"sigs.k8s.io/controller-runtime/pkg/source"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/quota"
)

const (
	probeInterval = time.Minute
	maxRetryDelay = 2 * time.Second
)

// everything is the only request of the reconcilers that keep one set of objects.
var everything = reconcile.Request{NamespacedName: client.ObjectKey{Name: Name}}

var errStarting = errors.New("the webhooks are being registered")

// registrar keeps the entries of both webhook configurations, and checks that the API server reaches them.
type registrar struct {
	caches *caches
	writer client.Client
	live   client.Reader
	port   int32

	token                  string
	tokenMadeAt, reachedAt time.Time
	// cleanedUpFor lists the namespaces that had a quota when the reservations of all other namespaces were last
	// deleted. It is nil before the first deletion.
	cleanedUpFor *[]string

	mu       sync.Mutex
	current  *Status
	onChange func()
}

func (r *registrar) register(mgr manager.Manager) error {
	all := func(context.Context) []reconcile.Request { return []reconcile.Request{everything} }
	nodeChanged := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, now := e.ObjectOld.(*v1alpha1.RBLNNode), e.ObjectNew.(*v1alpha1.RBLNNode)
		return containerAPI(before) != containerAPI(now) || hasVirtualFunctions(before) != hasVirtualFunctions(now)
	}}
	// Only a quota's spec is compared, because its status changes with every pod.
	quotaChanged := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return !equality.Semantic.DeepEqual(e.ObjectOld.(*corev1.ResourceQuota).Spec, e.ObjectNew.(*corev1.ResourceQuota).Spec)
	}}
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, maxRetryDelay)
	return builder.ControllerManagedBy(mgr).Named("admission").
		WithOptions(controller.Options{RateLimiter: backoff}).
		Watches(&v1beta1.RBLNClusterPolicy{}, queueEverything, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&v1alpha1.RBLNNode{}, queueEverything, builder.WithPredicates(nodeChanged)).
		Watches(&corev1.ConfigMap{}, queueEverything).
		WatchesRawSource(r.caches.watcher.OnChange(all)).
		WatchesRawSource(r.caches.onAnyChange(&corev1.Secret{})).
		WatchesRawSource(r.caches.onAnyChange(&registration.MutatingWebhookConfiguration{})).
		WatchesRawSource(r.caches.onAnyChange(&registration.ValidatingWebhookConfiguration{})).
		WatchesRawSource(r.caches.onAnyChange(&corev1.ResourceQuota{}, quotaChanged)).
		Complete(r)
}

var queueEverything = handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
	return []reconcile.Request{everything}
})

func (c *caches) onAnyChange(kind client.Object, predicates ...predicate.Predicate) source.Source {
	return source.Kind(c.workloads, kind, queueEverything, predicates...)
}

func (r *registrar) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	wanted, err := r.readNeeds(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	reachable, err := r.keepWebhooks(ctx, wanted)
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: maxRetryDelay}, nil // The cache is behind.
	}
	r.publish(ctx, Status{ConvertsLimits: reachable && wanted.convert && err == nil, Problem: err})
	if err != nil {
		return reconcile.Result{RequeueAfter: time.Second}, nil // The policy's status reports the error.
	}
	if r.cleanedUpFor == nil || !slices.Equal(*r.cleanedUpFor, wanted.quotaNamespaces) {
		if err := deleteReservations(ctx, r.live, r.writer, r.caches.namespace, wanted.quotaNamespaces); err != nil {
			return reconcile.Result{}, err
		}
		r.cleanedUpFor = &wanted.quotaNamespaces
	}
	return reconcile.Result{RequeueAfter: probeInterval}, nil
}

func (r *registrar) readNeeds(ctx context.Context) (webhookNeeds, error) {
	var nodes v1alpha1.RBLNNodeList
	policy, err := r.caches.policy(ctx)
	if err != nil {
		return webhookNeeds{}, err
	}
	driver, driverErr := r.caches.driverName(ctx)
	newNodesUseDRA, recordErr := r.caches.newNodesUseDRA(ctx, policy)
	quotas, quotasErr := r.caches.quotas(ctx, driver)
	nodesErr := r.caches.shared.List(ctx, &nodes, client.UnsafeDisableDeepCopy)
	if err := errors.Join(driverErr, recordErr, quotasErr, nodesErr); err != nil {
		return webhookNeeds{}, err
	}

	wanted := webhookNeeds{dra: r.caches.hasDRA(), driver: driver, convert: newNodesUseDRA}
	wanted.quota = !usesGenericName(policy) || config.ServesVMs(policy)
	for i := range nodes.Items {
		wanted.convert = wanted.convert || containerAPI(&nodes.Items[i]) == v1alpha1.APIDRA
		wanted.quota = wanted.quota || hasVirtualFunctions(&nodes.Items[i])
	}
	wanted.convert = wanted.convert && wanted.dra
	wanted.quota = wanted.quota || wanted.convert
	wanted.packing = wanted.convert && policy.Scheduling.Packing.IsOn()
	wanted.preemption = wanted.convert && policy.Scheduling.Preemption.IsOn()

	for i := range quotas {
		wanted.quotaNamespaces = append(wanted.quotaNamespaces, quotas[i].Namespace)
		if quota.HasScopes(&quotas[i]) {
			wanted.scopedNamespaces = append(wanted.scopedNamespaces, quotas[i].Namespace)
		}
	}
	wanted.quotaNamespaces = slices.Compact(slices.Sorted(slices.Values(wanted.quotaNamespaces)))
	wanted.scopedNamespaces = slices.Compact(slices.Sorted(slices.Values(wanted.scopedNamespaces)))
	return wanted, nil
}

func usesGenericName(policy *v1beta1.RBLNClusterPolicySpec) bool {
	return ptr.Deref(policy.DevicePlugin.UseGenericResourceName, true)
}

func hasVirtualFunctions(node *v1alpha1.RBLNNode) bool {
	return slices.ContainsFunc(node.Status.Devices, func(device v1alpha1.Device) bool { return device.PartitionMode != "" })
}

// keepWebhooks registers the wanted webhooks, and reports whether more than the probe is registered.
func (r *registrar) keepWebhooks(ctx context.Context, wanted webhookNeeds) (reachable bool, err error) {
	mutating, mutatingErr := r.caches.mutatingConfiguration(ctx)
	validating := &registration.ValidatingWebhookConfiguration{}
	if err := errors.Join(mutatingErr, r.caches.workloads.Get(ctx, client.ObjectKey{Name: Name}, validating)); err != nil {
		return false, fmt.Errorf("read the webhook configurations %s, which `helm upgrade` restores: %w", Name, err)
	}
	mutating, validating = mutating.DeepCopy(), validating.DeepCopy()
	secret, err := r.caches.secret(ctx)
	if err != nil {
		return false, err
	}
	known := parseCertificates(secret)
	if len(known) == 0 {
		return false, errNoCertificate
	}

	if time.Since(r.tokenMadeAt) >= tokenLifetime {
		r.token, r.tokenMadeAt = newToken(), time.Now()
	}
	b := webhookBuilder{
		webhookNeeds: wanted, namespace: r.caches.namespace, port: r.port, token: r.token, caBundle: known.bundle(),
		reachable: hasMoreThanProbe(mutating, validating),
	}
	if err := r.write(ctx, b, mutating, validating); err != nil {
		return b.reachable, err
	}
	if !wanted.convert && !wanted.quota {
		return false, nil
	}
	if !b.reachable || time.Since(r.reachedAt) >= probeInterval {
		if err := probe(ctx, r.writer, r.caches.namespace, r.port); err != nil {
			return b.reachable, err
		}
		r.reachedAt = time.Now()
	}
	if b.reachable {
		return true, nil
	}
	b.reachable = true
	return true, r.write(ctx, b, mutating, validating)
}

// write updates each configuration that differs from the builder's entries, and leaves the stored result in its
// argument.
func (r *registrar) write(
	ctx context.Context, b webhookBuilder,
	mutating *registration.MutatingWebhookConfiguration, validating *registration.ValidatingWebhookConfiguration,
) error {
	if wanted := b.mutating(); !equality.Semantic.DeepEqual(mutating.Webhooks, wanted) {
		mutating.Webhooks = wanted
		if err := r.writer.Update(ctx, mutating); err != nil {
			return fmt.Errorf("write MutatingWebhookConfiguration %s: %w", Name, err)
		}
	}
	b.hasMatchConditions = keepsMatchConditions(mutating)
	if wanted := b.validating(); !equality.Semantic.DeepEqual(validating.Webhooks, wanted) {
		validating.Webhooks = wanted
		if err := r.writer.Update(ctx, validating); err != nil {
			return fmt.Errorf("write ValidatingWebhookConfiguration %s: %w", Name, err)
		}
	}
	return nil
}

func (r *registrar) status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return ptr.Deref(r.current, Status{Problem: errStarting})
}

func (r *registrar) subscribe(onChange func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onChange = onChange
}

func (r *registrar) publish(ctx context.Context, status Status) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current != nil && fmt.Sprint(*r.current) == fmt.Sprint(status) {
		return
	}
	r.current = &status
	log.FromContext(ctx).Info("Admission changed state", "convertsLimits", status.ConvertsLimits, "problem", status.Problem)
	if r.onChange != nil {
		r.onChange()
	}
}
