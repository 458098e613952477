package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
)

// agentClient returns a client with the token that is mounted in the agent's pod on a lab node.
// The image has no program that prints a file, so it comes from the pod's volume.
func agentClient(t *testing.T, c *harness.Cluster, node string) client.Client {
	t.Helper()
	pod, err := c.Agent(t.Context(), node)
	if pod == nil {
		t.Fatalf("no agent on %s (error: %v)", node, err)
	}
	pattern := fmt.Sprintf("%s/var/lib/kubelet/pods/%s/volumes/kubernetes.io~projected/kube-api-access-*/token", c.Node(node).Root(), pod.UID)
	files, err := filepath.Glob(pattern)
	if len(files) != 1 {
		t.Fatalf("%s matches %v, want one file (error: %v)", pattern, files, err)
	}
	token, err := os.ReadFile(files[0])
	harness.Check(t, err)
	config := rest.AnonymousClientConfig(c.RESTConfig())
	config.BearerToken = string(token)
	return harness.NewClient(t, config)
}

func testAgentToken(t *testing.T, c *harness.Cluster) {
	// A dry run passes authorization and admission, and leaves the other tests their cluster.
	ctx, agent := t.Context(), client.NewDryRunClient(agentClient(t, c, atomNode))
	merge := func(patch string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(patch)) }
	for action, write := range map[string]func(node string) error{
		"create a slice": func(node string) error {
			return agent.Create(ctx, &resourcev1.ResourceSlice{
				ObjectMeta: metav1.ObjectMeta{Name: "extra"},
				Spec: resourcev1.ResourceSliceSpec{
					Driver: harness.Driver, NodeName: &node, Pool: resourcev1.ResourcePool{Name: node, ResourceSliceCount: 1},
				},
			})
		},
		"change the slice": func(node string) error {
			return agent.Patch(ctx, onlySlice(t, c, node), merge(`{"spec":{"devices":null}}`))
		},
		"delete the slice": func(node string) error { return agent.Delete(ctx, onlySlice(t, c, node)) },
		"write the status": func(node string) error {
			return agent.Status().Patch(ctx, &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{Name: node}}, merge(`{"status":{"free":1}}`))
		},
	} {
		if err := write(atomNode); err != nil {
			t.Errorf("%s of its own node: %v", action, err)
		}
		if err := write(rebelNode); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "may write only its own") {
			t.Errorf("%s of another node: error %v, want the admission policy's refusal", action, err)
		}
	}
}
