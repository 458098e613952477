package e2e_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/sim"
)

// expectRefused waits until a start of the container "main" has been refused, and checks that
// `kubectl describe pod` and `kubectl rbln why` both give the reason.
func expectRefused(t *testing.T, c *harness.Cluster, ns *harness.Namespace, pod, reason string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("pod %s to be refused with %q", pod, reason), func(ctx context.Context) error {
		described, err := c.Kubectl(ctx, "describe", "pod", pod, "--namespace="+ns.Name)
		if err == nil && !strings.Contains(described, reason) {
			err = fmt.Errorf("its container is %s", new(harness.StatusOf(ns.Pod(pod), "main").State))
		}
		return err
	})
	expectWhy(t, c, ns, pod, "PrepareFailed", reason)
	if status := harness.StatusOf(ns.Pod(pod), "main"); status.State.Running != nil {
		t.Errorf("pod %s runs", pod)
	}
}

// testClaimsTogetherThenAlone starts a pod with two claims, and then a pod with only one of them.
func testClaimsTogetherThenAlone(t *testing.T, c *harness.Cluster, node string) {
	ns := c.Namespace(t)
	ns.Claim("x", harness.Request("npus", 2))
	ns.Claim("y", harness.Request("npus", 2))
	ns.Run(harness.Pod("both", node, harness.Container("main", "x", "y")))
	x, y := ns.Allocated("x"), ns.Allocated("y")

	ns.Create(harness.Pod("alone", node, harness.Container("main", "x")))
	expectRefused(t, c, ns, "alone", "same claims")
	ns.ExpectNPUs("both", "main", ns.Allocated("x", "y"))

	// The team is no longer charged for y, so its chips leave the team's group and serve a neighbour.
	ns.Delete("both")
	harness.Check(t, c.API.Delete(t.Context(), &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: "y"}}))
	neighbour := c.Namespace(t)
	sameChips := fmt.Sprintf(`device.attributes["resource.kubernetes.io"].pciBusID in [%q, %q]`, y.Addresses[0], y.Addresses[1])
	neighbour.Claim("z", harness.Request("npus", 2, sameChips))
	neighbour.Run(harness.Pod("neighbour", node, harness.Container("main", "z")))
	neighbour.ExpectNPUs("neighbour", "main", y)
	ns.AwaitReady("alone")
	ns.ExpectNPUs("alone", "main", x)
}

// testClaimsAloneThenTogether starts a pod for each of two claims, and then a pod with both.
func testClaimsAloneThenTogether(t *testing.T, c *harness.Cluster, node string) {
	ns := c.Namespace(t)
	ns.Claim("x", harness.Request("npus", 1))
	ns.Claim("y", harness.Request("npus", 1))
	ns.Run(harness.Pod("x", node, harness.Container("main", "x")), harness.Pod("y", node, harness.Container("main", "y")))

	ns.Create(harness.Pod("both", node, harness.Container("main", "x", "y")))
	expectRefused(t, c, ns, "both", "same claims")
	ns.ExpectNPUs("x", "main", ns.Allocated("x"))
	ns.ExpectNPUs("y", "main", ns.Allocated("y"))
}

// testInitContainerThenTwoHalves uses a pod that never restarts, which one refused start would fail.
func testInitContainerThenTwoHalves(t *testing.T, c *harness.Cluster, node string) {
	ns := c.Namespace(t)
	ns.Claim("npus", harness.Request("left", 2), harness.Request("right", 2))
	pod := harness.Pod("job", node, harness.Container("left", "npus/left"), harness.Container("right", "npus/right"))
	pod.Spec.InitContainers = []corev1.Container{harness.Container("compile", "npus")}
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	ns.Create(pod)
	ns.AwaitRunning("job", "compile", "")
	ns.ExpectNPUs("job", "compile", ns.Allocated("npus"))

	ns.Stop("job", "compile")
	ns.AwaitReady("job")
	ns.ExpectNPUs("job", "left", ns.Allocated("npus/left"))
	ns.ExpectNPUs("job", "right", ns.Allocated("npus/right"))
}

