package e2e_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/tools"
	"rbln-npu-operator/tests/sim"
)

const (
	// bareNode gets its driver from the operator. cdiOffNode has its own, and a containerd without CDI.
	bareNode   = "bare"
	cdiOffNode = "cdi-off"

	guideRelease = "rbln-npu-operator"
	guideKernel  = "6.8.0-90-generic"
	guideTaint   = "example.com/npu"
)

// guide is a cluster, and the Helm that its administrator uses.
type guide struct {
	*harness.Cluster
	program string
}

// TestLifecycle follows the install guide from install to uninstall, with a values file that sets every key.
func TestLifecycle(t *testing.T) {
	bare, own := sim.Cards("1220", 2), sim.Cards("1220", 2)
	bare.Driver = sim.DriverNone
	taints := []corev1.Taint{{Key: guideTaint, Effect: corev1.TaintEffectNoSchedule}}
	g := &guide{Cluster: harness.StartBare(t, lab.Config{Nodes: []lab.NodeConfig{
		// The machine's own kernel may have a name that no image tag can hold.
		{Name: bareNode, Hardware: &bare, Taints: taints, Labels: map[string]string{"feature.node.kubernetes.io/kernel-version.full": guideKernel}},
		{Name: cdiOffNode, Hardware: &own, Taints: taints, CDIOff: true},
	}})}
	harness.Check(t, g.ImportDrivers(t.Context(), lab.DriverRelease{
		Version: "3.0.0", KeepsState: true, SMDImage: "registry.test/npu/rbln-smd:3.0.0",
		DriverImages: []string{"registry.test/npu/atom/rbln-driver:3.0.0-" + guideKernel + "-ubuntu22.04"},
	}))
	var err error
	g.program, err = tools.Helm(t.Context())
	harness.Check(t, err)

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"toolkit-off", g.testToolkitOff},
		{"toolkit-on", g.testToolkitOn},
		{"commands", g.testCommands},
		{"placement", g.testPlacement},
		{"skip", g.testSkip},
		{"failover", g.testFailover},
		{"second-release", g.testSecondRelease},
		{"rollback-and-refusal", g.testRollbackAndRefusal},
		{"uninstall", g.testUninstall},
		{"release", g.testRelease},
		{"oldest-helm", g.testOldestHelm},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

// tryHelm returns all that Helm prints.
func (g *guide) tryHelm(t *testing.T, args ...string) (string, error) {
	out, err := g.Command(t.Context(), g.program, append([]string{"-n", harness.SystemNamespace}, args...)...).CombinedOutput()
	return string(out), err
}

func (g *guide) helm(t *testing.T, args ...string) {
	t.Helper()
	if out, err := g.tryHelm(t, args...); err != nil {
		t.Fatalf("helm %v: %v\n%s", args, err, out)
	}
}

// chart returns the arguments of an install or upgrade.
func (g *guide) chart(verb, release string, more ...string) []string {
	return append([]string{
		verb, release, filepath.Join(g.Repository, "chart"), "-f", filepath.Join(g.Repository, "tests/chart/testdata/every-key.yaml"),
		"--set", "operator.image.registry=example.com,operator.image.repository=rbln/rbln-npu-operator,operator.image.tag=dev",
	}, more...)
}

func (g *guide) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	out, err := g.Kubectl(t.Context(), args...)
	harness.Check(t, err)
	return out
}

// awaitOutput waits until kubectl prints these lines, apart from spacing and any column AGE.
func (g *guide) awaitOutput(t *testing.T, args []string, want ...string) {
	t.Helper()
	harness.Eventually(t, "kubectl "+strings.Join(args, " "), func(ctx context.Context) error {
		out, err := g.Kubectl(ctx, args...)
		if err != nil {
			return err
		}
		var got []string
		age := -1
		for line := range strings.Lines(out) {
			cells := strings.Fields(line)
			if got == nil {
				age = slices.Index(cells, "AGE")
			} else if age >= 0 && age < len(cells) {
				cells = slices.Delete(cells, age, age+1)
			}
			got = append(got, strings.Join(cells, " "))
		}
		return differs(want, got)
	})
}

