package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/quota"
)

const (
	// containerAPIIndex finds the RBLNNodes that serve containers through one API.
	containerAPIIndex = "containerAPI"
	// templateIndex finds the pods that name one of our templates.
	templateIndex = "template"
)

type workQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// caches are what admission reads. Nothing that is read from them may be changed.
type caches struct {
	namespace string
	watcher   *kube.Watcher
	// shared is the manager's cache, which has the nodes and the policy.
	shared cache.Cache
	// workloads has the tenants' objects that concern NPUs, and this package's own objects.
	workloads cache.Cache

	onPodAdded func(*corev1.Pod)
	// onDeleted is called for pods and claims, also for a pod that has only ended.
	onDeleted func(client.Object)

	synced atomic.Bool
	// draSynced is closed once the cluster serves DRA and its objects are cached.
	draSynced chan struct{}
}

func newCaches(ctx context.Context, mgr manager.Manager, watcher *kube.Watcher, namespace string) (*caches, error) {
	ours := fields.OneTermEqualSelector("metadata.name", Name)
	workloads, err := cache.New(mgr.GetConfig(), cache.Options{
		Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient(),
		DefaultTransform: trim, NewInformer: kube.PagingInformer(trim, concernsNPUs), DefaultUnsafeDisableDeepCopy: new(true),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Pod{}:    {Field: fields.ParseSelectorOrDie("status.phase!=Succeeded,status.phase!=Failed")},
			&corev1.Secret{}: {Field: ours, Namespaces: map[string]cache.Config{namespace: {}}},
			&admissionregistrationv1.MutatingWebhookConfiguration{}:   {Field: ours},
			&admissionregistrationv1.ValidatingWebhookConfiguration{}: {Field: ours},
		},
	})
	if err != nil {
		return nil, err
	}
	c := &caches{
		namespace: namespace, watcher: watcher, shared: mgr.GetCache(), workloads: workloads, draSynced: make(chan struct{}),
	}
	return c, errors.Join(
		mgr.Add(everyReplica(workloads.Start)),
		c.shared.IndexField(ctx, &v1alpha1.RBLNNode{}, containerAPIIndex, func(object client.Object) []string {
			return []string{string(containerAPI(object.(*v1alpha1.RBLNNode)))}
		}),
		workloads.IndexField(ctx, &corev1.Pod{}, templateIndex, func(object client.Object) []string {
			return templateNames(object.(*corev1.Pod))
		}),
	)
}

// everyReplica is a function that the manager runs whether or not it leads.
type everyReplica func(context.Context) error

func (f everyReplica) Start(ctx context.Context) error { return f(ctx) }
func (everyReplica) NeedLeaderElection() bool          { return false }

// NeedLeaderElection is false, because every replica serves the webhooks.
func (c *caches) NeedLeaderElection() bool { return false }

// Start fills the caches, so that no request has to wait for them. An informer on an API that is not served would never
// sync, so the informers for DRA start only once the cluster serves DRA.
func (c *caches) Start(ctx context.Context) error {
	err := errors.Join(
		c.fill(ctx, c.shared, &corev1.Node{}, &v1alpha1.RBLNNode{}, &v1beta1.RBLNClusterPolicy{}, &corev1.ConfigMap{}),
		c.fill(ctx, c.workloads, &corev1.Pod{}, &corev1.ResourceQuota{}, &corev1.LimitRange{}),
	)
	if err == nil && !c.hasDRA() {
		c.synced.Store(true)
		err = wait.PollUntilContextCancel(ctx, time.Second, false, func(context.Context) (bool, error) { return c.hasDRA(), nil })
	}
	if err == nil {
		err = c.fill(ctx, c.workloads, &resourcev1.ResourceClaim{}, &resourcev1.DeviceClass{})
	}
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return fmt.Errorf("fill the caches for admission: %w", err)
	}
	c.synced.Store(true)
	close(c.draSynced)
	return nil
}

