package e2e_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
)

const canary = "rbln-canary"

var giveBack = []string{"uninstall", canary, "-n", canary, "--timeout=90s"}

func (v takeover) startCanary(t *testing.T, node string, more ...string) {
	t.Helper()
	v.helm(t, v.release("install", canary, append(more, "-n", canary, "--create-namespace", "--skip-crds", "--set", "canary.node="+node)...)...)
}

// driverIdentity changes if a driver or RSMD DaemonSet, pod or container is replaced.
func (v takeover) driverIdentity(t *testing.T) (identity string) {
	t.Helper()
	harness.Eventually(t, "the driver and RSMD", func(ctx context.Context) error {
		identity = ""
		for _, component := range []string{harness.DriverComponent, harness.SMDComponent} {
			pod, err := v.ReadyPod(ctx, component, bareNode)
			if err != nil {
				return err
			}
			identity += string(pod.OwnerReferences[0].UID) + " " + pod.Status.ContainerStatuses[0].ContainerID + "\n"
		}
		return nil
	})
	return identity
}

// takeOver upgrades the vendor's release, and checks that nothing on the driver's node is replaced or reloaded.
func (v takeover) takeOver(t *testing.T, ns *harness.Namespace, job string, more ...string) {
	t.Helper()
	host := v.Hardware(t, bareNode)
	drivers, loads, started := v.driverIdentity(t), host.ModuleLoads(), ns.AwaitRunning(job, "main", "")
	v.helm(t, v.ours(more...)...)
	v.awaitOutput(t, []string{"get", "daemonsets", "-n", harness.SystemNamespace, "-o=jsonpath={.items[*].metadata.name} {..initContainers[*].name}"},
		"rbln-driver-atom-ubuntu22.04-"+guideKernel+" rbln-driver-smd rbln-node driver-init driver-wait")
	v.AwaitReady(t)
	v.awaitOutput(t, []string{"get", "rblndriver", "-o=jsonpath={.items[*].status.state} {.items[*].status.readyNodes}"}, "ready 1")
	v.awaitOutput(t, []string{"get", "node", bareNode, `-o=jsonpath={.metadata.labels.rebellions\.ai/npu-driver-upgrade-state}`}, "upgrade-done")
	harness.Check(t, errors.Join(differs(drivers, v.driverIdentity(t)), differs(loads, host.ModuleLoads()), differs(started, ns.AwaitRunning(job, "main", ""))))
}

// survive restarts the kubelet and then a pod's container, which must get its chips and our libraries.
func (v takeover) survive(t *testing.T, ns *harness.Namespace, pod string, npus harness.NPUs) {
	t.Helper()
	harness.Check(t, v.Node(npus.Node).RestartKubelet(t.Context()))
	ns.AwaitReachable(pod, "main")
	ns.AwaitRunning(pod, "main", ns.Stop(pod, "main"))
	expectEquipped(t, ns, pod, "main", npus)
}

func (v takeover) testDevicePlugin(t *testing.T) {
	ns := v.Namespace(t)
	v.awaitVendorPlugin(t, ownNode)
	old := v.limits(t, ns, "old", ownNode, 2)
	v.preflight(t, ns)

	// The canary is given back, with the vendor's pod still running.
	v.startCanary(t, ownNode)
	v.kubectl(t, "label", "node", ownNode, skipLabel+"=true")
	v.awaitHolders(t, ownNode, v1alpha1.APIDevicePlugin, "Pod old")
	fresh := v.limits(t, ns, "new", ownNode, 2)
	expectApart(t, old, fresh)
	expectEquipped(t, ns, "new", "main", fresh)
	v.expectStop(t, ns.Name+"/new", giveBack)
	ns.Delete("new")
	v.helm(t, giveBack...)
	v.kubectl(t, "label", "node", ownNode, skipLabel+"-")
	v.awaitVendorPlugin(t, ownNode)
	expectApart(t, old, v.limits(t, ns, "back", ownNode, 2))

	v.awaitVendorPlugin(t, bareNode)
	staged := harness.Pod("job", bareNode, harness.Limited("main", harness.Resource, 2))
	staged.Spec.InitContainers = []corev1.Container{harness.Limited("first", harness.Resource, 1)}
	staged.Spec.InitContainers[0].Args = []string{"once"}
	ns.Run(staged)
	job := v.seen(t, ns, "job", 2)
	v.expectStop(t, "has no Node Feature Discovery subchart", v.ours())
	v.helm(t, v.theirs()...)
	v.expectStop(t, "pod "+ns.Name+"/job on "+bareNode+" would be evicted to replace the driver", v.ours("--set", "driver.image.tag=3.2.2"))

	v.takeOver(t, ns, "job")
	v.awaitHolders(t, bareNode, v1alpha1.APIDevicePlugin, "Pod job")
	v.awaitHolders(t, ownNode, v1alpha1.APIDevicePlugin, "Pod back", "Pod old")
	v.awaitOutput(t, []string{"get", "endpointslices", "-n", harness.SystemNamespace, "-l", "kubernetes.io/service-name=rbln-metrics-exporter-service",
		"-o=jsonpath={..ports[*].port} {..endpoints[*].conditions.ready}"}, "9090 true true")
	ns.ExpectNPUs("job", "main", job)
	ns.ExpectNPUs("old", "main", old)
	expectApart(t, job, v.limits(t, ns, "new", bareNode, 2))
	v.survive(t, ns, "job", job)

	// The kubelet may give the next pod those chips under the vendor's IDs.
	ns.Create(harness.Pod("heir", bareNode, harness.Limited("main", harness.Resource, 1)))
	ns.AwaitUnschedulable("heir")
	ns.Delete("job", "old", "back")
	ns.AwaitReady("heir")
	heir := v.seen(t, ns, "heir", 1)
	expectApart(t, heir, v.seen(t, ns, "new", 2))
	expectEquipped(t, ns, "heir", "main", heir)
	ns.Delete("heir", "new")
	v.ExpectNothingLeft(t, bareNode, ownNode)
}