// claim runs a pod with one NPU on a node, and checks what it sees.
func (g *guide) claim(ns *harness.Namespace, name, node string) {
	ns.Claim(name, harness.Request("npus", 1))
	pod := harness.Pod(name, node, harness.Container("main", name))
	pod.Spec.Tolerations = []corev1.Toleration{{Key: guideTaint, Operator: corev1.TolerationOpExists}}
	ns.Run(pod)
	ns.ExpectNPUs(name, "main", ns.Allocated(name))
}

func (g *guide) read(t *testing.T, node, path string) string {
	t.Helper()
	data, err := os.ReadFile(g.Node(node).Root() + path)
	harness.Check(t, err)
	return string(data)
}

func (g *guide) expectContainerdStarts(t *testing.T, node string, want int) {
	t.Helper()
	if got := strings.Count(g.read(t, node, "/var/log/containerd.log"), `msg="starting containerd"`); got != want {
		t.Errorf("containerd on %s has started %d times, want %d", node, got, want)
	}
}

func (g *guide) awaitNoOffer(t *testing.T, node string) {
	t.Helper()
	harness.Eventually(t, node+" to offer nothing", func(ctx context.Context) error {
		found, err := g.Slices(ctx, node)
		for _, slice := range found {
			if len(slice.Spec.Devices) > 0 {
				return fmt.Errorf("slice %s has %d devices", slice.Name, len(slice.Spec.Devices))
			}
		}
		return err
	})
}

func (g *guide) testToolkitOff(t *testing.T) {
	g.helm(t, g.chart("install", guideRelease, "--create-namespace", "--set", "containerToolkit.enabled=false")...)
	g.awaitOutput(t, []string{"get", "rblnnodes", `-o=jsonpath={range .items[*]}{.metadata.name} {.status.free} {.status.conditions[?(@.type=="Ready")].reason}{"\n"}{end}`},
		"bare 2 Ready", "cdi-off 0 CDIUnavailable")
	harness.Eventually(t, "the policy to name the check", func(ctx context.Context) error {
		out, err := g.Kubectl(ctx, "get", "rblnclusterpolicy", "-o=wide")
		if err == nil && (!strings.Contains(out, cdiOffNode) || !strings.Contains(out, "CDI")) {
			err = fmt.Errorf("it says %s", out)
		}
		return err
	})
	g.awaitNoOffer(t, cdiOffNode)
	g.expectContainerdStarts(t, cdiOffNode, 1)
}

func (g *guide) testToolkitOn(t *testing.T) {
	const config = "/etc/containerd/config.toml"
	before := g.read(t, cdiOffNode, config)
	g.helm(t, g.chart("upgrade", guideRelease)...)
	g.AwaitReady(t)
	g.expectContainerdStarts(t, cdiOffNode, 2)
	g.expectContainerdStarts(t, bareNode, 1)
	harness.Check(t, differs(before, g.read(t, cdiOffNode, config+".rbln-backup")))
	if after := g.read(t, cdiOffNode, config); !strings.Contains(before, "enable_cdi = false") || !strings.Contains(after, "enable_cdi = true") {
		t.Errorf("containerd's configuration went from\n%s\nto\n%s", before, after)
	}
}

