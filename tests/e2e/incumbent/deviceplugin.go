package incumbent

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

type devicePlugin struct {
	api.UnimplementedDevicePluginServer
	node node
	list api.ListAndWatchResponse
}

func (n node) serveDevicePlugin() (stop func(), err error) {
	const socket = "rbln-device-plugin-rebellions-ai-npu.sock"
	devices, err := n.devices()
	if err != nil {
		return nil, err
	}
	plugin := &devicePlugin{node: n}
	for _, device := range devices {
		plugin.list.Devices = append(plugin.list.Devices, &api.Device{ID: device.Name, Health: api.Healthy})
	}
	kubelet, dir, err := n.short(api.KubeletSocket)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	conn, err := grpc.NewClient("unix://"+kubelet, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if stop, err = n.serve(api.DevicePluginPath+socket, func(s *grpc.Server) { api.RegisterDevicePluginServer(s, plugin) }); err != nil {
		return nil, err
	}
	request := &api.RegisterRequest{Version: api.Version, Endpoint: socket, ResourceName: "rebellions.ai/npu"}
	if _, err = api.NewRegistrationClient(conn).Register(context.Background(), request); err != nil {
		stop()
	}
	return stop, err
}

func (*devicePlugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{}, nil
}

func (p *devicePlugin) ListAndWatch(_ *api.Empty, stream grpc.ServerStreamingServer[api.ListAndWatchResponse]) error {
	err := stream.Send(&p.list)
	<-stream.Context().Done()
	return err
}

func (p *devicePlugin) Allocate(_ context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	var response api.AllocateResponse
	for _, container := range request.ContainerRequests {
		group, err := p.node.group(container.DevicesIds)
		if err != nil {
			return nil, err
		}
		answer := &api.ContainerAllocateResponse{
			Annotations: map[string]string{"cdi.k8s.io/rebellions.ai_npu": "rebellions.ai/npu=runtime"},
			Devices:     []*api.DeviceSpec{{HostPath: group, ContainerPath: "/dev/rsd0", Permissions: "rw"}},
		}
		for _, id := range container.DevicesIds {
			answer.Devices = append(answer.Devices, &api.DeviceSpec{HostPath: "/dev/" + id, ContainerPath: "/dev/" + id, Permissions: "rw"})
		}
		response.ContainerResponses = append(response.ContainerResponses, answer)
	}
	return &response, nil
}
