package upgrade

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	workers           = 8
	rechecksPerSecond = 5
	// passTimeout keeps an API server that does not answer from holding a worker.
	passTimeout = 30 * time.Second

	nodeNameField = "spec.nodeName"
	// setIndex is the cache's index of DaemonSets by setKey.
	setIndex = "upgrade.set"
)

type reconciler struct {
	podFinder
	client  client.Client
	events  record.EventRecorder
	install config.Install
	slots   *slots
	drivers driverpool.LoadedDriverFinder
	// rechecks limits the looks at skipped nodes, each of which lists pods from the API server.
	rechecks *rate.Limiter
	// wake is set before the first reconcile.
	wake func(reconcile.Request)
}

// Register adds the reconciler to a manager that caches the pods and DaemonSets of install's namespace,
// and gets the index driverpool.PodsByNode.
func Register(ctx context.Context, mgr manager.Manager, install config.Install, drivers driverpool.LoadedDriverFinder) error {
	clientset, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("create the client for evictions: %w", err)
	}
	r := &reconciler{
		rechecks:  rate.NewLimiter(rechecksPerSecond, 10*rechecksPerSecond),
		podFinder: podFinder{live: mgr.GetAPIReader(), clientset: clientset, namespace: install.Namespace},
		client:    mgr.GetClient(), install: install,
		events: kube.Recorder(mgr), slots: newSlots(mgr.GetAPIReader()), drivers: drivers,
	}
	if err := mgr.GetFieldIndexer().IndexField(ctx, &appsv1.DaemonSet{}, setIndex, func(set client.Object) []string {
		labels := set.(*appsv1.DaemonSet).Spec.Template.Labels
		return []string{setKey(labels[rbln.ComponentLabel], labels[driverpool.InstanceLabel], labels[driverpool.PoolLabel])}
	}); err != nil {
		return fmt.Errorf("index DaemonSets: %w", err)
	}
	// A DaemonSet's status changes with every pod, which must not cost a pass over the pool.
	driverChanged := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return driverOf(e.ObjectOld.(*appsv1.DaemonSet)) != driverOf(e.ObjectNew.(*appsv1.DaemonSet))
	}}
	allNodes := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		return kube.NodeRequests(ctx, r.client, nil)
	})
	return builder.ControllerManagedBy(mgr).Named("upgrade").
		WithOptions(controller.Options{MaxConcurrentReconciles: workers, ReconciliationTimeout: passTimeout}).
		For(&corev1.Node{}).
		Watches(&v1alpha1.RBLNNode{}, &handler.EnqueueRequestForObject{}).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, pod client.Object) []reconcile.Request {
			if nodeOf(pod) == "" {
				return nil
			}
			return []reconcile.Request{requestFor(nodeOf(pod))}
		})).
		Watches(&appsv1.DaemonSet{}, handler.EnqueueRequestsFromMapFunc(r.nodesOf),
			builder.WithPredicates(kube.AfterStart, driverChanged)).
		Watches(&v1beta1.RBLNClusterPolicy{}, allNodes,
			builder.WithPredicates(kube.AfterStart, predicate.GenerationChangedPredicate{})).
		WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			r.wake = queue.Add
			return nil
		})).
		Complete(r)
}

func nodeOf(pod client.Object) string { return driverpool.NodeOf(pod.(*corev1.Pod)) }

func requestFor(node string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Name: node}}
}

func setKey(component, owner, pool string) string {
	if component != rbln.Driver {
		pool = ""
	}
	return component + "/" + owner + "/" + pool
}

func driverOf(set *appsv1.DaemonSet) driver {
	if set.DeletionTimestamp != nil {
		return driver{}
	}
	annotations := set.Spec.Template.Annotations
	return driver{
		id:       annotations[driverpool.IDAnnotation],
		version:  annotations[driverpool.VersionAnnotation],
		template: annotations[driverpool.TemplateAnnotation],
	}
}

// nodesOf returns the nodes that a driver or RSMD DaemonSet is for.
func (r *reconciler) nodesOf(ctx context.Context, set client.Object) []reconcile.Request {
	labels := set.(*appsv1.DaemonSet).Spec.Template.Labels
	owner, ok := labels[driverpool.InstanceLabel]
	if !ok {
		return nil
	}
	selector := client.MatchingLabels{driverpool.OwnerLabel: owner}
	if labels[rbln.ComponentLabel] == rbln.Driver {
		selector[driverpool.NodePoolLabel] = labels[driverpool.PoolLabel]
	}
	return kube.NodeRequests(ctx, r.client, selector)
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var policies v1beta1.RBLNClusterPolicyList
	if err := r.client.List(ctx, &policies, client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, fmt.Errorf("list policies: %w", err)
	}
	spec := &v1beta1.RBLNClusterPolicySpec{}
	if active := config.ActivePolicy(policies.Items); active != nil {
		spec = &active.Spec
	}
	if config.Validate(spec) != nil {
		return reconcile.Result{}, nil //nolint:nilerr // The policy's status reports it, and the node stays as it is.
	}
	if err := r.slots.count(ctx); err != nil {
		return reconcile.Result{}, err
	}
	upgradePolicy := upgradePolicyOf(spec.Driver.UpgradePolicy)
	after, err := r.pass(ctx, request.Name, upgradePolicy, spec.DRAKubeletPlugin.DriverName)
	if next, ok := r.slots.next(upgradePolicy.parallel); ok {
		r.wake(requestFor(next))
	}
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: time.Second}, nil
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: after}, nil
}