func (g *guide) testCommands(t *testing.T) {
	g.awaitOutput(t, []string{"get", "rblnclusterpolicies.rebellions.ai"}, "NAME STATUS CONTAINER VM-PASSTHROUGH AGE UPGRADE UPGRADE-STATE",
		"rbln-cluster-policy ready ready empty 1/1 Complete")
	g.awaitOutput(t, []string{"get", "rblndrivers.rebellions.ai"}, "NAME STATUS READY DESIRED AGE", "rbln-driver ready 1 1", "rbln-driver-canary ready 0 0")
	g.awaitOutput(t, []string{"get", "rblnclusterpolicy", "-o", "jsonpath={.items[*].status.state}"}, "ready")
	g.awaitOutput(t, []string{"get", "rblndriver", "-o", "jsonpath={.items[*].status.state}"}, "ready ready")
	g.awaitOutput(t, []string{"get", "rblnclusterpolicy", "rbln-cluster-policy", "-o",
		`jsonpath={range .status.workloads[*]}{.type}{"\t"}{.state}{"\t"}{.readyCount}/{.componentCount}{"\n"}{end}`},
		"container ready 1/1", "vm-passthrough empty 0/0")
	// Under DRA a Node has no capacity for them.
	g.awaitOutput(t, []string{"get", "nodes", "-o", `custom-columns=NAME:.metadata.name,NPUs:.status.capacity.rebellions\.ai/npu`}, "NAME NPUs", "bare <none>", "cdi-off <none>")
	version := "v" + tools.DefaultKubernetes
	g.awaitOutput(t, []string{"get", "nodes", "-L", "rebellions.ai/npu.family"},
		"NAME STATUS ROLES AGE VERSION NPU.FAMILY", "bare Ready <none> "+version+" atom", "cdi-off Ready <none> "+version+" atom")
	g.awaitOutput(t, []string{"get", "pods", "-n", harness.SystemNamespace, "--no-headers", "-o",
		`custom-columns=:.metadata.labels.app\.kubernetes\.io/component,:.status.containerStatuses[*].ready,:.status.phase`},
		"rbln-controller true Running", "rbln-controller true Running", "rbln-driver true Running", "rbln-smd true Running", "rbln-node true Running", "rbln-node true Running")
	if values, err := g.tryHelm(t, "show", "values", filepath.Join(g.Repository, "chart")); err != nil || !strings.Contains(values, "draKubeletPlugin:") {
		t.Errorf("helm show values: %v\n%s", err, values)
	}
	for _, node := range []string{bareNode, cdiOffNode} {
		g.read(t, node, "/run/rbln/validations/driver-ready")
		g.read(t, node, "/run/rbln/validations/toolkit-ready")
	}
}

func (g *guide) testPlacement(t *testing.T) {
	type placement struct {
		Team, Owner, Priority string
		Tolerates             bool
		AvoidsRetired         bool
	}
	var pods corev1.PodList
	harness.Check(t, g.API.List(t.Context(), &pods, client.InNamespace(harness.SystemNamespace)))
	got := map[string]placement{}
	for _, pod := range pods.Items {
		got[pod.Labels["app.kubernetes.io/component"]] = placement{
			Team: pod.Labels["example.com/team"], Owner: pod.Annotations["example.com/owner"], Priority: pod.Spec.PriorityClassName,
			Tolerates:     slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == guideTaint }),
			AvoidsRetired: strings.Contains(pod.Spec.Affinity.String(), "example.com/retired"),
		}
	}
	// The DaemonSet controller replaces a pod's required node affinity with the name of its node.
	managed := placement{Team: "ml", Owner: "platform", Priority: "system-cluster-critical", Tolerates: true}
	harness.Check(t, differs(map[string]placement{
		"rbln-controller": {Team: "ml", Owner: "platform", Tolerates: true, AvoidsRetired: true}, // From podLabels and podAnnotations.
		"rbln-node":       managed, "rbln-driver": managed, "rbln-smd": managed,
	}, got))
}

