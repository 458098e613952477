package control_test

import (
	"fmt"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// agentClient returns a client with the token that the agent's pod on a node gets,
// or with one that is bound to no pod if node is empty.
func (s *site) agentClient(t *testing.T, node string) client.Client {
	t.Helper()
	request := &authenticationv1.TokenRequest{}
	if node != "" {
		agent := agentSet()
		s.await(t, agent, exists)
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "rbln-node-" + node}, Spec: agent.Spec.Template.Spec}
		pod.Spec.NodeName = node
		must(t, s.Create(t.Context(), pod))
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "rbln-node"}}
	must(t, s.SubResource("token").Create(t.Context(), account, request))
	config := rest.AnonymousClientConfig(s.restConfig)
	config.BearerToken = request.Status.Token
	return newClient(t, config)
}

func slice(name, node, pool, driver string) *resourcev1.ResourceSlice {
	return &resourcev1.ResourceSlice{ObjectMeta: named(name), Spec: resourcev1.ResourceSliceSpec{
		Driver: driver, NodeName: &node, Pool: resourcev1.ResourcePool{Name: pool, ResourceSliceCount: 1},
	}}
}

func (s *site) testAgentToken(t *testing.T) {
	const driver = "npu.rebellions.ai"
	ctx := t.Context()
	s.addNode(t, "npu2")
	s.report(t, "npu2", readyStatus())
	agent, unbound := s.agentClient(t, "npu1"), s.agentClient(t, "")
	own, theirs, gpu := slice("own", "npu1", "npu1", driver), slice("theirs", "npu2", "npu2", driver), slice("gpu", "npu1", "npu1", "gpu.example.com")
	must(t, s.Create(ctx, theirs))
	must(t, s.Create(ctx, gpu))
	everywhere := slice("everywhere", "", "npu1", driver)
	everywhere.Spec.NodeName, everywhere.Spec.AllNodes = nil, new(true)

	merge := func(patch string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(patch)) }
	free, generation := merge(`{"status":{"free":1}}`), merge(`{"spec":{"pool":{"generation":9}}}`)
	node := func(name string) client.Object { return &v1alpha1.RBLNNode{ObjectMeta: named(name)} }

	// The API server loads a new policy in the background.
	eventually(t, func() error {
		if err := agent.Status().Patch(ctx, node("npu2"), free, client.DryRunAll); !apierrors.IsForbidden(err) {
			return fmt.Errorf("writing another node's status: error %w", err)
		}
		return nil
	})
	for _, tc := range []struct {
		name    string
		err     error
		refusal string
	}{
		{"create its slice", agent.Create(ctx, own), ""},
		{"change its slice", agent.Patch(ctx, own, generation), ""},
		{"delete its slice", agent.Delete(ctx, own), ""},
		{"write its status", agent.Status().Patch(ctx, node("npu1"), free), ""},
		{"write another's status", agent.Status().Patch(ctx, node("npu2"), free), "only its own RBLNNode"},
		{"write its spec", agent.Patch(ctx, node("npu1"), merge(`{"spec":{"api":"none"}}`)), "cannot patch"},
		{"create another's slice", agent.Create(ctx, slice("x", "npu2", "npu1", driver)), "only its own ResourceSlices"},
		{"join another's pool", agent.Create(ctx, slice("x", "npu1", "npu2", driver)), "only its own ResourceSlices"},
		{"publish for all nodes", agent.Create(ctx, everywhere), "only its own ResourceSlices"},
		{"change another's slice", agent.Patch(ctx, theirs, generation), "only its own ResourceSlices"},
		{"delete another's slice", agent.Delete(ctx, theirs), "only its own ResourceSlices"},
		{"delete another driver's slice", agent.Delete(ctx, gpu), "only its own ResourceSlices"},
		{"list secrets", agent.List(ctx, &corev1.SecretList{}), "cannot list"},
		{"use a token without a node", unbound.Status().Patch(ctx, node("npu1"), free), "bound to a pod"},
	} {
		if tc.refusal == "" && tc.err != nil {
			t.Errorf("%s: %v", tc.name, tc.err)
		}
		if tc.refusal != "" && (!apierrors.IsForbidden(tc.err) || !strings.Contains(tc.err.Error(), tc.refusal)) {
			t.Errorf("%s: error %v, want a refusal with %q", tc.name, tc.err, tc.refusal)
		}
	}
}