func (v takeover) testRollback(t *testing.T) {
	ns := v.Namespace(t)
	v.limits(t, ns, "last", ownNode, 1)
	v.helm(t, v.ours("--reuse-values", "--set", "handBack=true")...)
	v.awaitOutput(t, []string{"get", "rblnclusterpolicy", `-o=jsonpath={..conditions[?(@.type=="HandedBack")].message}`},
		"waiting for the pods that hold NPUs to end: "+ns.Name+"/last on "+ownNode)
	ns.Delete("last")
	v.kubectl(t, "wait", "--for=condition=HandedBack", "rblnclusterpolicy/rbln-cluster-policy", "--timeout=90s")
	v.helm(t, "rollback", guideRelease, "2")
	v.awaitVendorPlugin(t, bareNode)
	v.limits(t, ns, "back", bareNode, 4)
}

func (v takeover) testDRA(t *testing.T) {
	v.helm(t, v.theirs(throughDRA...)...)
	ns := v.Namespace(t)
	claim := func(name string) *corev1.Pod {
		ns.Claim(name, harness.Request("npus", 2))
		return harness.Pod(name, bareNode, harness.Container("main", name))
	}
	ns.Run(claim("job"))
	job := v.seen(t, ns, "job", 2)

	// The canary on a node that keeps the vendor's driver pod.
	components := func(value string) (args []string) {
		for _, name := range []string{"dra-kubelet-plugin", "container-toolkit", "operator-validator"} {
			args = append(args, "rebellions.ai/npu.deploy."+name+"="+value)
		}
		return slices.Concat([]string{"label", "node", bareNode, "--overwrite"}, args)
	}
	v.startCanary(t, bareNode, throughDRA...)
	v.kubectl(t, components("false")...)
	v.awaitHolders(t, bareNode, v1alpha1.APIDRA, "Claim job")
	ns.Run(claim("tried"))
	expectApart(t, job, ns.Allocated("tried"))
	expectEquipped(t, ns, "tried", "main", ns.Allocated("tried"))
	ns.Delete("tried")
	v.helm(t, giveBack...)
	v.kubectl(t, components("true")...)
	v.awaitOutput(t, []string{"get", "resourceslices", "--field-selector=spec.nodeName=" + bareNode, "-o=jsonpath={..devices[*].name}"}, "rbln0 rbln1 rbln2 rbln3")

	v.takeOver(t, ns, "job", throughDRA...)
	v.awaitHolders(t, bareNode, v1alpha1.APIDRA, "Claim job")
	ns.ExpectNPUs("job", "main", job)
	ns.Run(claim("new"))
	expectApart(t, job, v.seen(t, ns, "new", 2))
	ns.Create(claim("heir"))
	ns.AwaitUnschedulable("heir")

	v.survive(t, ns, "job", job)
	ns.Delete("job")
	ns.AwaitReady("heir")
	expectEquipped(t, ns, "heir", "main", job)

	// Our driver pod follows the vendor's. This older image cannot start over the loaded module, so the module is reloaded.
	loads := v.Hardware(t, bareNode).ModuleLoads()
	ns.Delete("heir", "new")
	v.kubectl(t, "delete", "pods", "-n", harness.SystemNamespace, "-l", "rebellions.ai/driver-instance")
	v.driverIdentity(t)
	harness.Check(t, differs(loads+1, v.Hardware(t, bareNode).ModuleLoads()))
	v.ExpectNothingLeft(t, bareNode)
}