func (g *guide) testSkip(t *testing.T) {
	for _, label := range []string{"rebellions.ai/npu.deploy.skip", "example.com/retired"} { // the second through the values' affinity
		g.kubectl(t, "label", "node", cdiOffNode, label+"=true")
		g.awaitOutput(t, []string{"get", "pods", "-n", harness.SystemNamespace, "-l", "app.kubernetes.io/component=rbln-node", "-o", "jsonpath={.items[*].spec.nodeName}"}, bareNode)
		g.awaitNoOffer(t, cdiOffNode)
		g.kubectl(t, "label", "node", cdiOffNode, label+"-")
		g.awaitOutput(t, []string{"get", "resourceslices", "-o", "jsonpath={.items[*].spec.nodeName}"}, bareNode+" "+cdiOffNode)
	}
	g.AwaitReady(t)
}

func (g *guide) testFailover(t *testing.T) {
	leader := func(ctx context.Context) (string, error) {
		holder, err := g.Kubectl(ctx, "get", "lease", "-n", harness.SystemNamespace, "91ec02eb.rebellions.ai", "-o=jsonpath={.spec.holderIdentity}")
		pod, _, _ := strings.Cut(holder, "_")
		return pod, err
	}
	first, err := leader(t.Context())
	harness.Check(t, err)
	var pods corev1.PodList
	harness.Check(t, g.API.List(t.Context(), &pods, client.MatchingLabels{"control-plane": "controller-manager"}))
	if len(pods.Items) != 2 || pods.Items[0].Spec.NodeName == pods.Items[1].Spec.NodeName {
		t.Fatalf("want two controllers on two nodes:\n%s", g.kubectl(t, "get", "pods", "-A", "-o=wide"))
	}
	standby := pods.Items[slices.IndexFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Name != first })].Name

	// With no node open to a replacement, only the standby can take over.
	g.kubectl(t, "cordon", bareNode, cdiOffNode)
	g.kubectl(t, "delete", "pod", "-n", harness.SystemNamespace, first)
	g.kubectl(t, "label", "node", bareNode, "rebellions.ai/npu.count-")
	g.awaitOutput(t, []string{"get", "node", bareNode, `-o=jsonpath={.metadata.labels.rebellions\.ai/npu\.count}`}, "2")
	if second, err := leader(t.Context()); err != nil || second != standby {
		t.Errorf("the leader is %s (%v), want %s", second, err, standby)
	}
	g.kubectl(t, "uncordon", bareNode, cdiOffNode)
}

func (g *guide) testSecondRelease(t *testing.T) {
	for _, args := range [][]string{g.chart("install", "another"), g.chart("install", guideRelease, "-n", "default")} {
		if out, err := g.tryHelm(t, args...); err == nil || !strings.Contains(out, "the release rbln-npu-operator in the namespace rbln-system") {
			t.Errorf("helm %v: %v\n%s", args, err, out)
		}
	}
}

// upgradeAndRollBack expects the release to have the file's values, and leaves it so.
func (g *guide) upgradeAndRollBack(t *testing.T) {
	t.Helper()
	classes := []string{"get", "deviceclasses", "-o=jsonpath={.items[*].metadata.name}"}
	g.helm(t, g.chart("upgrade", guideRelease, "--set", "deviceClasses.perFamily=false")...)
	g.awaitOutput(t, classes, harness.Driver)
	g.helm(t, "rollback", guideRelease)
	g.awaitOutput(t, classes, fmt.Sprintf("atom.%s %[1]s rebel100.%[1]s", harness.Driver))
}

func (g *guide) testRollbackAndRefusal(t *testing.T) {
	ns := g.Namespace(t)
	g.claim(ns, "training", cdiOffNode)
	if out, err := g.tryHelm(t, "uninstall", guideRelease); err == nil || !strings.Contains(out, ns.Name+"/training on "+cdiOffNode) {
		t.Fatalf("helm uninstall: %v\n%s", err, out)
	}
	g.claim(ns, "later", bareNode)

	// The way back that the refusal gives. Revision 2 is the last.
	g.helm(t, "rollback", guideRelease, "2")
	g.upgradeAndRollBack(t)
	ns.ExpectNPUs("training", "main", ns.Allocated("training"))
}

