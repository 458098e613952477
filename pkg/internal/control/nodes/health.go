package nodes

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
)

const (
	// maxOutOfService is the schema's limit on spec.outOfService, in characters.
	maxOutOfService = 4096
	// tooLongEntry is a list entry that names no device. The agent therefore shows it in the condition Degraded, which
	// outlasts an Event.
	tooLongEntry = "(ignored:over-4096-characters),"
)

// OutOfService returns the spec's list for an annotation. An annotation that is too long leaves the previous list in
// force, so that a slip puts no device back in service.
func OutOfService(annotation, previous string) (list string, tooLong bool) {
	if utf8.RuneCountInString(annotation) <= maxOutOfService {
		return annotation, false
	}
	list = tooLongEntry + strings.TrimPrefix(previous, tooLongEntry)
	if len(list) > maxOutOfService {
		// Cut between entries, because part of a serial number can be another card's serial number.
		list = list[:strings.LastIndexAny(list[:maxOutOfService], ",; \t\r\n")+1]
	}
	return list, true
}

// usable says whether the agent is ready with the wanted spec during the node's current boot.
func usable(node *corev1.Node, rblnNode *v1alpha1.RBLNNode, wanted v1alpha1.RBLNNodeSpec) bool {
	status := &rblnNode.Status
	hasWantedSpec := rblnNode.Spec.Migrated() == wanted.Migrated() // An older CRD drops the codes.
	return status.BootID != "" && status.BootID == node.Status.NodeInfo.BootID &&
		hasWantedSpec && status.ObservedGeneration == rblnNode.Generation &&
		meta.IsStatusConditionTrue(status.Conditions, v1alpha1.NodeReady)
}

// removeStartupTaint writes only to the Node as it was read, since a patch replaces the whole list
// of taints. A newer Node brings its own event.
func (r *reconciler) removeStartupTaint(ctx context.Context, node *corev1.Node) error {
	opened := node.DeepCopy()
	opened.Spec.Taints = slices.DeleteFunc(opened.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Key == v1beta1.StartupTaint
	})
	if len(opened.Spec.Taints) == len(node.Spec.Taints) {
		return nil
	}
	err := r.client.Patch(ctx, opened, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{}))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("remove taint %s: %w", v1beta1.StartupTaint, err)
	}
	log.FromContext(ctx).Info("Removed taint", "taint", v1beta1.StartupTaint)
	return nil
}
