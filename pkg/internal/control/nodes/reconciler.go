// Package nodes keeps each Node's RBLNNode and labels. One reconcile reads one node,
// whatever the size of the cluster.
package nodes

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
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
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/packing"
	"rbln-npu-operator/pkg/internal/rbln"
)

// workers overlaps the round trips to the API server when many nodes change at once.
const workers = 8

type reconciler struct {
	client  client.Client
	cluster *kube.Watcher
	events  record.EventRecorder
	// namespace holds the record of the cluster's choice of API.
	namespace string
	tiers     tiers
}

// Register adds the reconciler to a manager whose cache uses Trim.
func Register(mgr manager.Manager, watcher *kube.Watcher, namespace string) error {
	r := &reconciler{client: mgr.GetClient(), cluster: watcher, events: kube.Recorder(mgr), namespace: namespace}
	all := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		return r.allNodes(ctx)
	})
	return builder.ControllerManagedBy(mgr).Named("node").
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		For(&corev1.Node{}).
		Watches(&v1alpha1.RBLNNode{}, &handler.EnqueueRequestForObject{}).
		Watches(&v1beta1.RBLNClusterPolicy{}, all, builder.WithPredicates(kube.AfterStart, predicate.GenerationChangedPredicate{})).
		Watches(&corev1.ConfigMap{}, all, builder.WithPredicates(kube.AfterStart)).
		WatchesRawSource(watcher.OnChange(r.allNodes)).
		Complete(r)
}

func (r *reconciler) allNodes(ctx context.Context) []reconcile.Request {
	return kube.NodeRequests(ctx, r.client, nil)
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var policies v1beta1.RBLNClusterPolicyList
	if err := r.client.List(ctx, &policies, client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, fmt.Errorf("list policies: %w", err)
	}
	policy := config.ActivePolicy(policies.Items)
	if policy == nil {
		return reconcile.Result{}, nil
	}
	node, err := kube.ReadNode(ctx, r.client, request.Name)
	if err != nil {
		r.tiers.forget(request.Name)
		return reconcile.Result{}, client.IgnoreNotFound(err) // The garbage collector deletes the RBLNNode.
	}
	rblnNode := &v1alpha1.RBLNNode{}
	if err := r.client.Get(ctx, request.NamespacedName, rblnNode); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, fmt.Errorf("read RBLNNode: %w", err)
	}

	found := presenceOf(node, &rblnNode.Status)
	wanted := metadataOf(node, &rblnNode.Status, found)
	recorded, err := kube.ReadRecord(ctx, r.client, r.namespace)
	if err != nil && !errors.Is(err, kube.ErrBadRecord) { // The policy's status reports a bad record.
		return reconcile.Result{}, fmt.Errorf("read the recorded choice of API: %w", err)
	}
	spec := rblnNode.Spec.Migrated()
	spec.Cordoned = node.Spec.Unschedulable
	var tooLong bool
	spec.OutOfService, tooLong = OutOfService(node.Annotations[v1alpha1.OutOfServiceAnnotation], spec.OutOfService)
	// With a refused policy, or no choice yet, the node keeps its API and workload.
	valid := config.Validate(&policy.Spec) == nil
	unwanted := found == emptyScan
	if valid {
		rules := config.Rules{Spec: &policy.Spec, Capabilities: r.cluster.Capabilities(), Recorded: recorded}
		if choice := rules.ForNode(node, rblnNode.Spec.API); choice.API != "" {
			// The API and the workload change together, since the workload gives the API its meaning.
			spec.API, spec.APIReason, spec.Workload = choice.API, choice.Reason, rules.Workload(node)
			spec.APIReasonCode = choice.Code
			if spec.Workload == v1alpha1.WorkloadVMPassthrough && ignoresWorkload(&rblnNode.Status) {
				spec.API, spec.APIReasonCode = v1alpha1.APINone, ""
				spec.APIReason = "the node is for virtual machines, and its agent has yet to be upgraded to serve them"
			}
			spec.KeepBinding = rules.KeepBinding(node, spec.KeepBinding)
			if found == present {
				wanted.annotations[config.KeptAnnotation] = rules.Kept(node, choice.API)
			}
		}
		if left := applyDeployLabels(&policy.Spec, node, rblnNode, found, wanted.labels, &spec); left {
			unwanted = true
		}
	}
	packs := policy.Spec.Scheduling.Packing.IsOn() && r.cluster.Capabilities().DRA
	if product := wanted.labels[config.ProductLabel]; packs && product != "" && !unwanted {
		wanted.labels[packing.TierLabel], err = r.tiers.of(ctx, r.client, node, product)
		if err != nil {
			return reconcile.Result{}, err
		}
	}
	patch := kube.NewNodePatch(node, wanted.labels, wanted.annotations)
	labelErr := r.label(ctx, node, patch)

	exists := rblnNode.UID != ""
	var rblnNodeErr, taintErr error
	// The taint is removed only once the labels are written, because the pods that then arrive may select on the
	// labels.
	if valid && policy.Spec.Health.RemoveStartupTaint && patch.Empty() && usable(node, rblnNode, spec) {
		taintErr = r.removeStartupTaint(ctx, node)
	}
	if tooLong && !unwanted && spec.OutOfService != rblnNode.Spec.OutOfService {
		r.events.Eventf(node, corev1.EventTypeWarning, "InvalidAnnotation",
			"The annotation %s is longer than %d characters, so the previous list stays in force: shorten it",
			v1alpha1.OutOfServiceAnnotation, maxOutOfService)
	}
	switch {
	case unwanted:
		// The RBLNNode is deleted only once the Node's labels record the outcome, which would otherwise be lost.
		if exists && patch.Empty() {
			rblnNodeErr = r.remove(ctx, rblnNode)
		}
	case exists:
		rblnNodeErr = errors.Join(r.removeLeftover(ctx, node, rblnNode), r.update(ctx, node, rblnNode, spec))
	case spec.API != "" && node.DeletionTimestamp == nil:
		// Where the agent cannot run, as on a tainted control plane, nobody would ever fill in an RBLNNode.
		if found == present || AgentCanRun(node, config.AgentTolerations(&policy.Spec)) {
			rblnNodeErr = r.create(ctx, node, spec)
		}
	}
	return reconcile.Result{}, errors.Join(labelErr, taintErr, rblnNodeErr)
}