func (c *caches) fill(ctx context.Context, from cache.Cache, kinds ...client.Object) error {
	from.WaitForCacheSync(ctx)
	for _, kind := range kinds {
		informer, err := from.GetInformer(ctx, kind)
		if err != nil {
			return err
		}
		switch kind.(type) {
		case *corev1.Pod, *resourcev1.ResourceClaim:
			handlers := toolscache.ResourceEventHandlerFuncs{AddFunc: c.added, DeleteFunc: c.deleted}
			if _, err := informer.AddEventHandler(handlers); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *caches) added(object any) {
	if pod, isPod := object.(*corev1.Pod); isPod {
		c.onPodAdded(pod)
	}
}

func (c *caches) deleted(object any) {
	if missed, wasMissed := object.(toolscache.DeletedFinalStateUnknown); wasMissed {
		object = missed.Obj
	}
	c.onDeleted(object.(client.Object))
}

func (c *caches) hasDRA() bool { return c.watcher.Capabilities().DRA }

// policy returns the active policy's spec, which is empty while there is no policy.
func (c *caches) policy(ctx context.Context) (*v1beta1.RBLNClusterPolicySpec, error) {
	var policies v1beta1.RBLNClusterPolicyList
	if err := c.shared.List(ctx, &policies, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list policies: %w", err)
	}
	if active := config.ActivePolicy(policies.Items); active != nil {
		return &active.Spec, nil
	}
	return &v1beta1.RBLNClusterPolicySpec{}, nil
}

func (c *caches) driverName(ctx context.Context) (string, error) {
	policy, err := c.policy(ctx)
	if err != nil {
		return "", err
	}
	return config.DriverName(policy), nil
}

// newNodesUseDRA says whether a new container node would be given DRA.
func (c *caches) newNodesUseDRA(ctx context.Context, policy *v1beta1.RBLNClusterPolicySpec) (bool, error) {
	recorded, err := kube.ReadRecord(ctx, c.shared, c.namespace)
	if err != nil && !errors.Is(err, kube.ErrBadRecord) { // The policy's status reports a bad record.
		return false, fmt.Errorf("read the cluster's choice of API: %w", err)
	}
	return config.Rules{Spec: policy, Capabilities: c.watcher.Capabilities(), Recorded: recorded}.ContainersUseDRA(), nil
}

// anyNodeUses says whether some node is to serve containers through that API.
func (c *caches) anyNodeUses(ctx context.Context, api v1alpha1.API) (bool, error) {
	var nodes v1alpha1.RBLNNodeList
	usesAPI := client.MatchingFields{containerAPIIndex: string(api)}
	err := c.shared.List(ctx, &nodes, usesAPI, client.Limit(1), client.UnsafeDisableDeepCopy)
	if err != nil {
		return false, fmt.Errorf("list RBLNNodes: %w", err)
	}
	return len(nodes.Items) > 0, nil
}

// pods returns the unfinished pods that have NPU limits or any claim.
func (c *caches) pods(ctx context.Context, options ...client.ListOption) ([]corev1.Pod, error) {
	var pods corev1.PodList
	if err := c.workloads.List(ctx, &pods, options...); err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	return pods.Items, nil
}

func (c *caches) claims(ctx context.Context, options ...client.ListOption) ([]resourcev1.ResourceClaim, error) {
	if !c.hasDRA() {
		return nil, nil
	}
	var claims resourcev1.ResourceClaimList
	if err := c.workloads.List(ctx, &claims, options...); err != nil {
		return nil, fmt.Errorf("list claims: %w", err)
	}
	return claims.Items, nil
}

// quotas returns the ResourceQuotas that have a key for NPUs.
func (c *caches) quotas(ctx context.Context, driver string, options ...client.ListOption) ([]corev1.ResourceQuota, error) {
	var all corev1.ResourceQuotaList
	if err := c.workloads.List(ctx, &all, options...); err != nil {
		return nil, fmt.Errorf("list quotas: %w", err)
	}
	return slices.DeleteFunc(all.Items, func(q corev1.ResourceQuota) bool { return len(quota.Keys(&q, driver)) == 0 }), nil
}

// mutatingConfiguration returns the stored MutatingWebhookConfiguration. That object owns everything that this package
// creates, so all of it is garbage-collected with the Helm release.
func (c *caches) mutatingConfiguration(ctx context.Context) (*admissionregistrationv1.MutatingWebhookConfiguration, error) {
	configuration := &admissionregistrationv1.MutatingWebhookConfiguration{}
	return configuration, c.workloads.Get(ctx, client.ObjectKey{Name: Name}, configuration)
}

func containerAPI(node *v1alpha1.RBLNNode) v1alpha1.API {
	if node.Spec.Workload == v1alpha1.WorkloadVMPassthrough {
		return v1alpha1.APINone
	}
	return node.Spec.API
}

func templateNames(pod *corev1.Pod) (names []string) {
	for _, claim := range pod.Spec.ResourceClaims {
		if template, ours := limits.TemplateOf(claim); ours {
			names = append(names, template.Name())
		}
	}
	return names
}
