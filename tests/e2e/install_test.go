package e2e_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/e2e/harness"
)

// differs returns an error that shows the difference, if there is one.
func differs[T any](want, got T) error {
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("(-want +got):\n%s", diff)
	}
	return nil
}

func onlySlice(t *testing.T, c *harness.Cluster, node string) *resourcev1.ResourceSlice {
	t.Helper()
	found, err := c.Slices(t.Context(), node)
	harness.Check(t, err)
	if len(found) != 1 || found[0].Spec.Pool.Name != node {
		t.Fatalf("node %s has the slices %+v, want one, in a pool of its name", node, found)
	}
	return &found[0]
}

func testSlice(t *testing.T, c *harness.Cluster, node string) {
	text := func(value string) resourcev1.DeviceAttribute { return resourcev1.DeviceAttribute{StringValue: &value} }
	number := func(value int) resourcev1.DeviceAttribute {
		return resourcev1.DeviceAttribute{IntValue: new(int64(value))}
	}
	family := map[string]string{atomNode: "atom", rebelNode: "rebel100"}[node]
	spec := c.Hardware(t, node).Spec()
	var want []resourcev1.Device
	// On these servers, topology order is that of the addresses.
	for position, chip := range spec.Chips {
		want = append(want, resourcev1.Device{
			Name: harness.DeviceName(chip.Address),
			Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
				"product": text(chip.Product), "family": text(family), "position": number(position),
				"type": text("npu"), "productName": text(chip.Product), "sid": text(chip.Serial), "uuid": text(chip.UUID),
				"pciDeviceID": text("0x" + chip.DeviceID), "pciLinkSpeed": text("32.0GT/s"), "pciLinkWidth": text("16"),
				"driverVersion": text(spec.DriverVersion), "firmwareVersion": text(spec.DriverVersion),
				"vf": {BoolValue: new(false)}, "numVFs": number(0), "partitionMode": text("none"), "parentPCIBusID": text(""),
				"deviceNodeName": text(fmt.Sprint("rbln", position)), "iommuGroup": number(-1),

				"resource.kubernetes.io/pciBusID": text(chip.Address),
				"resource.kubernetes.io/pcieRoot": text(chip.Root),
				"resource.kubernetes.io/numaNode": number(chip.NUMA),
				"dra.net/numaNode":                number(chip.NUMA),
			},
			Capacity: map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{
				"memory": {Value: *resource.NewQuantity(chip.Memory, resource.BinarySI)},
			},
		})
	}
	got := onlySlice(t, c, node).Spec.Devices
	harness.Check(t, differs(len(want), len(got)))
	// These servers have no empty slot, so their blocks are runs of positions.
	for size := 2; size <= 32; size *= 2 {
		key := resourcev1.QualifiedName(fmt.Sprint("block", size))
		for position, device := range want {
			device.Attributes[key] = number(position / size)
			if size > len(want) {
				device.Attributes[key] = number(-1 - position)
			}
		}
	}
	harness.Check(t, differs(want, got))
}

func testLabels(t *testing.T, c *harness.Cluster) {
	for name, want := range map[string]map[string]string{
		atomNode: {
			"npu.present": "true", "npu.count": "32", "npu.product": "RBLN-CA25", "npu.family": "atom", "npu.packing-tier": "0",
			"driver-version.full": "3.2.2", "driver-version.major": "3", "driver-version.minor": "2", "driver-version.patch": "2",
		},
		rebelNode: {
			"npu.present": "true", "npu.count": "4", "npu.product": "RBLN-CR13", "npu.family": "rebel100", "npu.packing-tier": "0",
			"driver-version.full": "3.5.1", "driver-version.major": "3", "driver-version.minor": "5", "driver-version.patch": "1",
		},
		plainNode: {"npu.present": "false"},
	} {
		harness.Eventually(t, "the labels of "+name, func(ctx context.Context) error {
			var node corev1.Node
			if err := c.API.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
				return err
			}
			got := map[string]string{}
			for key, value := range node.Labels {
				if key, ours := strings.CutPrefix(key, "rebellions.ai/"); ours && key != "npu.agent" && !strings.HasPrefix(key, "npu.deploy.") {
					got[key] = value
				}
			}
			return differs(want, got)
		})
	}
}

func testColumns(t *testing.T, c *harness.Cluster) {
	for kind, want := range map[string][]string{
		"rblnnodes": {
			"NAME PRODUCT NPUS HEALTHY FREE API DRIVER STATUS",
			"ca25 RBLN-CA25 32 32 32 dra 3.2.2 Ready",
			"cr13 RBLN-CR13 4 4 4 dra 3.5.1 Ready",
		},
		"rblnclusterpolicies": {
			"NAME STATUS CONTAINER VM-PASSTHROUGH UPGRADE UPGRADE-STATE",
			"rbln-cluster-policy ready ready empty",
		},
	} {
		harness.Eventually(t, "kubectl get "+kind, func(ctx context.Context) error {
			out, err := c.Kubectl(ctx, "get", kind)
			if err != nil {
				return err
			}
			var got []string
			age := slices.Index(strings.Fields(out), "AGE")
			for line := range strings.Lines(out) {
				got = append(got, strings.Join(slices.Delete(strings.Fields(line), age, age+1), " "))
			}
			return differs(want, got)
		})
	}
}

func testNodeWithoutNPUs(t *testing.T, c *harness.Cluster) {
	harness.Eventually(t, "the agent to leave", func(ctx context.Context) error {
		if pod, err := c.Agent(ctx, plainNode); pod != nil {
			return fmt.Errorf("pod %s is there", pod.Name)
		} else if err != nil {
			return err
		}
		found, err := c.Slices(ctx, plainNode)
		if len(found) > 0 {
			return fmt.Errorf("slice %s is there", found[0].Name)
		}
		return err
	})
}

func testFamilyClasses(t *testing.T, c *harness.Cluster) {
	awaitClasses := func(want ...string) {
		t.Helper()
		harness.Eventually(t, "the DeviceClasses", func(ctx context.Context) error {
			var list resourcev1.DeviceClassList
			if err := c.API.List(ctx, &list); err != nil {
				return err
			}
			var got []string
			for _, class := range list.Items {
				got = append(got, class.Name)
			}
			return differs(want, got)
		})
	}
	awaitClasses(harness.Driver)
	c.Upgrade(t, "--set", "deviceClasses.perFamily=true,admissionWebhook.enabled=false")
	awaitClasses("atom."+harness.Driver, harness.Driver, "rebel100."+harness.Driver)

	ns := c.Namespace(t)
	nodes := map[string]string{"atom": atomNode, "rebel100": rebelNode}
	families := slices.Sorted(maps.Keys(nodes))
	for _, family := range families {
		request := harness.Request("npus", 1)
		request.Exactly.DeviceClassName = family + "." + harness.Driver
		ns.Claim(family, request)
		ns.Create(harness.Pod(family, "", harness.Container("main", family)))
	}
	for _, family := range families {
		ns.AwaitReady(family)
		expectCount(t, ns.Allocated(family), 1, nodes[family])
	}

	t.Run("without-admission", func(t *testing.T) { testLimitsDoNotRun(t, c) })

	c.Upgrade(t)
	awaitClasses(harness.Driver)
	awaitPolicyCondition(t, c, v1beta1.PolicyLimitsThroughDRA, metav1.ConditionTrue)
	for _, family := range families {
		ns.ExpectNPUs(family, "main", ns.Allocated(family))
	}
}
