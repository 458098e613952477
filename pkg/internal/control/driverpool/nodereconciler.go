package driverpool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	eventrecord "k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/prose"
)

// nodeReconciler labels a node and records its summary. It reads that node only.
type nodeReconciler struct {
	client    client.Client
	events    eventrecord.EventRecorder
	namespace string
	adopter   Adopter
	summaries *nodeSummaries
	wake      func(driver string)
}

func (r *nodeReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	node, err := kube.ReadNode(ctx, r.client, request.Name)
	if err != nil {
		if apierrors.IsNotFound(err) {
			r.observe(request.Name, "", nodeSummary{})
		}
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	current, err := readConfiguration(ctx, r.client)
	if err != nil || current.policy == nil {
		return reconcile.Result{}, err
	}
	rblnNode := &v1alpha1.RBLNNode{}
	if err := r.client.Get(ctx, request.NamespacedName, rblnNode, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, fmt.Errorf("read RBLNNode: %w", err)
	}
	var pods corev1.PodList
	onNode := client.MatchingFields{PodsByNode: node.Name}
	if err := r.client.List(ctx, &pods, client.InNamespace(r.namespace), onNode, client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, fmt.Errorf("list pods: %w", err)
	}

	inherited := r.adopter.InheritedOwner(node, pods.Items, current.drivers)
	taken := func(driver, pool string, p platform) bool {
		var set appsv1.DaemonSet
		key := client.ObjectKey{Namespace: r.namespace, Name: poolSetName(driver, pool)}
		err := r.client.Get(ctx, key, &set, client.UnsafeDisableDeepCopy)
		builtFor := set.Annotations[platformAnnotation]
		return err == nil && builtFor != "" && builtFor != p.String()
	}
	decided := assign(withInheritedOwner(node, inherited), rblnNode, current.drivers, &current.policy.Spec.RDS, taken)
	err = r.label(ctx, node, decided)
	status := rblnNode.Status
	status.Driver = r.adopter.LoadedDriver(status.Driver, pods.Items)
	// The node is counted even if labelling failed, so that one node does not hold up every driver.
	state := nodeState{decided, node, &status, pods.Items, &current.policy.Spec.PodDefaults}
	r.observe(node.Name, current.fingerprint(), state.summarize())
	return reconcile.Result{}, err
}

func (s nodeState) summarize() nodeSummary {
	summary := nodeSummary{tied: strings.Join(s.tied, ","), upgrade: s.node.Labels[config.UpgradeStateLabel]}
	if s.owner == nil {
		summary.uncovered = s.labels[deployDriverLabel] == "true"
		return summary
	}
	summary.owner, summary.pool = s.owner.Name, pool{s.pool, s.record.Platform}
	summary.wait, summary.wantsSMD = s.driverWait(), s.wantsSMD()
	summary.ready = summary.wait == wait{}
	summary.unplaceable = s.problem != nil && !errors.Is(s.problem, errNoReport)
	if s.rdsProblem != nil {
		summary.rdsProblem = kube.Intern(s.rdsProblem.Error())
	}
	if summary.wantsSMD {
		smd := s.smdWait()
		summary.smdReady = smd == (wait{})
		if summary.ready {
			summary.wait = smd
		}
	}
	// The summary is kept for every node, so interning its strings saves memory.
	p := summary.pool.platform
	summary.pool = pool{kube.Intern(summary.pool.name), platform{
		kube.Intern(p.Family), kube.Intern(p.OS), kube.Intern(p.OSVersion), kube.Intern(p.Kernel), kube.Intern(p.Drives),
	}}
	summary.wait.message = prose.Shorten(summary.wait.message, maxMessageLength)
	return summary
}

func (r *nodeReconciler) observe(node, fingerprint string, now nodeSummary) {
	for _, driver := range r.summaries.observe(node, fingerprint, now) {
		r.wake(driver)
	}
}

func (r *nodeReconciler) label(ctx context.Context, node *corev1.Node, decided assignment) error {
	var encoded []byte
	if decided.record != (record{}) {
		encoded, _ = json.Marshal(decided.record) // A record always encodes.
	}
	// The patch names the Node's version, which keeps a value that a user has just set from being overwritten.
	patch := kube.NewNodePatch(node, decided.labels, map[string]string{recordAnnotation: string(encoded)})
	if patch.Empty() {
		return nil
	}
	err := patch.Send(ctx, r.client, node.Name)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // The cache is behind, and its next event starts another reconcile.
	}
	if err != nil {
		return fmt.Errorf("label node: %w", err)
	}
	log.FromContext(ctx).Info("Assigned node", "labels", patch.Metadata.Labels)

	before, now := node.Labels[OwnerLabel], decided.labels[OwnerLabel]
	uncovered := now == "" && decided.labels[deployDriverLabel] == "true"
	wasUncovered := before == "" && node.Labels[deployDriverLabel] == "true"
	switch {
	case now != "" && now != before:
		r.events.Eventf(node, corev1.EventTypeNormal, "DriverOwnerChanged", "The node's RBLNDriver is now %s", now)
	case uncovered && !wasUncovered:
		why := "no RBLNDriver's nodeSelector matches it"
		if len(decided.tied) > 0 {
			why = prose.Shorten("the selectors of "+strings.Join(decided.tied, " and ")+" tie", maxMessageLength)
		}
		r.events.Eventf(node, corev1.EventTypeWarning, "DriverNodeUncovered", "The node gets no driver: %s", why)
	}
	return nil
}
