package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/deviceclasses"
	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/sim"
)

// chipsOf returns a node's PCI addresses, card by card.
func chipsOf(t *testing.T, c *harness.Cluster, node string) (addresses []string) {
	for _, chip := range c.Hardware(t, node).Spec().Chips {
		addresses = append(addresses, chip.Address)
	}
	return addresses
}

func applyDemo(t *testing.T, c *harness.Cluster, ns *harness.Namespace, file string) {
	t.Helper()
	_, err := c.Kubectl(t.Context(), "apply", "--namespace="+ns.Name, "--filename="+filepath.Join(c.Repository, "demo", file))
	harness.Check(t, err)
}

// awaitBlock waits until a pod runs with exactly these chips of atomNode, in one group.
func awaitBlock(t *testing.T, ns *harness.Namespace, pod string, chips []string) {
	t.Helper()
	ns.AwaitReady(pod)
	npus := ns.Allocated(ns.ClaimOf(pod))
	harness.Check(t, differs(harness.NPUs{Node: atomNode, Addresses: chips}, npus))
	ns.ExpectNPUs(pod, "main", npus)
}

// testBrokenBlocks needs atomNode to itself.
func testBrokenBlocks(t *testing.T, c *harness.Cluster) {
	ns, host, chips := c.Namespace(t), c.Hardware(t, atomNode), chipsOf(t, c, atomNode)
	gone, faulty := chips[2], chips[9]
	before := onlySlice(t, c, atomNode).Spec.Devices
	awaitSliceWithout := func(addresses ...string) {
		t.Helper()
		want := slices.DeleteFunc(slices.Clone(before), func(d resourcev1.Device) bool {
			return slices.Contains(addresses, *d.Attributes["resource.kubernetes.io/pciBusID"].StringValue)
		})
		harness.Eventually(t, fmt.Sprint("the slice's untainted devices to be as before, without ", addresses), func(ctx context.Context) error {
			found, err := c.Slices(ctx, atomNode)
			if len(found) != 1 {
				return errors.Join(fmt.Errorf("there are %d slices", len(found)), err)
			}
			return differs(want, slices.DeleteFunc(found[0].Spec.Devices, func(d resourcev1.Device) bool { return len(d.Taints) > 0 }))
		})
	}
	harness.Check(t, host.Remove(gone))
	awaitSliceWithout(gone)

	old, err := c.Agent(t.Context(), atomNode)
	harness.Check(t, err)
	harness.Check(t, c.API.Delete(t.Context(), old))
	harness.Eventually(t, "a new agent", func(ctx context.Context) error {
		agent, err := c.Agent(ctx, atomNode)
		if agent == nil || agent.UID == old.UID || harness.StatusOf(agent, "rbln-node").State.Running == nil {
			return errors.Join(errors.New("none runs"), err)
		}
		return nil
	})
	// Only the new agent can report this, so the slice that shows it is its own.
	harness.Check(t, host.SetStatus(faulty, sim.Fault))
	awaitSliceWithout(gone, faulty)

	ns.Shape("--npus=16", "--family=atom")
	ns.Shape("--npus=8")
	ns.Create(harness.PodFrom("sixteen", "", "npu-16-atom"))
	awaitBlock(t, ns, "sixteen", chips[16:])
	// Fourteen chips are free, with one for each place in a block, but neither block is whole.
	ns.Create(harness.PodFrom("eight", "", "npu-8"))
	ns.AwaitUnschedulable("eight")
	expectWhy(t, c, ns, "eight", "NoWholeBlock", "has 14 free", harness.DeviceName(gone)+": ")

	harness.Check(t, host.SetStatus(faulty, sim.Ready))
	harness.Check(t, host.Return(gone))
	// Their hold-downs run side by side, so either block may be whole first.
	ns.AwaitReady("eight")
	first := 0
	if !slices.Contains(ns.Allocated(ns.ClaimOf("eight")).Addresses, gone) {
		first = 8
	}
	awaitBlock(t, ns, "eight", chips[first:first+8])
	awaitSliceWithout()
}

// expectOverQuota checks that a quota refuses an object, and that each of keys is among those exceeded.
func expectOverQuota(t *testing.T, c *harness.Cluster, ns *harness.Namespace, object client.Object, keys ...corev1.ResourceName) {
	t.Helper()
	object.SetNamespace(ns.Name)
	err := c.API.Create(t.Context(), object)
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "exceeded quota") {
		t.Errorf("creating %v gave the error %v", object, err)
		return
	}
	_, limited, _ := strings.Cut(err.Error(), "limited: ")
	exceeded := strings.FieldsFunc(limited, func(r rune) bool { return r == ',' || r == '=' })
	for _, key := range keys {
		if !slices.Contains(exceeded, string(key)) {
			t.Errorf("%s was not refused under the key %s: %v", object.GetName(), key, err)
		}
	}
}

