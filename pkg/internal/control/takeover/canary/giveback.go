package canary

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Options configure GiveBack.
type Options struct {
	Namespace string
	// Timeout bounds each of the three waits: for the withdrawal, the canary's own pod and the agent's pod.
	Timeout time.Duration
	// Settle is how long a withdrawn node must stay without a new pod, because the scheduler may still be binding a
	// pod.
	Settle time.Duration
	// Out gets the progress, written for a person.
	Out io.Writer
}

type uninstaller struct {
	Options
	*settings
	client client.Client
	// quietSince is when the vendor's pods became the node's only holders.
	quietSince time.Time
}

// GiveBack takes the canary off its node, unless pods that our agent started hold NPUs there: the vendor's
// plugin would not know their devices, and would offer them again. After a refusal the node serves as before.
func GiveBack(ctx context.Context, config *rest.Config, options Options) error {
	c, err := kube.Connect(config, name)
	if err != nil {
		return err
	}
	s, err := readSettings(ctx, c, options.Namespace)
	if err != nil {
		return client.IgnoreNotFound(err) // Without the ConfigMap, the install failed and started nothing.
	}
	u := &uninstaller{Options: options, settings: s, client: c}
	if err := u.drain(ctx); err != nil {
		return err
	}
	if err := u.remove(ctx); err != nil {
		return fmt.Errorf("%w; the canary is partly removed, so uninstall again", err)
	}
	u.say("The canary is removed. Now undo the labels of node %s, so that the vendor's pods return", u.node)
	return nil
}

// drain returns nil once the node takes no more pods, and only the vendor's pods hold its NPUs.
func (u *uninstaller) drain(ctx context.Context) error {
	if u.since.IsZero() {
		return nil
	}
	finished, err := kube.Drain{
		Check: func(ctx context.Context) error {
			_, err := u.vendorsHolders(ctx)
			return err
		},
		Withdraw: func(ctx context.Context) error {
			u.say("Withdrawing the NPUs of node %s", u.node)
			_, err := kube.Withdraw(ctx, u.client, u.node, v1alpha1.WithdrawalCanaryUninstall)
			return err
		},
		Done:    u.drained,
		Lift:    u.lift,
		Timeout: u.Timeout,
	}.Run(ctx)
	if err == nil && !finished {
		u.say("Warning: the agent did not finish within %s, so the node may keep RSD groups and CDI files until it reboots",
			u.Timeout)
	}
	return err
}

func (u *uninstaller) drained(ctx context.Context) (bool, error) {
	rblnNode := &v1alpha1.RBLNNode{}
	if err := u.client.Get(ctx, client.ObjectKey{Name: u.node}, rblnNode); err != nil {
		return true, kube.IgnoreAbsent(err)
	}
	theirs, err := u.vendorsHolders(ctx)
	if err != nil || rblnNode.Status.ObservedGeneration != rblnNode.Generation {
		return false, err
	}
	hasOurHolder := slices.ContainsFunc(rblnNode.Status.Holders, func(holder v1alpha1.Holder) bool {
		return holder.Kind != v1alpha1.HolderForeign && !theirs[holder.Namespace+"/"+holder.Name]
	})
	if len(theirs) == 0 || hasOurHolder {
		u.quietSince = time.Time{}
		return meta.IsStatusConditionTrue(rblnNode.Status.Conditions, v1alpha1.NodeWithdrawn), nil
	}
	// While the vendor's pods remain, the agent never calls the withdrawal complete, so a quiet period must do.
	if u.quietSince.IsZero() {
		u.quietSince = time.Now()
	}
	return time.Since(u.quietSince) >= u.Settle, nil
}

// vendorsHolders returns the pods that the vendor's plugin started and their claims, as namespace/name.
// Any other pod that holds an NPU is an error.
func (u *uninstaller) vendorsHolders(ctx context.Context) (map[string]bool, error) {
	found, err := kube.FindHolders(ctx, u.client, u.node, u.spec.DRAKubeletPlugin.DriverName)
	if err != nil {
		return nil, err
	}
	theirs := map[string]bool{}
	var ours []string
	for _, holder := range found {
		pod := holder.Pod.Namespace + "/" + holder.Pod.Name
		if slices.ContainsFunc(holder.Holds, func(hold kube.Hold) bool { return u.isOurs(holder.Pod, hold) }) {
			ours = append(ours, pod)
		}
		theirs[pod] = true
		for _, hold := range holder.Holds {
			theirs[holder.Pod.Namespace+"/"+hold.Name] = true
		}
	}
	if len(ours) > 0 {
		return nil, fmt.Errorf("not giving the node back, because pods that the canary started hold NPUs on %s:\n  %s\n"+
			"Cordon the node, delete them or let them finish, and uninstall again", u.node, strings.Join(ours, "\n  "))
	}
	return theirs, nil
}

