package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
)

const restartTaint = "rebellions.ai/npu-agent-restart"

// testAgentDeletion deletes the agent's pod on a device-plugin node while a Deployment scales up.
func testAgentDeletion(t *testing.T, c *harness.Cluster) {
	scaleUpDuringRestart(t, c, func(agent *corev1.Pod) { harness.Check(t, c.API.Delete(t.Context(), agent)) })
}

// testHelmUpgradeUnderLoad replaces the agents and the controller of a release with default values
// while a Deployment scales up.
func testHelmUpgradeUnderLoad(t *testing.T, c *harness.Cluster) {
	scaleUpDuringRestart(t, c, func(*corev1.Pod) {
		c.Upgrade(t, "--set", "podDefaults.annotations.release=next,operator.resources.requests.cpu=11m")
	})
}

// scaleUpDuringRestart adds replicas when the agent's pod begins to terminate, and again when its
// device plugin has gone. No replica may fail.
func scaleUpDuringRestart(t *testing.T, c *harness.Cluster, restart func(agent *corev1.Pod)) {
	npuNode{atomNode, v1alpha1.APIDevicePlugin}.awaitOffered(t, c, 0)
	ns, old := c.Namespace(t), awaitServingAgent(t, c)
	labels := map[string]string{"app": "server"}
	deployment := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "server"},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(0)),
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       harness.Pod("", atomNode, harness.Limited("main", harness.Resource, 1)).Spec,
			},
		},
	}
	ns.Create(deployment)
	t.Cleanup(func() { harness.Check(t, c.API.Delete(context.Background(), deployment)) })
	scale := func(replicas int) {
		patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas)
		harness.Check(t, c.API.Patch(t.Context(), deployment, client.RawPatch(types.MergePatchType, patch)))
	}

	scale(1)
	restart(old)
	scale(2)
	harness.Eventually(t, "the agent's pod to terminate", func(ctx context.Context) error {
		agent, err := c.Agent(ctx, atomNode)
		if agent != nil && agent.UID == old.UID && agent.DeletionTimestamp == nil {
			return errors.New("it is not deleted")
		}
		return err
	})
	terminating := time.Now()
	scale(3)
	gone := awaitPluginSocket(t, c, false)
	scale(5)
	back := awaitPluginSocket(t, c, true)
	awaitServingAgent(t, c)
	t.Logf("the old agent served for %s more, the device plugin was away for %s, and the node opened %s later",
		gone.Sub(terminating).Round(time.Millisecond), back.Sub(gone).Round(time.Millisecond), time.Since(back).Round(time.Millisecond))

	harness.Eventually(t, "every replica to run", func(ctx context.Context) error {
		var pods corev1.PodList
		harness.Check(t, c.API.List(ctx, &pods, client.InNamespace(ns.Name)))
		running := 0
		for _, pod := range pods.Items {
			if pod.Status.Phase == corev1.PodFailed {
				t.Fatalf("pod %s failed with %s: %s", pod.Name, pod.Status.Reason, pod.Status.Message)
			}
			if pod.Status.Phase == corev1.PodRunning {
				running++
			}
		}
		return differs(5, running)
	})
	c.AwaitReady(t)
}

// testAgentCrash logs for how long a SIGKILL takes the device plugin away. The node must open again.
func testAgentCrash(t *testing.T, c *harness.Cluster) {
	old := awaitServingAgent(t, c)
	c.Kill(t, old)
	gone := awaitPluginSocket(t, c, false)
	back := awaitPluginSocket(t, c, true)
	t.Logf("after a SIGKILL the device plugin was away for %s", back.Sub(gone).Round(time.Millisecond))
	harness.Eventually(t, "the pod's status to show the restart", func(ctx context.Context) error {
		agent, err := c.Agent(ctx, atomNode)
		if agent == nil || runtimeID(agent, "rbln-node") == runtimeID(old, "rbln-node") {
			return errors.Join(errors.New("it shows no new container"), err)
		}
		return nil
	})
	awaitServingAgent(t, c)
}

// awaitPluginSocket returns when the device plugin's socket on atomNode began or ceased to answer.
// It looks more often than harness.Eventually, which could miss a short absence.
func awaitPluginSocket(t *testing.T, c *harness.Cluster, answers bool) time.Time {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) {
		conn, err := net.Dial("unix", c.Node(atomNode).Root()+pluginSocket)
		if err == nil {
			conn.Close()
		}
		return (err == nil) == answers, nil
	})
	if err != nil {
		t.Fatalf("waited for the device plugin's socket to answer (%t): %v", answers, err)
	}
	return time.Now()
}

// awaitServingAgent waits until atomNode has a ready agent and no restart taint, and returns that agent's pod.
func awaitServingAgent(t *testing.T, c *harness.Cluster) (agent *corev1.Pod) {
	t.Helper()
	harness.Eventually(t, "a ready agent on an open node", func(ctx context.Context) (err error) {
		agent, err = c.Agent(ctx, atomNode)
		if agent == nil || agent.DeletionTimestamp != nil || !harness.StatusOf(agent, "rbln-node").Ready {
			return errors.Join(errors.New("no agent is ready"), err)
		}
		var node corev1.Node
		err = c.API.Get(ctx, client.ObjectKey{Name: atomNode}, &node)
		for _, taint := range node.Spec.Taints {
			if taint.Key == restartTaint {
				return errors.New("the node has the taint " + restartTaint)
			}
		}
		return err
	})
	return agent
}