// pass reconciles one node. It decides from the cache as long as only the Node's label and annotations would change,
// because that write fails if the cache was behind. Every other decision is made on what the API server has now.
func (r *reconciler) pass(ctx context.Context, name string, upgradePolicy upgradePolicy, draDriver string) (time.Duration, error) {
	n, err := r.read(ctx, r.client, name, upgradePolicy)
	if err != nil {
		return 0, err
	}
	if !r.slots.holds(name) {
		if n == nil {
			return 0, nil
		}
		if n.progress().state == stateSkipped && !r.rechecks.Allow() {
			return wait.Jitter(maxRecheckInterval/4, 1), nil
		}
		if s := n.progress().state; !s.in(underWay...) && s != stateSkipped {
			p := decide(n)
			if p.onlyRecords(n) {
				gotSlot := p.wantsSlot && r.slots.take(name, upgradePolicy.parallel)
				if !gotSlot {
					return 0, r.apply(ctx, n, p)
				}
			}
		}
	}

	n, err = r.read(ctx, r.live, name, upgradePolicy)
	if err != nil {
		return 0, err
	}
	if n == nil {
		r.slots.set(name, false)
		return 0, nil
	}
	if holdsSlot(n.progress().state, n.node.Labels) {
		r.slots.set(name, true)
	}
	n.workloads = r.listWorkloads(ctx, n, draDriver)
	p := decide(n)
	if p.wantsSlot && r.slots.take(name, upgradePolicy.parallel) {
		n.slot = true
		n.workloads = r.listWorkloads(ctx, n, draDriver)
		p = decide(n)
	}
	if err := r.apply(ctx, n, p); err != nil {
		return 0, err // The write may have happened, so a slot stays booked until the retry.
	}
	r.slots.set(name, holdsSlot(p.progress.state, n.node.Labels))
	return p.after, nil
}

// read returns nil for a node that has gone. Pods and DaemonSets always come from the cache. The result shares
// its maps and lists with the cache, so they must not be changed.
func (r *reconciler) read(ctx context.Context, from client.Reader, name string, upgradePolicy upgradePolicy) (*nodeState, error) {
	n := &nodeState{now: time.Now(), upgradePolicy: upgradePolicy, node: &corev1.Node{}, rblnNode: &v1alpha1.RBLNNode{}}
	if err := from.Get(ctx, client.ObjectKey{Name: name}, n.node, client.UnsafeDisableDeepCopy); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if err := from.Get(ctx, client.ObjectKey{Name: name}, n.rblnNode, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("read RBLNNode: %w", err)
	}
	var pods corev1.PodList
	onNode := client.MatchingFields{driverpool.PodsByNode: name}
	if err := r.client.List(ctx, &pods, onNode, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list the operator's pods: %w", err)
	}
	n.pods, n.rblnNode.Status.Driver = pods.Items, r.drivers.LoadedDriver(n.rblnNode.Status.Driver, pods.Items)
	if n.node.Labels[driverpool.OwnerLabel] == "" {
		return n, nil
	}
	wanted, driverErr := r.template(ctx, rbln.Driver, n.node)
	smd, smdErr := r.template(ctx, rbln.SMD, n.node)
	n.wanted, n.smd = wanted, smd
	return n, errors.Join(driverErr, smdErr)
}

// template returns what the node's DaemonSet of a component runs, or nothing if there is none.
func (r *reconciler) template(ctx context.Context, component string, node *corev1.Node) (driver, error) {
	var sets appsv1.DaemonSetList
	key := setKey(component, node.Labels[driverpool.OwnerLabel], node.Labels[driverpool.NodePoolLabel])
	if err := r.client.List(ctx, &sets, client.MatchingFields{setIndex: key}, client.UnsafeDisableDeepCopy); err != nil {
		return driver{}, fmt.Errorf("list DaemonSets: %w", err)
	}
	for i := range sets.Items {
		if found := driverOf(&sets.Items[i]); found != (driver{}) {
			return found, nil
		}
	}
	return driver{}, nil
}
