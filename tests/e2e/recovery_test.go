package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab/probe"
	"rbln-npu-operator/tests/sim"
)

const pluginSocket = "/var/lib/kubelet/device-plugins/rbln-npu.sock"

// kubeletRetry is the longest that a kubelet waits before it tries again to prepare a pod's claims.
const kubeletRetry = 90 * time.Second

// awaitRetry waits until a pod that found no agent runs, under another container ID than former.
// Any change to a pod brings the kubelet's next try forward.
func awaitRetry(t *testing.T, c *harness.Cluster, ns *harness.Namespace, pod, former string) {
	t.Helper()
	harness.EventuallyAfter(t, kubeletRetry, "the kubelet to start pod "+pod, func(ctx context.Context) (err error) {
		status := harness.StatusOf(ns.Pod(pod), "main")
		if status.State.Running != nil && status.ContainerID != former {
			return nil
		}
		if !*waitForKubelet {
			_, err = c.Kubectl(ctx, "annotate", "--overwrite", "--namespace="+ns.Name, "pod", pod, fmt.Sprint("example.com/try=", time.Now().Unix()/2))
		}
		return errors.Join(fmt.Errorf("its container is %s", &status.State), err)
	})
}

func testKubeletRestart(t *testing.T, c *harness.Cluster, node npuNode) {
	ns := c.Namespace(t)
	npus := node.run(t, ns, "holder", 2)
	before, err := c.Slices(t.Context(), node.name)
	harness.Check(t, err)

	harness.Check(t, c.Node(node.name).RestartKubelet(t.Context()))
	if node.api == v1alpha1.APIDRA {
		harness.Eventually(t, "a new slice in place of the one that the kubelet deletes", func(ctx context.Context) error {
			after, err := c.Slices(ctx, node.name)
			if err != nil || len(after) != 1 || slices.ContainsFunc(before, func(s resourcev1.ResourceSlice) bool { return s.UID == after[0].UID }) {
				return errors.Join(fmt.Errorf("there are %d slices, or the old one", len(after)), err)
			}
			return differs(before[0].Spec.Devices, after[0].Spec.Devices)
		})
	}
	ns.AwaitReachable("holder", "main")
	// Only a plugin that has registered again can report a fault, so after that a new pod will find it.
	host := c.Hardware(t, node.name)
	harness.Check(t, host.SetStatus(npus.Addresses[0], sim.Fault))
	awaitResourceHealth(t, ns, "holder", 1, 1)
	harness.Check(t, host.SetStatus(npus.Addresses[0], sim.Ready))
	awaitResourceHealth(t, ns, "holder", 2, 0)
	node.awaitOffered(t, c, 0)
	awaitAPI(t, c, node.name, node.api)
	next := node.run(t, ns, "next", 2)
	if slices.ContainsFunc(next.Addresses, func(address string) bool { return slices.Contains(npus.Addresses, address) }) {
		t.Errorf("the pods have %v and %v", npus, next)
	}
	expectUndisturbed(t, ns, "holder", npus)
}

