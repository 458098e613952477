package eviction

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/maintenance"
	"rbln-npu-operator/pkg/internal/prose"
)

// maxNamedDevices is how many dead devices the condition's message names.
const maxNamedDevices = 8

// conditionWriter tells remediation tools of dead NPUs through a Node condition, whether or not eviction is on.
type conditionWriter struct{ client client.Client }

func (w conditionWriter) register(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).Named("node-condition").
		For(&corev1.Node{}).
		Watches(&v1alpha1.RBLNNode{}, &handler.EnqueueRequestForObject{}).
		Complete(w)
}

func (w conditionWriter) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	node, err := kube.ReadNode(ctx, w.client, request.Name)
	if err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	rblnNode := &v1alpha1.RBLNNode{}
	if err := w.client.Get(ctx, request.NamespacedName, rblnNode, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, fmt.Errorf("read RBLNNode: %w", err)
	}
	have, want := kube.FindDeadCondition(node), deadCondition(node, rblnNode)
	switch {
	case have == nil && want.Status != corev1.ConditionTrue:
		return reconcile.Result{}, nil // A node that has never had a dead NPU costs no write.
	case rblnNode.UID == "":
		return reconcile.Result{}, kube.RemoveDeadCondition(ctx, w.client, node.Name)
	case have != nil && have.Status == want.Status && have.Message == want.Message:
		return reconcile.Result{}, nil
	}
	want.LastHeartbeatTime, want.LastTransitionTime = metav1.Now(), metav1.Now()
	if have != nil && have.Status == want.Status {
		want.LastTransitionTime = have.LastTransitionTime
	}
	return reconcile.Result{}, kube.SetNodeCondition(ctx, w.client, node.Name, want)
}

// deadCondition returns the condition without its times.
func deadCondition(node *corev1.Node, rblnNode *v1alpha1.RBLNNode) corev1.NodeCondition {
	condition := corev1.NodeCondition{Type: kube.NPUDeadCondition}
	var dead []string
	for _, device := range deadDevicesInService(rblnNode) {
		dead = append(dead, prose.Printable(device.Name+" of card "+device.Card))
	}
	switch {
	case !isOfThisBoot(rblnNode, node):
		// A tool that has rebooted the node must not do so again because of the old report.
		condition.Status, condition.Reason = corev1.ConditionUnknown, "NoReport"
		condition.Message = "The agent has not reported since the node booted"
	case len(dead) == 0 && hasChipThatIsNotUp(rblnNode):
		// A chip that never came up after a boot is not dead yet, but a tool must not take its reboot for a cure.
		condition.Status, condition.Reason = corev1.ConditionUnknown, "NPUNotUp"
		condition.Message = "An NPU that is in service does not work yet"
	case len(dead) == 0:
		condition.Status, condition.Reason, condition.Message = corev1.ConditionFalse, "NoDeadNPU", "No NPU that is in service is dead"
	default:
		condition.Status, condition.Reason = corev1.ConditionTrue, "NPUDead"
		condition.Message = fmt.Sprintf("Dead: %s. 'kubectl rbln status %s' gives the reasons",
			strings.Join(prose.Few(dead, maxNamedDevices), ", "), node.Name)
	}
	return condition
}

func hasChipThatIsNotUp(rblnNode *v1alpha1.RBLNNode) bool {
	drained := maintenance.Parse(rblnNode.Spec.OutOfService)
	return slices.ContainsFunc(rblnNode.Status.Devices, func(device v1alpha1.Device) bool { return !device.Healthy && !drained.Covers(device) })
}
