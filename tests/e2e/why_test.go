package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"rbln-npu-operator/tests/e2e/harness"
)

// expectWhy waits until `kubectl rbln why` gives a reason, with these texts in its answer.
func expectWhy(t *testing.T, c *harness.Cluster, ns *harness.Namespace, pod, reason string, texts ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the answer %s for %s", reason, pod), func(context.Context) error {
		out := c.Plugin(t, "why", pod, "--namespace="+ns.Name, "--output=json")
		var answer struct {
			Reason, Limits, Summary, Fix string
			Details, NotChecked          []string
		}
		harness.Check(t, json.Unmarshal([]byte(out), &answer))
		said := strings.Join(append(answer.Details, answer.Limits, answer.Summary, answer.Fix), "\n")
		for _, text := range texts {
			if !strings.Contains(said, text) {
				return fmt.Errorf("%q is missing from %s", text, out)
			}
		}
		if answer.Reason != reason || len(answer.NotChecked) > 0 {
			return fmt.Errorf("it is %s", out)
		}
		t.Logf("%s: %s %q", pod, answer.Summary, answer.Details)
		return nil
	})
}

// testWhyMistakes needs atomNode on DRA and rebelNode on the device plugin, and takes no NPU.
func testWhyMistakes(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	withClaim := func(name, node string, request resourcev1.DeviceRequest) {
		ns.Claim(name, request)
		ns.Create(harness.Pod(name, node, harness.Container("main", name)))
	}
	withClaim("typo", "", harness.Request("npus", 1, harness.Is("product", "RBLN-CA52")))
	withClaim("no-attribute", "", harness.Request("npus", 1, harness.Is("produkt", "RBLN-CA25")))
	withClaim("claim-on-plugin", rebelNode, harness.Request("npus", 1))
	misnamed := harness.Request("npus", 1)
	misnamed.Exactly.DeviceClassName = "npu.rebellions.com"
	withClaim("no-class", "", misnamed)
	ns.Create(harness.Pod("no-claim", "", harness.Container("main", "absent")))
	ns.Create(harness.PodFrom("no-template", "", "absent"))
	ns.Create(harness.Pod("no-node", "absent", harness.Limited("main", harness.Resource, 1)))
	ns.Create(harness.Pod("no-npu", "absent", harness.Container("main")))
	hungry := harness.Pod("hungry", rebelNode, harness.Limited("main", harness.Resource, 1))
	hungry.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("9000")}
	ns.Create(hungry)

	ns.AwaitUnschedulable("typo")
	for pod, want := range map[string][]string{
		"typo":            {"SelectorMatchesNothing", "RBLN-CA52", `have product "RBLN-CA25"`},
		"no-attribute":    {"SelectorError", "no such key: produkt"},
		"claim-on-plugin": {"ClaimsNotServed", rebelNode},
		"no-class":        {"ClassMissing", "npu.rebellions.com", harness.Driver},
		"no-claim":        {"ClaimMissing", "absent"},
		"no-template":     {"TemplateMissing", "absent"},
		"no-node":         {"NodeSelectorMismatch", corev1.LabelHostname + "=absent"},
		"no-npu":          {"NoNPURequested", "didn't match"},
		"hungry":          {"Scheduler", "Insufficient cpu"},
	} {
		expectWhy(t, c, ns, pod, want[0], want[1:]...)
	}

	if got := c.Plugin(t, "__complete", "why", "--namespace="+ns.Name, "no-cl"); !strings.HasPrefix(got, "no-claim\nno-class\n:") {
		t.Errorf("the completions are %q", got)
	}
	harness.Check(t, c.Apply(t.Context(), ns.Name, tenantRights))
	got := c.Plugin(t, "why", "pod/typo", "--namespace="+ns.Name, "--as=tenant")
	for _, want := range []string{"The scheduler says: 0/2 nodes", "Nodes: you may not read them", "ResourceSlices: you may not read them"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from a tenant's answer:\n%s", want, got)
		}
	}
}

const tenantRights = `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenant}
rules: [{apiGroups: ["", resource.k8s.io], resources: [pods, events, resourceclaims], verbs: [get, list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenant}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenant}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: tenant}]
`

// expectWhyUpgrade asks about a new pod for each node, all of which are closed for an upgrade.
func expectWhyUpgrade(t *testing.T, c *harness.Cluster, text string, nodes ...npuNode) {
	t.Helper()
	ns := c.Namespace(t)
	for _, node := range nodes {
		node.create(ns, node.name, 1)
		ns.AwaitUnschedulable(node.name)
		expectWhy(t, c, ns, node.name, "UpgradeInProgress", node.name, text)
		ns.Delete(node.name)
	}
}