// expectGone does not wait for what the hook removes, since Helm has returned.
func (g *guide) expectGone(t *testing.T, marks ...string) {
	t.Helper()
	if left := g.kubectl(t, "get", "rblnnodes,resourceslices,deviceclasses,rblnclusterpolicies,rblndrivers", "-o=name"); left != "" {
		t.Errorf("left in the cluster:\n%s", left)
	}
	var nodes corev1.NodeList
	harness.Check(t, g.API.List(t.Context(), &nodes))
	var got []string
	for _, node := range nodes.Items {
		for _, mark := range strings.Fields(strings.NewReplacer("map[", " ", "]", " ").Replace(fmt.Sprint(node.Labels, node.Annotations, node.Spec.Taints))) {
			if strings.Contains(mark, "rebellions.ai/") {
				got = append(got, mark)
			}
		}
		if ready, _ := filepath.Glob(g.Node(node.Name).Root() + "/run/rbln/validations/*-ready"); len(ready) > 0 {
			t.Errorf("left on %s: %v", node.Name, ready)
		}
	}
	harness.Check(t, differs(marks, got))
	expectNoWebhooks(t, g.Cluster)
	g.awaitOutput(t, []string{"get", "all,leases,roles,rolebindings,serviceaccounts,configmaps", "-n", harness.SystemNamespace, "-o=name"},
		"serviceaccount/default", "configmap/kube-root-ca.crt", "configmap/rbln-api-choice")
	g.awaitOutput(t, []string{"get", "clusterroles,clusterrolebindings,validatingadmissionpolicies", "-l", "app.kubernetes.io/name=rbln-npu-operator", "-o=name"})
}

func (g *guide) testUninstall(t *testing.T) {
	g.kubectl(t, "label", "node", bareNode, "rebellions.ai/npu.api=dra")
	g.helm(t, "uninstall", guideRelease)
	g.expectGone(t, "rebellions.ai/npu.api:dra")
	for _, node := range []string{bareNode, cdiOffNode} {
		specs, _ := filepath.Glob(g.Node(node).Root() + "/run/cdi/*")
		if groups := g.Hardware(t, node).Groups(); len(groups)+len(specs) > 0 {
			t.Errorf("left on %s: groups %v, CDI files %v", node, groups, specs)
		}
	}
}

func (g *guide) testOldestHelm(t *testing.T) {
	var err error
	g.program, err = tools.HelmRelease(t.Context(), tools.OldestHelm)
	harness.Check(t, err)
	g.helm(t, g.chart("install", guideRelease)...)
	g.AwaitReady(t)
	g.expectContainerdStarts(t, cdiOffNode, 2)
	ns := g.Namespace(t)
	g.claim(ns, "serving", bareNode)
	g.upgradeAndRollBack(t)

	if out, err := g.tryHelm(t, "uninstall", guideRelease); err == nil {
		t.Fatalf("helm uninstall went on under a pod:\n%s", out)
	}
	for _, args := range [][]string{{"logs", "-n", harness.SystemNamespace, "job/rbln-uninstall"}, {"describe", "rblnclusterpolicy"}} {
		if out := g.kubectl(t, args...); !strings.Contains(out, ns.Name+"/serving on "+bareNode) {
			t.Errorf("kubectl %v does not name the pod:\n%s", args, out)
		}
	}
	g.kubectl(t, "annotate", "rblnclusterpolicy", "rbln-cluster-policy", "rebellions.ai/force-uninstall=true")
	g.helm(t, "uninstall", guideRelease)
	g.expectGone(t, "rebellions.ai/npu.api:dra")
	ns.ExpectNPUs("serving", "main", ns.Allocated("serving"))
	harness.Check(t, g.Client().CoreV1().Pods(ns.Name).Delete(t.Context(), "serving", *metav1.NewDeleteOptions(0)))
}
