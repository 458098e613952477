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
	// Timeout bounds each of the three waits: for the withdrawal, the canary's own pod and the agent's.
	Timeout time.Duration
	// Settle is how long a withdrawn node must stay without a new pod: the scheduler may still be binding one.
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
		return client.IgnoreNotFound(err) // an install that failed, and started nothing
	}
	l := &uninstaller{Options: options, settings: s, client: c}
	if err := l.drain(ctx); err != nil {
		return err
	}
	if err := l.remove(ctx); err != nil {
		return fmt.Errorf("%w; the canary is partly removed, so uninstall again", err)
	}
	l.say("The canary is removed. Now undo the labels of node %s, so that the vendor's pods return", l.node)
	return nil
}

// drain returns nil once the node takes no more pods, and only the vendor's pods hold its NPUs.
func (l *uninstaller) drain(ctx context.Context) error {
	if l.since.IsZero() {
		return nil
	}
	finished, err := kube.Drain{
		Check: func(ctx context.Context) error {
			_, err := l.vendorsHolders(ctx)
			return err
		},
		Withdraw: func(ctx context.Context) error {
			l.say("Withdrawing the NPUs of node %s", l.node)
			_, err := kube.Withdraw(ctx, l.client, l.node, v1alpha1.WithdrawalCanaryUninstall)
			return err
		},
		Done:    l.drained,
		Lift:    l.lift,
		Timeout: l.Timeout,
	}.Run(ctx)
	if err == nil && !finished {
		l.say("Warning: the agent did not finish within %s, so the node may keep RSD groups and CDI files until it reboots", l.Timeout)
	}
	return err
}

func (l *uninstaller) drained(ctx context.Context) (bool, error) {
	rblnNode := &v1alpha1.RBLNNode{}
	if err := l.client.Get(ctx, client.ObjectKey{Name: l.node}, rblnNode); err != nil {
		return true, kube.IgnoreAbsent(err)
	}
	theirs, err := l.vendorsHolders(ctx)
	if err != nil || rblnNode.Status.ObservedGeneration != rblnNode.Generation {
		return false, err
	}
	hasOurHolder := slices.ContainsFunc(rblnNode.Status.Holders, func(holder v1alpha1.Holder) bool {
		return holder.Kind != v1alpha1.HolderForeign && !theirs[holder.Namespace+"/"+holder.Name]
	})
	if len(theirs) == 0 || hasOurHolder {
		l.quietSince = time.Time{}
		return meta.IsStatusConditionTrue(rblnNode.Status.Conditions, v1alpha1.NodeWithdrawn), nil
	}
	// While the vendor's pods remain, the agent never calls the withdrawal complete, so a quiet period must do.
	if l.quietSince.IsZero() {
		l.quietSince = time.Now()
	}
	return time.Since(l.quietSince) >= l.Settle, nil
}

// vendorsHolders returns the pods that the vendor's plugin started and their claims, as namespace/name.
// Any other pod that holds an NPU is an error.
func (l *uninstaller) vendorsHolders(ctx context.Context) (map[string]bool, error) {
	found, err := kube.FindHolders(ctx, l.client, l.node, l.spec.DRAKubeletPlugin.DriverName)
	if err != nil {
		return nil, err
	}
	theirs := map[string]bool{}
	var ours []string
	for _, holder := range found {
		pod := holder.Pod.Namespace + "/" + holder.Pod.Name
		if slices.ContainsFunc(holder.Holds, func(hold kube.Hold) bool { return l.isOurs(holder.Pod, hold) }) {
			ours = append(ours, pod)
		}
		theirs[pod] = true
		for _, hold := range holder.Holds {
			theirs[holder.Pod.Namespace+"/"+hold.Name] = true
		}
	}
	if len(ours) > 0 {
		return nil, fmt.Errorf("not giving the node back, because pods that the canary started hold NPUs on %s:\n  %s\n"+
			"Cordon the node, delete them or let them finish, and uninstall again", l.node, strings.Join(ours, "\n  "))
	}
	return theirs, nil
}

