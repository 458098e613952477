package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
)

var anyChips = map[string]string{"rebellions.ai/npu.placement": "any"}

func limitsPodOn(name, node string, count int) *corev1.Pod {
	return harness.Pod(name, node, harness.Limited("main", harness.Resource, count))
}

// testConvertedLimits needs both nodes on DRA, and empty.
func testConvertedLimits(t *testing.T, c *harness.Cluster) {
	together(t, c, "limits", []subtest{{"blocks", testLimitsGetBlocks}, {"any-chips", testLimitsOnAnyChips}})
	together(t, c, "limits-in", []subtest{{"containers", testLimitsInSeveralContainers}, {"workloads", testLimitsInWorkloads}})
}

// expectBlock checks that a container has an aligned block of atomNode, in one exact group.
func expectBlock(t *testing.T, c *harness.Cluster, ns *harness.Namespace, pod, container string, size int) {
	t.Helper()
	npus, chips := ns.FromDRA(pod, container), chipsOf(t, c, atomNode)
	first := slices.Index(chips, npus.Addresses[0]) / size * size
	harness.Check(t, differs(harness.NPUs{Node: atomNode, Addresses: chips[first : first+size]}, npus))
	ns.ExpectNPUs(pod, container, npus)
}

func testLimitsGetBlocks(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	// With the first chip taken, the first free ones would be aligned for no other size.
	ns.Run(limitsPodOn("size-1", atomNode, 1))
	var pods []*corev1.Pod
	for size := 2; size <= 16; size *= 2 {
		pods = append(pods, limitsPodOn(fmt.Sprint("size-", size), atomNode, size))
	}
	ns.Run(pods...)
	for size := 1; size <= 16; size *= 2 {
		expectBlock(t, c, ns, fmt.Sprint("size-", size), "main", size)
	}
	awaitPlugin(t, c, "status "+atomNode, 0, `pod size-8, limits rebellions.ai/npu=8\n`)

	ns.Create(limitsPodOn("size-32", "", 32))
	ns.Delete("size-1", "size-2", "size-4", "size-8", "size-16")
	ns.AwaitReady("size-32")
	expectBlock(t, c, ns, "size-32", "main", 32)
}

func testLimitsOnAnyChips(t *testing.T, c *harness.Cluster) {
	ns, chips := c.Namespace(t), chipsOf(t, c, rebelNode)
	ns.Claim("evens", harness.Request("npus", 2, harness.Is("family", "rebel100"), `device.attributes["npu.rebellions.ai"].position % 2 == 0`))
	ns.Run(harness.Pod("evens", rebelNode, harness.Container("main", "evens")))
	ns.Create(harness.Pod("aligned", "", harness.Limited("main", "rebellions.ai/REBEL", 2)))
	ns.AwaitUnschedulable("aligned")
	expectWhy(t, c, ns, "aligned", "NoWholeBlock", "main: rebellions.ai/REBEL=2", "rebellions.ai/npu.placement: any")

	pod := limitsPodOn("any", rebelNode, 2)
	pod.Annotations = anyChips
	ns.Run(pod)
	npus := ns.FromDRA("any", "main")
	harness.Check(t, differs([]string{chips[1], chips[3]}, npus.Addresses))
	ns.ExpectNPUs("any", "main", npus)
}

func testLimitsInSeveralContainers(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	sidecar := harness.Limited("sidecar", harness.Resource, 1)
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	pod := harness.Pod("job", "", harness.Limited("small", harness.Resource, 2), harness.Limited("large", harness.Resource, 4), harness.Limited("none", harness.Resource, 0))
	pod.Spec.InitContainers = []corev1.Container{sidecar, harness.Limited("compile", harness.Resource, 2)}
	pod.Spec.NodeName = atomNode
	ns.Create(pod)
	ns.AwaitRunning("job", "compile", "")
	expectBlock(t, c, ns, "job", "compile", 2)
	ns.Stop("job", "compile")
	ns.AwaitReady("job")
	for container, size := range map[string]int{"sidecar": 1, "small": 2, "large": 4} {
		expectBlock(t, c, ns, "job", container, size)
	}
	ns.ExpectNPUs("job", "none", harness.None(atomNode))

	all, chips := ns.Allocated(ns.ClaimOf("job")).Addresses, chipsOf(t, c, atomNode)
	if len(all) != 7 || slices.Index(chips, all[0])/8 != slices.Index(chips, all[6])/8 {
		t.Errorf("the pod holds %v, want seven chips of one block of eight", all)
	}
}

