package nodes

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/rbln"
)

// hasLeftover reports whether a node that uses DRA still lists a device plugin's resource. The kubelet leaves that
// entry at 0 for good, and the 1.34 scheduler does not use DRA for a name that the Node lists. While the kubelet
// remembers the plugin, the entry must stay, because it keeps away pods that would fail.
func hasLeftover(node *corev1.Node, rblnNode *v1alpha1.RBLNNode) bool {
	capacity, listed := node.Status.Capacity[rbln.Resource]
	return listed && capacity.IsZero() && rblnNode.Spec.API == v1alpha1.APIDRA &&
		rblnNode.Status.ObservedGeneration == rblnNode.Generation &&
		meta.IsStatusConditionTrue(rblnNode.Status.Conditions, v1alpha1.NodeDevicePluginGone)
}

func (r *reconciler) removeLeftover(ctx context.Context, node *corev1.Node, rblnNode *v1alpha1.RBLNNode) error {
	if !hasLeftover(node, rblnNode) {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":{"capacity":{%[2]q:null},"allocatable":{%[2]q:null}}}`,
		node.ResourceVersion, rbln.Resource)
	target := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
	err := r.client.Status().Patch(ctx, target, client.RawPatch(types.MergePatchType, patch))
	switch {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return nil // The newer Node is reconciled next.
	case err != nil:
		return fmt.Errorf("remove %s from the Node's status: %w", rbln.Resource, err)
	}
	log.FromContext(ctx).Info("Removed a device plugin's resource from the Node", "resource", rbln.Resource)
	return nil
}
