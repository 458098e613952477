package uninstall

import (
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

var nodeComponents = []string{rbln.Agent, rbln.Driver, rbln.SMD}

// remove deletes each writer before the objects that it writes, so that nothing is created again.
func (u *Uninstaller) remove(ctx context.Context) error {
	for _, step := range []func(context.Context) error{u.stopController, u.StopNodePods, u.DeleteObjects} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: u.Namespace, Name: kube.LeaseName}}
	if err := u.delete(ctx, lease); err != nil {
		return err
	}
	if err := u.CleanNodes(ctx, Strip); err != nil {
		return err
	}
	if len(u.down) > 0 {
		u.say("Warning: these nodes are not Ready. "+
			"The operator's pods there end, and remove their files, when the node is back:%s",
			bullets(slices.Sorted(maps.Keys(u.down))))
	}
	u.say("The operator is removed")
	return nil
}

func (u *Uninstaller) stopController(ctx context.Context) error {
	u.say("Stopping the controller")
	for i := range u.controllers.Items {
		if err := u.delete(ctx, &u.controllers.Items[i]); err != nil {
			return err
		}
	}
	// Without a policy, a controller that outlives its pod on a lost node labels and creates nothing.
	if u.policy != nil {
		if err := u.delete(ctx, u.policy); err != nil {
			return err
		}
	}
	return u.awaitGone(ctx, rbln.Controller)
}

// StopNodePods deletes the operator's DaemonSets and reboot pods, and waits for the pods to end. It must run before the
// labels are removed, or the agent would start on the nodes without NPUs.
func (u *Uninstaller) StopNodePods(ctx context.Context) error {
	u.say("Stopping the pods on the nodes")
	if err := u.client.DeleteAllOf(ctx, &appsv1.DaemonSet{}, client.InNamespace(u.Namespace), ours); err != nil {
		return fmt.Errorf("delete DaemonSets: %w", err)
	}
	reboots := client.MatchingLabels(rbln.Labels(rbln.Reboot))
	if err := u.client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(u.Namespace), reboots); err != nil {
		return fmt.Errorf("delete reboot pods: %w", err)
	}
	return u.awaitGone(ctx, nodeComponents...)
}

// DeleteObjects deletes the other objects that the controller and the agents made.
func (u *Uninstaller) DeleteObjects(ctx context.Context) error {
	if err := u.client.DeleteAllOf(ctx, &v1alpha1.RBLNNode{}); kube.IgnoreAbsent(err) != nil {
		return fmt.Errorf("delete RBLNNodes: %w", err)
	}
	driver := client.MatchingFields{resourcev1.ResourceSliceSelectorDriver: u.DriverName}
	if err := u.client.DeleteAllOf(ctx, &resourcev1.ResourceSlice{}, driver); kube.IgnoreAbsent(err) != nil {
		return fmt.Errorf("delete ResourceSlices: %w", err)
	}
	var classes resourcev1.DeviceClassList
	if err := u.client.List(ctx, &classes); kube.IgnoreAbsent(err) != nil {
		return fmt.Errorf("list DeviceClasses: %w", err)
	}
	for i := range classes.Items {
		// The garbage collector would delete the class too, but takes a while to learn of a new CRD.
		if owner := metav1.GetControllerOf(&classes.Items[i]); owner != nil && owner.Kind == "RBLNClusterPolicy" {
			if err := u.delete(ctx, &classes.Items[i]); err != nil {
				return err
			}
		}
	}
	return u.delete(ctx, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: u.Namespace, Name: config.MetricsService}})
}

func (u *Uninstaller) delete(ctx context.Context, object client.Object) error {
	if err := u.client.Delete(ctx, object); kube.IgnoreAbsent(err) != nil {
		return fmt.Errorf("delete %s: %w", object.GetName(), err)
	}
	return nil
}

// pods returns the unfinished pods of some components, on the nodes that are up.
func (u *Uninstaller) pods(ctx context.Context, components ...string) ([]corev1.Pod, error) {
	among, err := labels.NewRequirement(rbln.ComponentLabel, selection.In, components)
	if err != nil {
		return nil, err
	}
	selector := client.MatchingLabelsSelector{Selector: labels.SelectorFromSet(labels.Set(ours)).Add(*among)}
	var found []corev1.Pod
	for page, err := range kube.Pages[corev1.PodList](ctx, u.client, pageSize, client.InNamespace(u.Namespace), selector) {
		if err != nil {
			return nil, fmt.Errorf("list the operator's pods: %w", err)
		}
		for i := range page.Items {
			if pod := &page.Items[i]; !u.down[pod.Spec.NodeName] && !podinfo.Finished(pod) {
				found = append(found, corev1.Pod{
					ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
					Spec:       corev1.PodSpec{NodeName: pod.Spec.NodeName},
					Status:     corev1.PodStatus{Phase: pod.Status.Phase},
				})
			}
		}
	}
	return found, nil
}

func (u *Uninstaller) podNames(ctx context.Context, components ...string) (names []string, err error) {
	pods, err := u.pods(ctx, components...)
	for i := range pods {
		names = append(names, pods[i].Name+" on "+pods[i].Spec.NodeName)
	}
	return names, err
}

func (u *Uninstaller) awaitGone(ctx context.Context, components ...string) error {
	left, err := u.await(ctx, func() ([]string, error) { return u.podNames(ctx, components...) })
	if err == nil && len(left) > 0 {
		u.say("Warning: these pods did not end within %s:%s", u.Timeout, bullets(left))
	}
	return err
}

// NodePodsLeft names the operator's pods that are still on the nodes.
func (u *Uninstaller) NodePodsLeft(ctx context.Context) ([]string, error) {
	return u.podNames(ctx, nodeComponents...)
}
