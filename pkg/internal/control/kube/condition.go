package kube

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// NPUDeadCondition is the type of the Node condition that is true while an NPU that is in service is dead.
const NPUDeadCondition corev1.NodeConditionType = "RBLNNPUDead"

// FindDeadCondition returns a Node's NPUDeadCondition, or nil.
func FindDeadCondition(node *corev1.Node) *corev1.NodeCondition {
	for i := range node.Status.Conditions {
		if node.Status.Conditions[i].Type == NPUDeadCondition {
			return &node.Status.Conditions[i]
		}
	}
	return nil
}

// SetNodeCondition writes one condition of a Node. A strategic merge leaves the kubelet's conditions alone.
func SetNodeCondition(ctx context.Context, c client.Client, node string, condition corev1.NodeCondition) error {
	return patchCondition(ctx, c, node, condition)
}

// RemoveDeadCondition removes a Node's NPUDeadCondition.
func RemoveDeadCondition(ctx context.Context, c client.Client, node string) error {
	return patchCondition(ctx, c, node, map[string]string{"type": string(NPUDeadCondition), "$patch": "delete"})
}

func patchCondition(ctx context.Context, c client.Client, node string, entry any) error {
	patch, err := json.Marshal(map[string]any{"status": map[string]any{"conditions": []any{entry}}})
	if err != nil {
		return fmt.Errorf("encode a condition of node %s: %w", node, err)
	}
	target := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}}
	if err := c.Status().Patch(ctx, target, client.RawPatch(types.StrategicMergePatchType, patch)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("write a condition of node %s: %w", node, err)
	}
	return nil
}
