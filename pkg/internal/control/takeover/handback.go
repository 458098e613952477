package takeover

import (
	"context"
	"fmt"
	"io"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/control/uninstall"
	"rbln-npu-operator/pkg/internal/prose"
)

const maxMessageLength = 2048

// handBack takes the steps of an uninstall, but waits for the pods and leaves the policy to the vendor's operator.
type handBack struct {
	*uninstall.Uninstaller
	client client.Client
	// passingTaintsLifted spares the later passes a list of all nodes.
	passingTaintsLifted bool
}

// HandBack readies a cluster for a rollback to the vendor's release. It withdraws every node, waits for
// as long as pods hold NPUs, and removes what Helm would not. No reconciler may run meanwhile.
// It returns once the policy has the condition HandedBack, or ctx has ended.
func HandBack(ctx context.Context, restConfig *rest.Config, namespace string) error {
	// Force is set because holders are no reason to end the withdrawal here.
	options := uninstall.Options{Namespace: namespace, Force: true, Timeout: 5 * time.Second, Out: io.Discard}
	steps, err := uninstall.New(restConfig, options, v1alpha1.WithdrawalHandBack)
	if err != nil {
		return err
	}
	c, err := kube.Connect(restConfig, uninstall.FieldOwner)
	if err != nil {
		return err
	}
	h := &handBack{Uninstaller: steps, client: c}
	for {
		began := time.Now()
		if done, err := h.pass(ctx); err != nil {
			log.FromContext(ctx).Error(err, "Cannot hand the cluster back yet")
		} else if done {
			log.FromContext(ctx).Info("The cluster is handed back")
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		// A pass lists the pods of every NPU node, so a large cluster gets fewer passes.
		case <-time.After(min(time.Second+2*time.Since(began), time.Minute)):
		}
	}
}

func (h *handBack) pass(ctx context.Context) (done bool, err error) {
	if err := h.ReadCluster(ctx); err != nil || h.Policy() == nil {
		return false, err
	}
	// A restart during the rollback must leave alone what the vendor's operator is making under the same names.
	handedBack := meta.IsStatusConditionTrue(h.Policy().Status.Conditions, v1beta1.PolicyHandedBack)
	isVendorsPolicy := h.Policy().Annotations[config.AdmissionAnnotation] == ""
	if handedBack || isVendorsPolicy {
		return true, nil
	}
	waits := func(what string, names []string) error {
		return h.writeStatus(ctx, metav1.ConditionFalse, "HandingBack", "waiting for "+what+": "+strings.Join(names, ", "))
	}
	pending, err := h.WithdrawAll(ctx)
	if err != nil {
		return false, err
	}
	// No reconciler is left to lift the restart taint, and the wait for the holders may take days.
	if !h.passingTaintsLifted {
		if err := h.CleanNodes(ctx, uninstall.StripPassingTaints); err != nil {
			return false, err
		}
		h.passingTaintsLifted = true
	}
	switch held, err := h.HoldingPods(ctx); {
	case err != nil:
		return false, err
	case len(held) > 0:
		return false, waits("the pods that hold NPUs to end", held)
	case len(pending) > 0:
		return false, waits("nodes to withdraw their NPUs", pending)
	}

	if err := h.StopNodePods(ctx); err != nil {
		return false, err
	}
	if left, err := h.NodePodsLeft(ctx); err != nil {
		return false, err
	} else if len(left) > 0 {
		return false, waits("the operator's pods to end", left)
	}
	if err := h.DeleteObjects(ctx); err != nil {
		return false, err
	}
	if err := h.CleanNodes(ctx, stripForVendor); err != nil {
		return false, err
	}
	return true, h.writeStatus(ctx, metav1.ConditionTrue, v1beta1.PolicyHandedBack,
		"no node offers NPUs: run helm rollback to the vendor's revision")
}

func (h *handBack) writeStatus(ctx context.Context, handedBack metav1.ConditionStatus, reason, message string) error {
	status := v1beta1.RBLNClusterPolicyStatus{
		State: v1beta1.StateNotReady, Namespace: h.Namespace, ObservedGeneration: h.Policy().Generation,
	}
	for _, condition := range []metav1.Condition{
		{Type: v1beta1.PolicyReady, Status: metav1.ConditionFalse},
		{Type: v1beta1.PolicyHandedBack, Status: handedBack},
	} {
		if last := meta.FindStatusCondition(h.Policy().Status.Conditions, condition.Type); last != nil {
			status.Conditions = append(status.Conditions, *last)
		}
		condition.Reason, condition.Message = reason, prose.Shorten(message, maxMessageLength)
		condition.ObservedGeneration = h.Policy().Generation
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	if equality.Semantic.DeepEqual(h.Policy().Status, status) {
		return nil
	}
	h.Policy().Status = status
	if err := h.client.Status().Update(ctx, h.Policy()); err != nil {
		return fmt.Errorf("write status of policy %s: %w", h.Policy().Name, err)
	}
	return nil
}

// stripForVendor is uninstall.Strip, but leaves the labels that the vendor's components would write again.
// Node Feature Discovery can take an hour to notice that the family has gone.
func stripForVendor(node *corev1.Node) bool {
	shared := maps.Clone(node.Labels)
	maps.DeleteFunc(shared, func(key, value string) bool {
		switch key {
		case config.AgentLabel, driverpool.NodePoolLabel, config.UpgradeStateLabel:
			return true
		case config.PresentLabel:
			return value != "true"
		}
		return false
	})
	before := node.DeepCopy()
	uninstall.Strip(node)
	maps.Copy(node.Labels, shared)
	return !equality.Semantic.DeepEqual(before, node)
}
