package upgrade

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
)

// Forecast is what the controller would find if an open node's turn came now.
type Forecast struct {
	// Evicts names the pods that have to leave.
	Evicts []string
	// Blocked says which pods cannot leave, and why. It is empty if the node can be freed.
	Blocked string
}

// Foresee runs the controller's own check on a node, and changes nothing.
func Foresee(
	ctx context.Context, live client.Reader, clientset kubernetes.Interface, policy *v1beta1.RBLNClusterPolicy, node *corev1.Node,
) (Forecast, error) {
	n := &nodeState{node: node, upgradePolicy: upgradePolicyOf(policy.Spec.Driver.UpgradePolicy)}
	finder := podFinder{live: live, clientset: clientset, namespace: policy.Status.Namespace}
	found := finder.all(ctx, n, config.DriverName(&policy.Spec))
	if found.err != nil {
		return Forecast{}, found.err
	}
	forecast := Forecast{Blocked: describe(found.foreseeBlockers(n.upgradePolicy, n.progress().failedWith != ""))}
	for _, pod := range found.mustLeave(n.upgradePolicy).pods {
		forecast.Evicts = append(forecast.Evicts, nameOf(pod))
	}
	return forecast, nil
}

// WaitsForTurn reports whether a node needs nothing but a slot for its upgrade to start.
func WaitsForTurn(node *corev1.Node) bool {
	current := progressOf(node.Labels, node.Annotations)
	return current.state == stateRequired && current.message == waitingForTurn
}
