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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	eventrecord "k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// nodeReconciler labels a node and enters it in the census. It reads that node only.
type nodeReconciler struct {
	client    client.Client
	events    eventrecord.EventRecorder
	namespace string
	census    *census
	wake      func(driver string)
}

func (r *nodeReconciler) matching(ctx context.Context, labels client.MatchingLabels) []reconcile.Request {
	var nodes corev1.NodeList
	if err := r.client.List(ctx, &nodes, labels, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list nodes")
	}
	requests := make([]reconcile.Request, len(nodes.Items))
	for i := range nodes.Items {
		requests[i].Name = nodes.Items[i].Name
	}
	return requests
}

func (r *nodeReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	node, report := &corev1.Node{}, &v1alpha1.RBLNNode{}
	if err := r.client.Get(ctx, request.NamespacedName, node, client.UnsafeDisableDeepCopy); err != nil {
		if apierrors.IsNotFound(err) {
			r.observe(request.Name, "", entry{})
		}
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	config, err := readConfiguration(ctx, r.client)
	if err != nil || config.policy == nil {
		return reconcile.Result{}, err
	}
	if err := r.client.Get(ctx, request.NamespacedName, report, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, fmt.Errorf("read RBLNNode: %w", err)
	}
	var pods corev1.PodList
	if err := r.client.List(ctx, &pods, client.InNamespace(r.namespace), client.MatchingFields{podsByNode: node.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, fmt.Errorf("list pods: %w", err)
	}

	decided := assign(node, &report.Status, config.drivers, func(driver, pool string, p platform) bool {
		var set appsv1.DaemonSet
		err := r.client.Get(ctx, client.ObjectKey{Namespace: r.namespace, Name: poolSetName(driver, pool)}, &set, client.UnsafeDisableDeepCopy)
		builtFor := set.Annotations[platformAnnotation]
		return err == nil && builtFor != "" && builtFor != p.String()
	})
	err = r.label(ctx, node, decided)
	// Also after a failure, so that one node does not hold up every driver.
	r.observe(node.Name, config.fingerprint(), situation{decided, node, &report.Status, pods.Items, &config.policy.Spec.PodDefaults}.entry())
	return reconcile.Result{}, err
}

func (s situation) entry() entry {
	e := entry{tied: strings.Join(s.tied, ",")}
	if s.owner == nil {
		return e
	}
	e.owner, e.pool, e.wait, e.wantsSMD = s.owner.Name, pool{s.pool, s.record.Platform}, s.driverWait(), s.wantsSMD()
	e.ready, e.unplaceable = e.wait == wait{}, s.problem != nil && !errors.Is(s.problem, errNoReport)
	if e.wantsSMD {
		smd := s.smdWait()
		if e.smdReady = smd == (wait{}); e.ready {
			e.wait = smd
		}
	}
	e.wait.message = shorten(e.wait.message, maxMessageLength)
	return e
}

func (r *nodeReconciler) observe(node, fingerprint string, now entry) {
	for _, driver := range r.census.observe(node, fingerprint, now) {
		r.wake(driver)
	}
}

// nodePatch is the metadata of a merge patch. Its version keeps a value that a user has just set from being overwritten.
type nodePatch struct {
	ResourceVersion string             `json:"resourceVersion"`
	Labels          map[string]*string `json:"labels,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
}

func changes(have, wanted map[string]string) map[string]*string {
	patch := map[string]*string{}
	for key, value := range wanted {
		if old, exists := have[key]; value == "" && exists {
			patch[key] = nil
		} else if value != old {
			patch[key] = &value
		}
	}
	return patch
}

func (r *nodeReconciler) label(ctx context.Context, node *corev1.Node, decided assignment) error {
	var encoded []byte
	if decided.record != (record{}) {
		encoded, _ = json.Marshal(decided.record) // its types cannot fail
	}
	patch := nodePatch{
		node.ResourceVersion, changes(node.Labels, decided.labels), changes(node.Annotations, map[string]string{recordAnnotation: string(encoded)}),
	}
	if len(patch.Labels)+len(patch.Annotations) == 0 {
		return nil
	}
	body, err := json.Marshal(map[string]nodePatch{"metadata": patch})
	if err != nil {
		return fmt.Errorf("encode labels: %w", err)
	}
	target := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}, ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
	err = r.client.Patch(ctx, target, client.RawPatch(types.MergePatchType, body))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // the cache is behind, and its next event brings us back
	}
	if err != nil {
		return fmt.Errorf("label node: %w", err)
	}
	log.FromContext(ctx).Info("Assigned node", "labels", patch.Labels)

	before, now := node.Labels[OwnerLabel], decided.labels[OwnerLabel]
	switch {
	case now != "" && now != before:
		r.events.Eventf(node, corev1.EventTypeNormal, "DriverOwnerChanged", "The node's RBLNDriver is now %s", now)
	case now == "" && decided.labels[deployDriverLabel] == "true" && (before != "" || node.Labels[deployDriverLabel] != "true"):
		why := "no RBLNDriver's nodeSelector matches it"
		if len(decided.tied) > 0 {
			why = shorten("the selectors of "+strings.Join(decided.tied, " and ")+" tie", maxMessageLength)
		}
		r.events.Eventf(node, corev1.EventTypeWarning, "DriverNodeUncovered", "The node gets no driver: %s", why)
	}
	return nil
}