func (l *uninstaller) isOurs(pod *corev1.Pod, hold kube.Hold) bool {
	if !hold.ByPlugin {
		return slices.ContainsFunc(slices.Concat(hold.Devices, hold.AdminDevices), isOurName)
	}
	// The API does not show device IDs. The kubelet picks them before it sets the start time, and the
	// time of creation guards against a node whose clock is behind.
	return pod.Status.StartTime == nil || !pod.Status.StartTime.Time.Before(l.since) || !pod.CreationTimestamp.Time.Before(l.since)
}

func isOurName(device string) bool {
	_, err := npu.ParseName(device)
	return err == nil
}

// lift ends our withdrawal, or that of a run that was killed.
func (l *uninstaller) lift(ctx context.Context) error {
	rblnNode := &v1alpha1.RBLNNode{}
	if err := l.client.Get(ctx, client.ObjectKey{Name: l.node}, rblnNode); err != nil || rblnNode.Spec.Migrated().WithdrawalCode != v1alpha1.WithdrawalCanaryUninstall {
		return kube.IgnoreAbsent(err)
	}
	// Run lifts this withdrawal in turn if the node's labels still give it to the canary.
	_, err := kube.Withdraw(ctx, l.client, l.node, v1alpha1.WithdrawalCanaryUnlabelled)
	return err
}

// remove takes each writer away before what it writes.
func (l *uninstaller) remove(ctx context.Context) error {
	for _, workload := range []client.Object{
		&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: l.Namespace, Name: name}},
		&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: l.Namespace, Name: rbln.Agent}},
	} {
		if err := l.stop(ctx, workload); err != nil {
			return err
		}
	}
	if err := l.client.Delete(ctx, &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{Name: l.node}}); kube.IgnoreAbsent(err) != nil {
		return fmt.Errorf("delete RBLNNode %s: %w", l.node, err)
	}
	var published resourcev1.ResourceSliceList
	if err := l.client.List(ctx, &published, client.MatchingFields{
		resourcev1.ResourceSliceSelectorNodeName: l.node, resourcev1.ResourceSliceSelectorDriver: l.spec.DRAKubeletPlugin.DriverName,
	}); kube.IgnoreAbsent(err) != nil {
		return fmt.Errorf("list ResourceSlices: %w", err)
	}
	for i := range published.Items {
		// The vendor's slice has the same driver and pool.
		if slice := &published.Items[i]; slices.ContainsFunc(slice.Spec.Devices, func(device resourcev1.Device) bool { return isOurName(device.Name) }) {
			if err := l.client.Delete(ctx, slice); kube.IgnoreAbsent(err) != nil {
				return fmt.Errorf("delete ResourceSlice %s: %w", slice.Name, err)
			}
		}
	}
	return nil
}

// stop deletes a workload and waits for its pods, whose component is its name.
func (l *uninstaller) stop(ctx context.Context, workload client.Object) error {
	l.say("Stopping %s", workload.GetName())
	if err := l.client.Delete(ctx, workload); kube.IgnoreAbsent(err) != nil {
		return fmt.Errorf("delete %s: %w", workload.GetName(), err)
	}
	gone, err := kube.Await(ctx, l.Timeout, func() (bool, error) {
		var pods corev1.PodList
		err := l.client.List(ctx, &pods, client.InNamespace(l.Namespace), client.MatchingLabels{rbln.ComponentLabel: workload.GetName()})
		return len(pods.Items) == 0, err
	})
	if err == nil && !gone {
		l.say("Warning: the pod of %s did not end within %s. Let it go before you undo the node's labels", workload.GetName(), l.Timeout)
	}
	return err
}

func (l *uninstaller) say(format string, args ...any) {
	_, _ = fmt.Fprintf(l.Out, format+"\n", args...) // a closed output is no reason to stop halfway
}
