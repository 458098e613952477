package incumbent

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	api "k8s.io/kubelet/pkg/apis/dra/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/tests/e2e/harness"
)

const (
	draDir  = "/var/lib/kubelet/plugins/" + harness.Driver
	draKind = "k8s." + harness.Driver + "/npu"
	draSpec = "/run/cdi/k8s." + harness.Driver + "-npu_%s.yaml"
)

// draPlugin only prepares: the test's claims end under its successor.
type draPlugin struct {
	api.UnimplementedDRAPluginServer
	registration.UnimplementedRegistrationServer
	node node
	// slice is published once the kubelet knows the plugin, since a prepare that comes sooner is retried only after a minute.
	slice *resourcev1.ResourceSlice
}

func (o *operator) createClass(ctx context.Context, owner metav1.OwnerReference) error {
	return client.IgnoreAlreadyExists(o.API.Create(ctx, &resourcev1.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: harness.Driver, OwnerReferences: []metav1.OwnerReference{owner}},
		Spec: resourcev1.DeviceClassSpec{Selectors: []resourcev1.DeviceSelector{
			{CEL: &resourcev1.CELDeviceSelector{Expression: fmt.Sprintf("device.driver == %q", harness.Driver)}},
		}},
	}))
}

func (n node) serveDRA() (stop func(), err error) {
	devices, err := n.devices()
	if err != nil {
		return nil, err
	}
	slice := &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{GenerateName: n.Name() + "-"}, Spec: resourcev1.ResourceSliceSpec{
		Driver: harness.Driver, NodeName: new(n.Name()), Pool: resourcev1.ResourcePool{Name: n.Name(), Generation: 1, ResourceSliceCount: 1},
	}}
	for _, device := range devices {
		slice.Spec.Devices = append(slice.Spec.Devices, resourcev1.Device{
			Name: device.Name, Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{"type": {StringValue: new("npu")}},
		})
	}
	plugin := &draPlugin{node: n, slice: slice}
	stopService, err := n.serve(draDir+"/dra.sock", func(s *grpc.Server) { api.RegisterDRAPluginServer(s, plugin) })
	if err != nil {
		return nil, err
	}
	stopRegistrar, err := n.serve("/var/lib/kubelet/plugins_registry/"+harness.Driver+"-reg.sock", func(s *grpc.Server) {
		registration.RegisterRegistrationServer(s, plugin)
	})
	return func() { stopRegistrar(); stopService() }, errors.Join(err,
		n.write(fmt.Sprintf(draSpec, "common"), fmt.Sprintf(libraries, draKind, "common")),
		n.write(draDir+"/checkpoint.json", `{"checksum":1,"v1":{}}`))
}

func (*draPlugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type: registration.DRAPlugin, Name: harness.Driver, Endpoint: draDir + "/dra.sock", SupportedVersions: []string{api.DRAPluginService},
	}, nil
}

func (p *draPlugin) NotifyRegistrationStatus(ctx context.Context, _ *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, p.node.cluster.API.Create(ctx, p.slice.DeepCopy())
}

func (p *draPlugin) NodePrepareResources(ctx context.Context, request *api.NodePrepareResourcesRequest) (*api.NodePrepareResourcesResponse, error) {
	response := &api.NodePrepareResourcesResponse{Claims: map[string]*api.NodePrepareResourceResponse{}}
	for _, named := range request.Claims {
		var claim resourcev1.ResourceClaim
		if err := p.node.cluster.API.Get(ctx, client.ObjectKey{Namespace: named.Namespace, Name: named.Name}, &claim); err != nil {
			return nil, err
		}
		var names []string
		answer := &api.NodePrepareResourceResponse{}
		for _, result := range claim.Status.Allocation.Devices.Results {
			names = append(names, result.Device)
			answer.Devices = append(answer.Devices, &api.Device{
				RequestNames: []string{result.Request}, PoolName: result.Pool, DeviceName: result.Device,
				CdiDeviceIds: []string{draKind + "=common", draKind + "=" + named.Uid + "-" + result.Device},
			})
		}
		group, err := p.node.group(names)
		spec := "cdiVersion: 0.5.0\nkind: " + draKind + "\ndevices:\n"
		for _, name := range names {
			spec += fmt.Sprintf("  - {name: %s-%s, containerEdits: {deviceNodes: [{path: /dev/%[2]s}, {path: /dev/rsd0, hostPath: %s}]}}\n", named.Uid, name, group)
		}
		if err := errors.Join(err, p.node.write(fmt.Sprintf(draSpec, named.Uid), spec),
			p.node.write(draDir+"/checkpoint.json", fmt.Sprintf(`{"checksum":1,"v1":{"preparedClaims":{%q:[]}}}`, named.Uid))); err != nil {
			return nil, err
		}
		response.Claims[named.Uid] = answer
	}
	return response, nil
}