// testAgentUpgrade upgrades to values that replace the agents' pods.
func testAgentUpgrade(t *testing.T, c *harness.Cluster, dra, plugin npuNode, values []string) {
	ns := c.Namespace(t)
	plugin.create(ns, "by-limits", 2)
	byClaim, byLimits := dra.run(t, ns, "by-claim", 2), plugin.await(t, ns, "by-limits", 2)
	old := map[npuNode]types.UID{}
	for _, node := range []npuNode{dra, plugin} {
		agent, err := c.Agent(t.Context(), node.name)
		if agent == nil {
			t.Fatalf("%s has no agent: %v", node.name, err)
		}
		old[node] = agent.UID
	}

	c.Upgrade(t, values...)
	var created bool
	var away time.Duration
	last := time.Now()
	harness.Eventually(t, "both agents to be replaced", func(ctx context.Context) (waiting error) {
		// The Node's status is written too seldom to show the gap.
		if conn, err := net.Dial("unix", c.Node(plugin.name).Root()+pluginSocket); err != nil {
			away, waiting = away+time.Since(last), err
		} else {
			conn.Close()
		}
		last = time.Now()
		for node, uid := range old {
			agent, err := c.Agent(ctx, node.name)
			harness.Check(t, err)
			if node == dra && !created && (agent == nil || agent.UID != uid || agent.DeletionTimestamp != nil) {
				dra.create(ns, "meanwhile", 2)
				created = true
			}
			if agent == nil || agent.UID == uid || !harness.StatusOf(agent, "rbln-node").Ready {
				waiting = fmt.Errorf("%s has no new agent that is ready", node.name)
			}
		}
		return waiting
	})
	t.Logf("the device plugin was away for about %s", away.Round(100*time.Millisecond))
	plugin.awaitOffered(t, c, 0)

	awaitRetry(t, c, ns, "meanwhile", "")
	dra.await(t, ns, "meanwhile", 2)
	plugin.run(t, ns, "afterwards", 2)
	expectUndisturbed(t, ns, "by-claim", byClaim)
	expectUndisturbed(t, ns, "by-limits", byLimits)
	c.AwaitReady(t)
}

func testReboot(t *testing.T, c *harness.Cluster, node npuNode) {
	ns := c.Namespace(t)
	npus := node.run(t, ns, "job", 4)
	id := harness.StatusOf(ns.Pod("job"), "main").ContainerID
	harness.Check(t, c.Node(node.name).Reboot(t.Context()))
	awaitRetry(t, c, ns, "job", id)
	expectEquipped(t, ns, "job", "main", npus)
	node.awaitOffered(t, c, 0)
}

// ctr runs the runtime's own client on a pod's node, which needs no API server.
func ctr(ctx context.Context, c *harness.Cluster, pod *corev1.Pod, args ...string) (string, error) {
	return c.Node(pod.Spec.NodeName).Run(ctx, append([]string{"ctr"}, args...)...)
}

func runtimeID(pod *corev1.Pod, container string) string {
	return strings.TrimPrefix(harness.StatusOf(pod, container).ContainerID, "containerd://")
}

// probeByID reports what a container sees, without the kubelet or the API server.
func probeByID(ctx context.Context, c *harness.Cluster, pod *corev1.Pod, id string) (report probe.Report, err error) {
	out, err := ctr(ctx, c, pod, "tasks", "exec", fmt.Sprint("--exec-id=probe", time.Now().UnixNano()), id, "npu-probe", "json")
	if err == nil {
		err = json.Unmarshal([]byte(out), &report)
	}
	return report, err
}

func testAPIServerDown(t *testing.T, c *harness.Cluster, nodes []npuNode) {
	ns := c.Namespace(t)
	for _, node := range nodes {
		node.create(ns, node.name, 2)
	}
	given := map[*corev1.Pod]harness.NPUs{}
	for _, node := range nodes {
		npus := node.await(t, ns, node.name, 2)
		given[ns.Pod(node.name)] = npus
	}

	harness.Check(t, c.StopAPIServer(t.Context()))
	t.Cleanup(func() { harness.Check(t, c.StartAPIServer(context.Background())) })
	for pod := range given {
		c.StopProbe(t, pod, "main")
	}
	for pod, npus := range given {
		var report probe.Report
		harness.Eventually(t, "a new container in pod "+pod.Name, func(ctx context.Context) error {
			filter := fmt.Sprintf(`labels."io.kubernetes.pod.uid"==%q,labels."io.kubernetes.container.name"==main,id!=%s`, pod.UID, runtimeID(pod, "main"))
			id, err := ctr(ctx, c, pod, "containers", "list", "--quiet", filter)
			if err != nil || id == "" {
				return errors.Join(errors.New("there is none"), err)
			}
			report, err = probeByID(ctx, c, pod, strings.TrimSpace(id))
			return err
		})
		ns.ExpectReport(pod.Name, report, npus, npus)
	}
}
