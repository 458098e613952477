package nodes

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// patchCounter is a client that only counts patches.
type patchCounter struct {
	client.Client
	patches int
}

func (c *patchCounter) Patch(context.Context, client.Object, client.Patch, ...client.PatchOption) error {
	c.patches++
	return nil
}

func TestUpdateUnderOlderCRD(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-a", UID: "uid-a"}}
	withdrawn := v1alpha1.RBLNNodeSpec{
		API:           v1alpha1.APIDevicePlugin,
		APIReason:     v1alpha1.APIReasonUnmet.Prefix() + "the choice of DRA",
		APIReasonCode: v1alpha1.APIReasonUnmet,
	}
	withdrawn.SetWithdrawal(v1alpha1.WithdrawalOutOfScope)
	lifted := withdrawn
	lifted.SetWithdrawal(v1alpha1.WithdrawalNone)
	// An older CRD keeps the sentences and drops the codes.
	stored := withdrawn
	stored.APIReasonCode, stored.WithdrawalCode = "", ""

	for name, tc := range map[string]struct {
		wanted  v1alpha1.RBLNNodeSpec
		patches int
	}{
		"only the codes differ":    {withdrawn, 0},
		"the withdrawal is lifted": {lifted, 1},
	} {
		counter := &patchCounter{}
		r := &reconciler{client: counter}
		rblnNode := &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: ownedBy(node)}, Spec: stored}
		if err := r.update(t.Context(), node, rblnNode, tc.wanted); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if counter.patches != tc.patches {
			t.Errorf("%s: sent %d patches, want %d", name, counter.patches, tc.patches)
		}
	}
}