// ignoresWorkload reports whether the status is from an agent that does not know of workloads. Such an agent
// runs until the rollout reaches its node, and offers the NPUs to containers through whatever API it is given.
func ignoresWorkload(status *v1alpha1.RBLNNodeStatus) bool {
	return status.BootID != "" && status.Workload == ""
}

func (r *reconciler) label(ctx context.Context, node *corev1.Node, patch kube.NodePatch) error {
	if patch.Empty() {
		return nil
	}
	patch.Metadata.ResourceVersion = ""
	for key := range patch.Metadata.Labels {
		if strings.HasPrefix(key, rbln.DeployPrefix) {
			// The version keeps the patch from overwriting a deploy label that a user has just set.
			patch.Metadata.ResourceVersion = node.ResourceVersion
		}
	}
	err := patch.Send(ctx, r.client, node.Name)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // The newer Node is reconciled next.
	}
	if err != nil {
		return fmt.Errorf("label node: %w", err)
	}
	log.FromContext(ctx).Info("Labelled node", "labels", patch.Metadata.Labels)
	return nil
}

func ownedBy(node *corev1.Node) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
}

func (r *reconciler) create(ctx context.Context, node *corev1.Node, spec v1alpha1.RBLNNodeSpec) error {
	rblnNode := &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: ownedBy(node)}, Spec: spec}
	if err := r.client.Create(ctx, rblnNode); client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("create RBLNNode: %w", err)
	}
	return nil
}

// update writes the spec if it has changed. It also points the owner reference at a Node that registered again under a
// new UID.
func (r *reconciler) update(ctx context.Context, node *corev1.Node, rblnNode *v1alpha1.RBLNNode, spec v1alpha1.RBLNNodeSpec) error {
	owners := ownedBy(node)
	// An older CRD drops the reason codes. Comparing the stored codes would then send a useless patch in every reconcile.
	sameSpec := rblnNode.Spec.Migrated() == spec.Migrated()
	if sameSpec && equality.Semantic.DeepEqual(rblnNode.OwnerReferences, owners) {
		return nil
	}
	var options []client.MergeFromOption
	if spec.OutOfService != rblnNode.Spec.OutOfService && strings.HasPrefix(spec.OutOfService, tooLongEntry) {
		// The new list was made from the cached list. If the cache is stale, the patch would put a device back in
		// service.
		options = append(options, client.MergeFromWithOptimisticLock{})
	}
	before := client.MergeFromWithOptions(rblnNode.DeepCopy(), options...)
	rblnNode.Spec, rblnNode.OwnerReferences = spec, owners
	if err := r.client.Patch(ctx, rblnNode, before); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("write RBLNNode: %w", err)
	}
	log.FromContext(ctx).Info("Updated RBLNNode", "workload", spec.Workload, "api", spec.API, "reason", spec.APIReason)
	return nil
}

// remove deletes the RBLNNode only as it was read: a newer version may name NPUs or holders, and brings its own event.
func (r *reconciler) remove(ctx context.Context, rblnNode *v1alpha1.RBLNNode) error {
	err := r.client.Delete(ctx, rblnNode, client.Preconditions{UID: &rblnNode.UID, ResourceVersion: &rblnNode.ResourceVersion})
	if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("delete RBLNNode: %w", err)
	}
	return nil
}
