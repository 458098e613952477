package uninstall

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
)

// drain returns nil once the nodes take no more pods and, unless forced, no pod holds an NPU.
func (u *Uninstaller) drain(ctx context.Context) error {
	var pending []string
	finished, err := kube.Drain{
		Check: func(ctx context.Context) error {
			if u.Force {
				return nil // Recheck gives the warning.
			}
			return u.checkHolders(ctx)
		},
		Withdraw: func(context.Context) error {
			u.say("Withdrawing the NPUs") // Done writes the withdrawals, because they must be repeated.
			return nil
		},
		Done: func(ctx context.Context) (done bool, err error) {
			pending, err = u.WithdrawAll(ctx)
			return len(pending) == 0, err
		},
		Recheck: u.checkHolders,
		Lift:    u.liftWithdrawals,
		Timeout: u.Timeout,
	}.Run(ctx)
	if err == nil && !finished {
		u.say("Warning: these nodes did not finish within %s, and may keep RSD groups and CDI files until they reboot:%s",
			u.Timeout, bullets(pending))
	}
	return err
}

// WithdrawAll withdraws every node that is not withdrawn yet, and returns the nodes that are worth waiting for. Callers
// repeat it, because the controller still runs and may add a node or end a withdrawal of its own.
func (u *Uninstaller) WithdrawAll(ctx context.Context) (pending []string, err error) {
	rblnNodes, err := u.listRBLNNodes(ctx)
	if err != nil {
		return nil, err
	}
	if err := forEach(rblnNodes, func(rblnNode *v1alpha1.RBLNNode) error {
		return u.changeWithdrawal(ctx, rblnNode, v1alpha1.WithdrawalNone, u.code)
	}); err != nil {
		return nil, err
	}
	agents, err := u.pods(ctx, rbln.Agent)
	if err != nil {
		return nil, err
	}
	running := map[string]bool{}
	for i := range agents {
		running[agents[i].Spec.NodeName] = agents[i].Status.Phase == corev1.PodRunning
	}
	var busy []*v1alpha1.RBLNNode
	waiting := map[string]string{}
	for _, rblnNode := range rblnNodes {
		condition := meta.FindStatusCondition(rblnNode.Status.Conditions, v1alpha1.NodeWithdrawn)
		switch {
		case !running[rblnNode.Name]:
		case condition == nil || rblnNode.Status.ObservedGeneration != rblnNode.Generation:
			waiting[rblnNode.Name] = "its agent has not answered"
		case condition.Status != metav1.ConditionTrue:
			waiting[rblnNode.Name] = condition.Message
			if len(rblnNode.Status.Holders) > 0 {
				busy = append(busy, rblnNode)
			}
		}
	}
	// A node would never finish if a pod got its NPUs after the check, or if Force overrides its holders.
	held, err := u.holders(ctx, busy)
	if err != nil {
		return nil, err
	}
	if len(held) > 0 && !u.Force {
		return nil, u.refuse(ctx, held)
	}
	for node, reason := range waiting {
		if held[node] == nil {
			pending = append(pending, node+": "+reason)
		}
	}
	slices.Sort(pending)
	return pending, nil
}

// liftWithdrawals lifts this run's withdrawals, and any that a killed uninstall has left behind.
func (u *Uninstaller) liftWithdrawals(ctx context.Context) error {
	rblnNodes, err := u.listRBLNNodes(ctx)
	if err == nil {
		err = forEach(rblnNodes, func(rblnNode *v1alpha1.RBLNNode) error {
			return u.changeWithdrawal(ctx, rblnNode, u.code, v1alpha1.WithdrawalNone)
		})
	}
	if err != nil {
		return fmt.Errorf("nodes may offer no NPUs until the uninstall is run again: %w", err)
	}
	return nil
}

func (u *Uninstaller) changeWithdrawal(
	ctx context.Context, rblnNode *v1alpha1.RBLNNode, from, to v1alpha1.WithdrawalCode,
) (err error) {
	if rblnNode.Spec.Migrated().WithdrawalCode == from {
		rblnNode.Generation, err = kube.Withdraw(ctx, u.client, rblnNode.Name, to)
	}
	return err
}

// checkHolders refuses if pods hold NPUs, or only warns if forced.
func (u *Uninstaller) checkHolders(ctx context.Context) error {
	rblnNodes, err := u.listRBLNNodes(ctx)
	if err != nil {
		return err
	}
	held, err := u.holders(ctx, rblnNodes)
	if err != nil || len(held) == 0 {
		return err
	}
	if !u.Force {
		return u.refuse(ctx, held)
	}
	u.say("Warning: these pods keep their NPUs, RSD groups and CDI files. "+
		"One with a claim stays Terminating until the operator is back:%s", bullets(held.lines()))
	return nil
}

// podsByNode names pods as namespace/name.
type podsByNode map[string][]string

func (p podsByNode) lines() (lines []string) {
	for node, pods := range p {
		for _, pod := range pods {
			lines = append(lines, pod+" on "+node)
		}
	}
	slices.Sort(lines)
	return lines
}

func (u *Uninstaller) holders(ctx context.Context, rblnNodes []*v1alpha1.RBLNNode) (podsByNode, error) {
	var mu sync.Mutex
	held := podsByNode{}
	err := forEach(rblnNodes, func(rblnNode *v1alpha1.RBLNNode) error {
		found, err := kube.FindHolders(ctx, u.client, rblnNode.Name, u.DriverName)
		mu.Lock()
		defer mu.Unlock()
		for _, holder := range found {
			held[rblnNode.Name] = append(held[rblnNode.Name], holder.Pod.Namespace+"/"+holder.Pod.Name)
		}
		return err
	})
	return held, err
}

// refuse returns the refusal, and leaves it in an Event too: an older Helm does not show a hook's log.
func (u *Uninstaller) refuse(ctx context.Context, held podsByNode) error {
	pods, override := held.lines(), "pass --force"
	if u.policy != nil {
		override = fmt.Sprintf("first run\n  kubectl annotate rblnclusterpolicy %s %s=true", u.policy.Name, forceAnnotation)
		message, now := "Not uninstalling, because pods hold NPUs: "+strings.Join(prose.Few(pods, maxNamed), ", "), metav1.Now()
		if err := u.client.Create(ctx, &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, GenerateName: "rbln-uninstall-"},
			InvolvedObject: corev1.ObjectReference{
				APIVersion: v1beta1.GroupVersion.String(), Kind: "RBLNClusterPolicy", Name: u.policy.Name, UID: u.policy.UID,
			},
			Type: corev1.EventTypeWarning, Reason: "UninstallRefused", Message: message,
			Source: corev1.EventSource{Component: "rbln-uninstall"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
		}); err != nil {
			u.say("Warning: cannot record an Event: %v", err)
		}
	}
	if u.Hook {
		override += "\nTo keep the release instead, run helm rollback to its last revision: " +
			"until then Helm calls it uninstalling and upgrades nothing"
	}
	return fmt.Errorf("not uninstalling, because pods hold NPUs:%s\n"+
		"Delete them, wait until they have gone, and uninstall again. To uninstall anyway, %s", bullets(pods), override)
}

// HoldingPods describes each pod that holds an NPU, as "namespace/name on node".
func (u *Uninstaller) HoldingPods(ctx context.Context) ([]string, error) {
	rblnNodes, err := u.listRBLNNodes(ctx)
	if err != nil {
		return nil, err
	}
	held, err := u.holders(ctx, rblnNodes)
	return held.lines(), err
}