// testLimitsAfterInitContainer is the same with limits that admission leaves to Kubernetes. From 1.35 the
// scheduler gives the init container the chips of the later ones.
func testLimitsAfterInitContainer(t *testing.T, c *harness.Cluster, node string) {
	ns := c.Namespace(t)
	pod := harness.Pod("job", node, harness.Limited("left", harness.Resource, 2), harness.Limited("right", harness.Resource, 2))
	pod.Spec.InitContainers = []corev1.Container{harness.Limited("compile", harness.Resource, 4)}
	pod.Annotations = anyChips
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	ns.Create(pod)
	expect := func(container string, count int) {
		npus := ns.FromDRA("job", container)
		expectCount(t, npus, count, node)
		ns.ExpectNPUs("job", container, npus)
	}
	ns.AwaitRunning("job", "compile", "")
	expect("compile", 4)

	ns.Stop("job", "compile")
	ns.AwaitReady("job")
	expect("left", 2)
	expect("right", 2)
}

// testRestartWithoutTheAgent stops the agent's process, so that its pod stays and nothing replaces it.
func testRestartWithoutTheAgent(t *testing.T, c *harness.Cluster, name string) {
	ns, node := c.Namespace(t), npuNode{name, v1alpha1.APIDRA}
	npus := node.run(t, ns, "job", 2)
	agent, err := c.Agent(t.Context(), name)
	harness.Check(t, err)
	signal := func(name string) {
		_, err := ctr(context.Background(), c, agent, "tasks", "kill", "--signal="+name, runtimeID(agent, "rbln-node"))
		harness.Check(t, err)
	}
	signal("SIGSTOP")
	defer signal("SIGCONT")
	ns.AwaitRunning("job", "main", ns.Stop("job", "main"))
	ns.ExpectNPUs("job", "main", npus)
}

func testNoStartOnADeadChip(t *testing.T, c *harness.Cluster, node npuNode) {
	ns, host := c.Namespace(t), c.Hardware(t, node.name)
	npus := node.run(t, ns, "job", 2)
	dead := npus.Addresses[1]
	harness.Check(t, host.SetStatus(dead, sim.Fault))
	stopped := ns.Stop("job", "main")
	if node.api == v1alpha1.APIDRA {
		ns.Create(harness.Pod("sharer", node.name, harness.Container("main", "job")))
		expectRefused(t, c, ns, "sharer", harness.DeviceName(dead)+" cannot be used")
		ns.Delete("sharer")
	}
	expectRefused(t, c, ns, "job", harness.DeviceName(dead)+" cannot be used")

	harness.Check(t, host.SetStatus(dead, sim.Ready))
	awaitRetry(t, c, ns, "job", stopped)
	ns.ExpectNPUs("job", "main", npus)
	node.awaitOffered(t, c, 0)
}

// podWith returns a pod whose container "main" asks for one NPU, for a test to change and create.
func (n npuNode) podWith(ns *harness.Namespace, name string) *corev1.Pod {
	if n.api == v1alpha1.APIDevicePlugin {
		return harness.Pod(name, n.name, harness.Limited("main", harness.Resource, 1))
	}
	ns.Claim(name, harness.Request("npus", 1))
	return harness.Pod(name, n.name, harness.Container("main", name))
}

// testHostGroupIsRefused tries the pods in which the runtime would put the host's /dev/rsd0.
func testHostGroupIsRefused(t *testing.T, c *harness.Cluster, node npuNode) {
	ns := c.Namespace(t)
	mounting := node.podWith(ns, "host-dev")
	mounting.Spec.Volumes = []corev1.Volume{{Name: "dev", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/dev"}}}}
	mounting.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "dev", MountPath: "/dev"}}
	ns.Create(mounting)
	ownUsers := node.podWith(ns, "own-users")
	ownUsers.Spec.HostUsers = new(false)
	ns.Create(ownUsers)
	expectRefused(t, c, ns, "host-dev", "mounts a volume at /dev")
	expectRefused(t, c, ns, "own-users", "with hostUsers: false")
}

func testUserOtherThanRoot(t *testing.T, c *harness.Cluster, node npuNode) {
	ns := c.Namespace(t)
	setNodeModes(t, c, node.name, 0o660)
	t.Cleanup(func() { setNodeModes(t, c, node.name, 0o666) })
	pod := node.podWith(ns, "job")
	pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(2000)), RunAsGroup: new(int64(2000))}
	ns.Run(pod)
	npus := node.given(ns, "job")
	ns.ExpectReport("job", ns.Probe("job", "main"), npus, npus)
}
