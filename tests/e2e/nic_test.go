package e2e_test

import (
	"context"
	"net"
	"slices"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/deviceattribute"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/tests/e2e/harness"
)

const nicDriver = "nic.example.com"

// testBesideNIC needs the last eight chips of atomNode, which a first fit would not take.
func testBesideNIC(t *testing.T, c *harness.Cluster) {
	chips := c.Hardware(t, atomNode).Spec().Chips
	serveNICs(t, c, atomNode, nic("far", "pci0000:20"), nic("near", chips[24].Root))
	ns := c.Namespace(t)
	applyDemo(t, c, ns, "nic/npu-beside-nic.yaml")
	const pod = "npu-beside-nic"
	awaitBlock(t, ns, pod, []string{chips[24].Address})
	var claim resourcev1.ResourceClaim
	harness.Check(t, c.API.Get(t.Context(), client.ObjectKey{Namespace: ns.Name, Name: ns.ClaimOf(pod)}, &claim))
	results := claim.Status.Allocation.Devices.Results
	if !slices.ContainsFunc(results, func(r resourcev1.DeviceRequestAllocationResult) bool {
		return r.Driver == nicDriver && r.Device == "near"
	}) {
		t.Errorf("the claim has %+v, want the NIC near", results)
	}

	// A NIC is free and so are NPUs, but under different roots.
	ns.Create(harness.PodFrom("second", "", pod))
	ns.AwaitUnschedulable("second")
	ns.Delete("second")
}

func nic(name, root string) resourcev1.Device {
	return resourcev1.Device{Name: name, Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
		deviceattribute.StandardDeviceAttributePCIeRoot: {StringValue: &root},
	}}
}

// serveNICs is another vendor's DRA driver on a node, for as long as the test lasts.
func serveNICs(t *testing.T, c *harness.Cluster, node string, nics ...resourcev1.Device) {
	class := &resourcev1.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: nicDriver},
		Spec: resourcev1.DeviceClassSpec{Selectors: []resourcev1.DeviceSelector{
			{CEL: &resourcev1.CELDeviceSelector{Expression: `device.driver == "` + nicDriver + `"`}},
		}},
	}
	harness.Check(t, c.API.Create(t.Context(), class))
	// The kubelet is told the paths as it sees them.
	listen := func(_ context.Context, path string) (net.Listener, error) {
		return net.Listen("unix", c.Node(node).Root()+path)
	}
	// The test's context ends before its pods are deleted, which takes the driver.
	ctx := context.WithoutCancel(t.Context())
	helper, err := kubeletplugin.Start(ctx, nicPlugin{t},
		kubeletplugin.DriverName(nicDriver), kubeletplugin.NodeName(node), kubeletplugin.KubeClient(c.Client()),
		kubeletplugin.PluginDataDirectoryPath(kubeletplugin.KubeletPluginsDir), kubeletplugin.PluginSocket("nic.sock"),
		kubeletplugin.PluginListener(listen), kubeletplugin.RegistrarListener(listen), kubeletplugin.HealthService(false))
	harness.Check(t, err)
	t.Cleanup(func() {
		helper.Stop()
		harness.Check(t, c.API.Delete(ctx, class))
		harness.Check(t, c.API.DeleteAllOf(ctx, &resourcev1.ResourceSlice{}, client.MatchingFields{"spec.driver": nicDriver}))
	})
	harness.Eventually(t, "the kubelet to register the NIC driver", func(context.Context) error {
		return differs(true, helper.RegistrationStatus().GetPluginRegistered())
	})
	harness.Check(t, helper.PublishResources(ctx, resourceslice.DriverResources{
		Pools: map[string]resourceslice.Pool{node: {Slices: []resourceslice.Slice{{Devices: nics}}}},
	}))
}

// nicPlugin lets the kubelet start a pod with a NIC. It puts nothing into the container.
type nicPlugin struct{ t *testing.T }

func (nicPlugin) PrepareResourceClaims(_ context.Context, claims []*resourcev1.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		results[claim.UID] = kubeletplugin.PrepareResult{}
	}
	return results, nil
}

func (nicPlugin) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		results[claim.UID] = nil
	}
	return results, nil
}

func (p nicPlugin) HandleError(_ context.Context, err error, message string) {
	p.t.Logf("NIC driver: %s: %v", message, err)
}

func (nicPlugin) WatchHealthStatus(context.Context, chan<- kubeletplugin.DeviceHealthReport) error {
	return kubeletplugin.ErrHealthNotSupported
}
