package incumbent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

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

type draPlugin struct {
	api.UnimplementedDRAPluginServer
	registration.UnimplementedRegistrationServer
	node node
	// slice is published once the kubelet knows the plugin, since a prepare that comes sooner is retried only after a minute.
	slice *resourcev1.ResourceSlice
	mu    sync.Mutex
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
	common, err := n.libraries(draKind, "common")
	if err != nil {
		return nil, err
	}
	plugin := &draPlugin{node: n, slice: slice}
	stopService, err := n.serve(draDir+"/dra.sock", func(s *grpc.Server) { api.RegisterDRAPluginServer(s, plugin) })
	if err != nil {
		return nil, err
	}
	stopRegistrar, err := n.serve("/var/lib/kubelet/plugins_registry/"+harness.Driver+"-reg.sock", func(s *grpc.Server) {
		registration.RegisterRegistrationServer(s, plugin)
	})
	return func() { stopRegistrar(); stopService() }, errors.Join(err, n.write(fmt.Sprintf(draSpec, "common"), common), plugin.checkpoint())
}

// checkpoint lists the claims that have a spec.
func (p *draPlugin) checkpoint() error {
	specs, err := filepath.Glob(p.node.Root() + fmt.Sprintf(draSpec, "*-*"))
	var claims []string
	for _, spec := range specs {
		claims = append(claims, fmt.Sprintf("%q:[]", strings.TrimSuffix(spec[strings.LastIndex(spec, "_")+1:], ".yaml")))
	}
	return errors.Join(err, p.node.write(draDir+"/checkpoint.json", `{"checksum":1,"v1":{"preparedClaims":{`+strings.Join(claims, ",")+`}}}`))
}

func (*draPlugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type: registration.DRAPlugin, Name: harness.Driver, Endpoint: draDir + "/dra.sock", SupportedVersions: []string{api.DRAPluginService},
	}, nil
}

func (p *draPlugin) NotifyRegistrationStatus(ctx context.Context, _ *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	cluster, ofNode := p.node.cluster.API, client.MatchingFields{"spec.nodeName": p.node.Name(), "spec.driver": harness.Driver}
	return &registration.RegistrationStatusResponse{}, errors.Join(cluster.DeleteAllOf(ctx, &resourcev1.ResourceSlice{}, ofNode), cluster.Create(ctx, p.slice.DeepCopy()))
}

func (p *draPlugin) NodePrepareResources(ctx context.Context, request *api.NodePrepareResourcesRequest) (*api.NodePrepareResourcesResponse, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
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
		if err := errors.Join(err, p.node.write(fmt.Sprintf(draSpec, named.Uid), spec), p.checkpoint()); err != nil {
			return nil, err
		}
		response.Claims[named.Uid] = answer
	}
	return response, nil
}

// NodeUnprepareResources leaves the groups in place.
func (p *draPlugin) NodeUnprepareResources(_ context.Context, request *api.NodeUnprepareResourcesRequest) (*api.NodeUnprepareResourcesResponse, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	response := &api.NodeUnprepareResourcesResponse{Claims: map[string]*api.NodeUnprepareResourceResponse{}}
	for _, claim := range request.Claims {
		_ = os.Remove(p.node.Root() + fmt.Sprintf(draSpec, claim.Uid)) // the call may be repeated
		response.Claims[claim.Uid] = &api.NodeUnprepareResourceResponse{}
	}
	return response, p.checkpoint()
}
