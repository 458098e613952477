package e2e_test

import (
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/tests/e2e/harness"
)

// testDemo runs all of demo/ at once and in one namespace, as `make demo` does on the same servers.
func testDemo(t *testing.T, c *harness.Cluster) {
	// What the manifests' comments promise. With no node, either will do.
	want := map[string]struct {
		count int
		node  string
	}{
		"limits/main":     {4, atomNode},
		"one-npu/main":    {count: 1},
		"by-product/main": {4, atomNode},
		"by-family/main":  {2, rebelNode},
		"split/prefill":   {2, atomNode},
		"split/decode":    {1, atomNode},
		"shared-a/main":   {count: 1},
		"shared-b/main":   {count: 1},
		"shape/main":      {4, atomNode},
	}
	ns := c.Namespace(t)
	_, err := c.Kubectl(t.Context(), "apply", "--namespace="+ns.Name, "--filename="+filepath.Join(c.Repository, "demo"))
	harness.Check(t, err)
	var pods corev1.PodList
	harness.Check(t, c.API.List(t.Context(), &pods, client.InNamespace(ns.Name)))
	got := map[string]harness.NPUs{}
	for _, listed := range pods.Items {
		pod := ns.AwaitReady(listed.Name)
		for _, container := range pod.Spec.Containers {
			npus := ns.FromDRA(pod.Name, container.Name)
			ns.ExpectNPUs(pod.Name, container.Name, npus)
			got[pod.Name+"/"+container.Name] = npus
		}
	}
	if len(got) != len(want) {
		t.Errorf("the containers are %v, want %v", got, want)
	}
	for name, w := range want {
		if npus := got[name]; len(npus.Addresses) != w.count || w.node != "" && npus.Node != w.node {
			t.Errorf("%s has %v, want %+v", name, npus, w)
		}
	}
	harness.Check(t, differs(got["shared-a/main"], got["shared-b/main"]))
	expectBlock(t, c, ns, "limits", "main", 4)
	expectBlock(t, c, ns, "shape", "main", 4)
}
