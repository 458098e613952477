package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// AfterStart drops the events of a cache's first list. It suits a watch whose handler queues all nodes, which is
// needless at the start, when each Node has an event of its own.
var AfterStart = predicate.Funcs{CreateFunc: func(e event.CreateEvent) bool { return !e.IsInInitialList }}

// NodeRequests returns a request for each cached Node that has the labels.
func NodeRequests(ctx context.Context, cache client.Reader, labels client.MatchingLabels) []reconcile.Request {
	var nodes corev1.NodeList
	if err := cache.List(ctx, &nodes, labels, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list nodes")
	}
	requests := make([]reconcile.Request, len(nodes.Items))
	for i := range nodes.Items {
		requests[i].Name = nodes.Items[i].Name
	}
	return requests
}

// ReadNode returns a cached Node without copying it, so the caller must not change it.
func ReadNode(ctx context.Context, cache client.Reader, name string) (*corev1.Node, error) {
	node := &corev1.Node{}
	if err := cache.Get(ctx, client.ObjectKey{Name: name}, node, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	return node, nil
}

// NodeIsDown reports whether a Node's Ready condition is False or Unknown. A Node without that condition is not down.
func NodeIsDown(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue
	})
}

// NodePatch is a merge patch. It is written out rather than computed from the cached Node,
// where removing the last entry that the cache keeps would read as "remove all".
type NodePatch struct {
	Metadata struct {
		// ResourceVersion, if set, makes the patch fail on any other version of the Node.
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		// Taints, if set, replace the Node's whole list of taints.
		Taints *[]corev1.Taint `json:"taints,omitempty"`
	} `json:"spec,omitzero"`
}

// NewNodePatch returns a patch that sets labels and annotations on a node, and that fails if the Node has changed since
// it was read. An empty value removes its key, and a key that is not listed is left alone.
func NewNodePatch(node *corev1.Node, labels, annotations map[string]string) NodePatch {
	var patch NodePatch
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Metadata.Labels, patch.Metadata.Annotations = Changes(node.Labels, labels), Changes(node.Annotations, annotations)
	return patch
}

// Changes returns the entries of a merge patch that brings have to wanted, where "" stands for none.
func Changes(have, wanted map[string]string) map[string]*string {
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

// Empty says that the patch would change nothing.
func (p NodePatch) Empty() bool {
	return len(p.Metadata.Labels)+len(p.Metadata.Annotations) == 0 && p.Spec.Taints == nil
}

// Send patches a Node, and asks for no more than its metadata in return.
func (p NodePatch) Send(ctx context.Context, c client.Writer, node string) error {
	body, err := json.Marshal(p)
	if err != nil {
		return fmt.Errorf("encode patch: %w", err)
	}
	target := &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
		ObjectMeta: metav1.ObjectMeta{Name: node},
	}
	return c.Patch(ctx, target, client.RawPatch(types.MergePatchType, body))
}
