package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// liftTimeout lets a hook that was interrupted lift its withdrawal within its pod's grace period.
const liftTimeout = 25 * time.Second

// SyncWithdrawal sets or lifts the withdrawal with the given code in a spec. A withdrawal with another code is left
// alone, because it keeps the node from offering NPUs just as well, and its own writer will lift it.
func SyncWithdrawal(spec *v1alpha1.RBLNNodeSpec, code v1alpha1.WithdrawalCode, wanted bool) {
	switch current := spec.Migrated().WithdrawalCode; {
	case wanted && current == v1alpha1.WithdrawalNone:
		spec.SetWithdrawal(code)
	case !wanted && current == code:
		spec.SetWithdrawal(v1alpha1.WithdrawalNone)
	}
}

// Withdraw replaces a node's withdrawal, and returns its RBLNNode's new generation. WithdrawalNone lifts
// the withdrawal. A missing RBLNNode is no error, because such a node offers no NPUs.
func Withdraw(ctx context.Context, c client.Writer, node string, code v1alpha1.WithdrawalCode) (generation int64, err error) {
	rblnNode := &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{Name: node}}
	patch := fmt.Appendf(nil, `{"spec":{"withdrawal":%q,"withdrawalCode":%q}}`, code.Sentence(), code)
	if err := c.Patch(ctx, rblnNode, client.RawPatch(types.MergePatchType, patch)); IgnoreAbsent(err) != nil {
		return 0, fmt.Errorf("write RBLNNode %s: %w", node, err)
	}
	return rblnNode.Generation, nil
}

// Drain takes nodes out of service before their agents are removed: it withdraws them and waits, and if
// pods still hold NPUs it refuses and lifts the withdrawal. It evicts nothing.
type Drain struct {
	// Check returns a refusal if pods hold NPUs that must not lose their agent.
	Check func(context.Context) error
	// Withdraw starts the withdrawal.
	Withdraw func(context.Context) error
	// Done reports whether the agents have finished. It returns a refusal if a pod got an NPU in the meantime.
	Done func(context.Context) (bool, error)
	// Recheck, if set, can still refuse after the wait.
	Recheck func(context.Context) error
	// Lift ends the withdrawal, even if a killed run has left it behind.
	Lift func(context.Context) error
	// Timeout bounds the wait for Done.
	Timeout time.Duration
}

// Run reports whether the agents finished in time. After an error, the nodes serve as before.
func (d Drain) Run(ctx context.Context) (finished bool, err error) {
	finished, err = d.withdrawAndWait(ctx)
	if err == nil {
		return finished, nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), liftTimeout)
	defer cancel()
	return false, errors.Join(err, d.Lift(ctx))
}

func (d Drain) withdrawAndWait(ctx context.Context) (finished bool, err error) {
	// Checking first means that the usual refusal disturbs no node.
	if err := d.Check(ctx); err != nil {
		return false, err
	}
	if err := d.Withdraw(ctx); err != nil {
		return false, err
	}
	finished, err = Await(ctx, d.Timeout, func() (bool, error) { return d.Done(ctx) })
	if err != nil || d.Recheck == nil {
		return finished, err
	}
	return finished, d.Recheck(ctx)
}