// testTeamQuota runs the last release's quota, which has a key for each route. It needs the first 16 chips of atomNode.
func testTeamQuota(t *testing.T, c *harness.Cluster) {
	ns, chips := c.Namespace(t), chipsOf(t, c, atomNode)
	_, err := c.Kubectl(t.Context(), "apply", "--namespace="+ns.Name, "--filename="+filepath.Join(harness.ReleasedTree(t), "demo/quota/team-quota.yaml"))
	harness.Check(t, err)
	const chipsKey = corev1.ResourceName(harness.Driver + corev1.ResourceClaimsPerClass)
	var quota corev1.ResourceQuota
	awaitCharge := func(want int64) {
		t.Helper()
		harness.Eventually(t, "the quota's usage", func(ctx context.Context) error {
			err := c.API.Get(ctx, client.ObjectKey{Namespace: ns.Name, Name: "npus"}, &quota)
			used, counted := quota.Status.Used[chipsKey]
			return errors.Join(err, differs(true, counted), differs(want, used.Value()))
		})
	}
	awaitCharge(0)

	// A plain count would now get chips 1 to 8, on three cards.
	npuNode{atomNode, v1alpha1.APIDRA}.run(t, c.Namespace(t), "other-team", 1)
	ns.Shape("--npus=8", "--product=rbln-ca25", "--name=serve")
	ns.Create(harness.PodFrom("serve", "", "serve"))
	awaitBlock(t, ns, "serve", chips[8:16])
	awaitCharge(8)

	for _, class := range shippedClasses(t) {
		request := harness.Request("npus", 1)
		request.Exactly.DeviceClassName = class
		expectOverQuota(t, c, ns, &resourcev1.ResourceClaim{
			ObjectMeta: metav1.ObjectMeta{Name: "more"},
			Spec:       resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{request}}},
		})

		implicit := corev1.ResourceName(resourcev1.ResourceDeviceClassPrefix + class)
		if limit, found := quota.Status.Hard["requests."+implicit]; !found || !limit.Equal(quota.Status.Hard[corev1.ResourceName(class+corev1.ResourceClaimsPerClass)]) {
			t.Errorf("the quota does not limit %s as it does the class", implicit)
		}
		pod := harness.Pod("implicit-"+strings.ReplaceAll(class, ".", "-"), "", harness.Limited("main", implicit, 1))
		switch {
		case class == harness.Driver || strings.HasSuffix(class, "."+harness.Driver):
			// The webhook adds up the classes of whole chips on every release, and answers before Kubernetes' quota.
			expectOverQuota(t, c, ns, pod, chipsKey)
		case c.AtLeast(t, 35):
			// The other classes have keys of their own, so the webhook leaves them to Kubernetes.
			expectOverQuota(t, c, ns, pod, "requests."+implicit)
		default:
			// Before 1.35 Kubernetes does not count the name, so it must lead nowhere.
			ns.Create(pod)
			ns.AwaitUnschedulable(pod.Name)
		}
	}
	for name, count := range map[corev1.ResourceName]int{
		harness.Resource: 9, "rebellions.ai/ATOM": 1, "rebellions.ai/REBEL": 1, "rebellions.ai/npu-vf4": 1, "rebellions.ai/RBLN-CA25_PF": 1,
	} {
		expectOverQuota(t, c, ns, harness.Pod("more", "", harness.Limited("main", name, count)))
	}

	// A pod with a template is admitted, and waits for its claim.
	ns.Create(harness.PodFrom("next", "", "serve"))
	awaitEvent(t, c, ns.Name, "next", "FailedResourceClaimCreation", "exceeded quota")
	expectWhy(t, c, ns, "next", "QuotaExceeded", "exceeded quota: npus")
	ns.Delete("next", "serve")
	awaitCharge(0)
}

// shippedClasses names every DeviceClass that the controller can create.
func shippedClasses(t *testing.T) (names []string) {
	files, err := fs.Glob(deviceclasses.Files, "*.yaml")
	if len(files) == 0 {
		t.Fatalf("there are no DeviceClasses: %v", err)
	}
	for _, file := range files {
		manifest, err := deviceclasses.Files.ReadFile(file)
		harness.Check(t, err)
		var class resourcev1.DeviceClass
		harness.Check(t, yaml.Unmarshal(manifest, &class))
		names = append(names, class.Name)
	}
	return names
}
