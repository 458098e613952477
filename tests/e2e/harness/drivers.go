package harness

import (
	"context"
	"fmt"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Values of the label app.kubernetes.io/component.
const (
	DriverComponent     = "rbln-driver"
	SMDComponent        = "rbln-smd"
	controllerComponent = "rbln-controller"
)

// ComponentPods returns the pods of one of the product's components on a node, or on all if that is empty.
func (c *Cluster) ComponentPods(ctx context.Context, component, node string) ([]corev1.Pod, error) {
	options := []client.ListOption{client.InNamespace(SystemNamespace), client.MatchingLabels{"app.kubernetes.io/component": component}}
	if node != "" {
		options = append(options, client.MatchingFields{"spec.nodeName": node})
	}
	var pods corev1.PodList
	err := c.API.List(ctx, &pods, options...)
	return pods.Items, err
}

// ReadyPod returns the only one of the ComponentPods, which must be ready.
func (c *Cluster) ReadyPod(ctx context.Context, component, node string) (*corev1.Pod, error) {
	pods, err := c.ComponentPods(ctx, component, node)
	if err != nil {
		return nil, err
	}
	if len(pods) != 1 {
		return nil, fmt.Errorf("there are %d pods of %s", len(pods), component)
	}
	for _, condition := range pods[0].Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue && pods[0].DeletionTimestamp == nil {
			return &pods[0], nil
		}
	}
	return nil, fmt.Errorf("pod %s is not ready", pods[0].Name)
}

// Kill ends the container of a running pod that has one, with SIGKILL.
func (c *Cluster) Kill(t testing.TB, pod *corev1.Pod) {
	t.Helper()
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	_, err := c.Node(pod.Spec.NodeName).Run(t.Context(), "ctr", "tasks", "kill", "--signal=SIGKILL", id)
	Check(t, err)
}

// KillController ends the leading controller with SIGKILL. It deletes the pod and the lease too,
// which spares the next one the kubelet's back-off and the wait for the lease to run out.
func (c *Cluster) KillController(t testing.TB) {
	t.Helper()
	var pod corev1.Pod
	var lease coordinationv1.Lease
	Eventually(t, "a controller to lead", func(ctx context.Context) error {
		pods, err := c.ComponentPods(ctx, controllerComponent, "")
		if err != nil {
			return err
		}
		var leases coordinationv1.LeaseList
		if err := c.API.List(ctx, &leases, client.InNamespace(SystemNamespace)); err != nil {
			return err
		}
		for _, pod = range pods {
			for _, lease = range leases.Items {
				holder, containers := lease.Spec.HolderIdentity, pod.Status.ContainerStatuses
				if holder != nil && strings.HasPrefix(*holder, pod.Name) && len(containers) > 0 && containers[0].State.Running != nil {
					return nil
				}
			}
		}
		return fmt.Errorf("none of %d pods runs and has the lease", len(pods))
	})
	c.Kill(t, &pod)
	Check(t, c.API.Delete(t.Context(), &pod, client.GracePeriodSeconds(0)))
	Check(t, c.API.Delete(t.Context(), &lease))
}
