package e2e_test

import (
	"path"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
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
			npus := ns.Allocated(claimsOf(t, pod, container)...)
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
	card := got["shape/main"]
	first := slices.Index(chipsOf(t, c, atomNode), card.Addresses[0]) / 4 * 4
	harness.Check(t, differs(chipsOf(t, c, atomNode)[first:first+4], card.Addresses))
}

// claimsOf names a container's claims as Namespace.Allocated takes them.
func claimsOf(t *testing.T, pod *corev1.Pod, container corev1.Container) (claims []string) {
	t.Helper()
	for _, declared := range pod.Spec.ResourceClaims {
		name, _, err := resourceclaim.Name(pod, &declared)
		harness.Check(t, err)
		for _, used := range container.Resources.Claims {
			if used.Name == declared.Name {
				claims = append(claims, path.Join(*name, used.Request))
			}
		}
	}
	return claims
}