const workloads = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: deployment}
spec: {selector: {matchLabels: {app: deployment}}, template: {metadata: {labels: {app: deployment}}, spec: {POD}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: statefulset}
spec: {selector: {matchLabels: {app: statefulset}}, template: {metadata: {labels: {app: statefulset}}, spec: {POD}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: cronjob}
spec: {schedule: "@yearly", suspend: true, jobTemplate: {spec: {template: {metadata: {labels: {app: job}}, spec: {restartPolicy: Never, POD}}}}}
`

func testLimitsInWorkloads(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	kubectl := func(args ...string) {
		t.Helper()
		_, err := c.Kubectl(t.Context(), append(args, "--namespace="+ns.Name)...)
		harness.Check(t, err)
	}
	pod := "nodeSelector: {kubernetes.io/hostname: " + rebelNode + "}, terminationGracePeriodSeconds: 1, " +
		"containers: [{name: main, image: '" + lab.ProbeImage + "', resources: {limits: {rebellions.ai/npu: 1}}}]"
	harness.Check(t, c.Apply(t.Context(), ns.Name, strings.ReplaceAll(workloads, "POD", pod)))
	kubectl("create", "job", "job", "--from=cronjob/cronjob")
	expectServed := func(app, former string) string {
		t.Helper()
		name := awaitReplica(t, c, ns, app, former)
		ns.AwaitReady(name)
		ns.ExpectNPUs(name, "main", ns.FromDRA(name, "main"))
		return name
	}
	expectServed("statefulset", "")
	expectServed("job", "")
	first := expectServed("deployment", "")
	kubectl("rollout", "restart", "deployment")
	expectServed("deployment", first)

	kubectl("delete", "deployments,statefulsets,jobs", "--all")
	ns.AwaitNoClaims()
}

// testLimitsFillBothAPIs follows splitAPIs, and needs both nodes empty.
func testLimitsFillBothAPIs(t *testing.T, c *harness.Cluster) {
	c.Namespace(t).Run(limitsPodOn("other-team", "", 28))
	ns := c.Namespace(t)
	applyDemo(t, c, ns, "quota/team-quota.yaml")
	harness.Eventually(t, "Kubernetes to take up the quota", func(ctx context.Context) error {
		var quota corev1.ResourceQuota
		return errors.Join(c.API.Get(ctx, client.ObjectKey{Namespace: ns.Name, Name: "npus"}, &quota), differs(1, len(quota.Status.Used)))
	})
	ns.Run(limitsPodOn("first", "", 4), limitsPodOn("second", "", 4))
	expectBlock(t, c, ns, "first", "main", 4)
	expectCount(t, ns.FromPlugin("second", "main"), 4, rebelNode)

	// The team now has four NPUs by each API, and its one key closes every route.
	claim := &resourcev1.ResourceClaim{}
	claim.Name, claim.Spec.Devices.Requests = "more", []resourcev1.DeviceRequest{harness.Request("npus", 1)}
	for _, object := range []client.Object{
		limitsPodOn("more", atomNode, 1), limitsPodOn("more", rebelNode, 1), harness.Pod("more", "", harness.Limited("main", "rebellions.ai/ATOM", 1)), claim,
	} {
		expectOverQuota(t, c, ns, object)
	}
	ns.Shape("--npus=1")
	ns.Create(harness.PodFrom("shape", "", "npu-1"))
	awaitEvent(t, c, ns.Name, "shape", "FailedResourceClaimCreation", "exceeded quota")
	expectWhy(t, c, ns, "shape", "QuotaExceeded", "exceeded quota: npus")
}

// testWaitingPodFollowsChangeOver takes rebelNode from the device plugin to DRA, on a release whose own
// scheduler would leave the Deployment's pod Pending for good.
func testWaitingPodFollowsChangeOver(t *testing.T, c *harness.Cluster) {
	ns := c.Namespace(t)
	ns.Run(limitsPodOn("old", rebelNode, 4))
	deploy(t, c, ns, "serve", limitsPodOn("", rebelNode, 2))
	harness.Eventually(t, "the Deployment's first pod", func(ctx context.Context) error {
		var deployment appsv1.Deployment
		return errors.Join(c.API.Get(ctx, client.ObjectKey{Namespace: ns.Name, Name: "serve"}, &deployment), differs(int32(1), deployment.Status.Replicas))
	})
	askForAPI(t, c, rebelNode, v1alpha1.APIDRA)
	// Until the kubelet has updated the Node, the scheduler would bind the waiting pod, and the kubelet would fail it.
	harness.Eventually(t, "the Node to advertise no NPU", func(ctx context.Context) error {
		count, err := npuNode{name: rebelNode, api: v1alpha1.APIDevicePlugin}.offered(ctx, c)
		return errors.Join(err, differs(0, count))
	})
	ns.Delete("old")
	pod := awaitReplica(t, c, ns, "serve", "")
	ns.AwaitReady(pod)
	expectEquipped(t, ns, pod, "main", ns.FromDRA(pod, "main"))
}

// expectNoWebhooks waits until nothing is left of admission.
func expectNoWebhooks(t testing.TB, c *harness.Cluster) {
	t.Helper()
	harness.Eventually(t, "the webhooks and their objects to go", func(ctx context.Context) error {
		const kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations,services,secrets,configmaps,resourceclaimtemplates"
		out, err := c.Kubectl(ctx, "get", kinds, "--all-namespaces", "--output=name")
		if strings.Contains(out, "rbln-admission") || strings.Contains(out, "rbln-quota-") || strings.Contains(out, "rbln-limits-") {
			return fmt.Errorf("there are:\n%s", out)
		}
		return err
	})
}

// testLimitsDoNotRun is for a cluster that uses DRA with neither admission nor DRAExtendedResource.
func testLimitsDoNotRun(t *testing.T, c *harness.Cluster) {
	expectNoWebhooks(t, c)
	harness.Eventually(t, "the policy's status and the chart's notes to name the ways out", func(context.Context) error {
		for _, text := range []string{awaitPolicyCondition(t, c, v1beta1.PolicyLimitsThroughDRA, metav1.ConditionFalse), c.Notes(t)} {
			for _, want := range []string{"will not run", "admissionWebhook.enabled=true", "ResourceClaim", "DRAExtendedResource", "devicePlugin.enabled=true", apiLabel + "=device-plugin"} {
				if !strings.Contains(text, want) {
					return fmt.Errorf("%q is missing from:\n%s", want, text)
				}
			}
		}
		return nil
	})
	ns := c.Namespace(t)
	ns.Create(limitsPodOn("job", "", 1))
	ns.AwaitUnschedulable("job")
	expectWhy(t, c, ns, "job", "LimitsNotMapped", "admissionWebhook.enabled=true", apiLabel+"=device-plugin")
}