func (u *uninstaller) isOurs(pod *corev1.Pod, hold kube.Hold) bool {
	if !hold.ByPlugin {
		return slices.ContainsFunc(slices.Concat(hold.Devices, hold.AdminDevices), isOurName)
	}
	// The API does not show device IDs. The kubelet picks them before it sets the start time, and the
	// time of creation guards against a node whose clock is behind.
	startedEarlier := pod.Status.StartTime != nil && pod.Status.StartTime.Time.Before(u.since)
	createdEarlier := pod.CreationTimestamp.Time.Before(u.since)
	return !startedEarlier || !createdEarlier
}

func isOurName(device string) bool {
	_, err := npu.ParseName(device)
	return err == nil
}

// lift ends the withdrawal of an uninstall, even if a run that was killed has left it behind.
func (u *uninstaller) lift(ctx context.Context) error {
	rblnNode := &v1alpha1.RBLNNode{}
	if err := u.client.Get(ctx, client.ObjectKey{Name: u.node}, rblnNode); err != nil {
		return kube.IgnoreAbsent(err)
	}
	if rblnNode.Spec.Migrated().WithdrawalCode != v1alpha1.WithdrawalCanaryUninstall {
		return nil
	}
	// Run lifts this withdrawal in turn if the node's labels still give it to the canary.
	_, err := kube.Withdraw(ctx, u.client, u.node, v1alpha1.WithdrawalCanaryUnlabelled)
	return err
}

// remove deletes each writer before the objects that it writes, so that nothing is created again.
func (u *uninstaller) remove(ctx context.Context) error {
	for _, workload := range []client.Object{
		&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: u.Namespace, Name: name}},
		&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: u.Namespace, Name: rbln.Agent}},
	} {
		if err := u.stop(ctx, workload); err != nil {
			return err
		}
	}
	if err := u.client.Delete(ctx, &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{Name: u.node}}); kube.IgnoreAbsent(err) != nil {
		return fmt.Errorf("delete RBLNNode %s: %w", u.node, err)
	}
	var published resourcev1.ResourceSliceList
	if err := u.client.List(ctx, &published, client.MatchingFields{
		resourcev1.ResourceSliceSelectorNodeName: u.node, resourcev1.ResourceSliceSelectorDriver: u.spec.DRAKubeletPlugin.DriverName,
	}); kube.IgnoreAbsent(err) != nil {
		return fmt.Errorf("list ResourceSlices: %w", err)
	}
	for i := range published.Items {
		// The vendor's slice has the same driver and pool, so only the devices' names tell the slices apart.
		slice := &published.Items[i]
		if slices.ContainsFunc(slice.Spec.Devices, func(device resourcev1.Device) bool { return isOurName(device.Name) }) {
			if err := u.client.Delete(ctx, slice); kube.IgnoreAbsent(err) != nil {
				return fmt.Errorf("delete ResourceSlice %s: %w", slice.Name, err)
			}
		}
	}
	return nil
}

// stop deletes a workload and waits for its pods, whose component label is the workload's name.
func (u *uninstaller) stop(ctx context.Context, workload client.Object) error {
	u.say("Stopping %s", workload.GetName())
	if err := u.client.Delete(ctx, workload); kube.IgnoreAbsent(err) != nil {
		return fmt.Errorf("delete %s: %w", workload.GetName(), err)
	}
	gone, err := kube.Await(ctx, u.Timeout, func() (bool, error) {
		var pods corev1.PodList
		component := client.MatchingLabels{rbln.ComponentLabel: workload.GetName()}
		err := u.client.List(ctx, &pods, client.InNamespace(u.Namespace), component)
		return len(pods.Items) == 0, err
	})
	if err == nil && !gone {
		u.say("Warning: the pod of %s did not end within %s. Let it go before you undo the node's labels",
			workload.GetName(), u.Timeout)
	}
	return err
}

func (u *uninstaller) say(format string, args ...any) {
	_, _ = fmt.Fprintf(u.Out, format+"\n", args...) // A closed output is no reason to stop halfway.
}
