package deviceplugin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/libs"
	"rbln-npu-operator/pkg/internal/node/tracing"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
)

func (s *socket) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return s.options(), nil
}

func (s *socket) ListAndWatch(_ *api.Empty, stream grpc.ServerStreamingServer[api.ListAndWatchResponse]) error {
	defer s.plugin.due.Send()
	defer s.ended.Add(1)
	for first := true; ; first = false {
		devices, aliases, updated := s.plugin.devices(s.resource)
		var list api.ListAndWatchResponse
		for _, device := range devices {
			d := &api.Device{ID: aliases.ID(device.Address), Health: api.Healthy}
			if device.Problem != "" {
				d.Health = api.Unhealthy
			}
			if device.NUMA != npu.NoNUMA {
				d.Topology = &api.TopologyInfo{Nodes: []*api.NUMANode{{ID: int64(device.NUMA)}}}
			}
			list.Devices = append(list.Devices, d)
		}
		if err := stream.Send(&list); err != nil {
			return err
		}
		if first {
			s.watches.Add(1)
			defer s.watches.Add(-1)
			s.plugin.due.Send()
		}
		select {
		case <-stream.Context().Done():
			return nil
		case <-updated:
		}
	}
}

func (s *socket) startSpan(ctx context.Context, name string) (context.Context, trace.Span) {
	ctx = klog.NewContext(ctx, s.logger)
	return s.plugin.Tracer.Start(ctx, name, trace.WithAttributes(attribute.String("rbln.resource", s.resource)))
}

// GetPreferredAllocation never fails, since an error would fail the pod's admission.
func (s *socket) GetPreferredAllocation(ctx context.Context, request *api.PreferredAllocationRequest) (*api.PreferredAllocationResponse, error) {
	_, span := s.startSpan(ctx, "GetPreferredAllocation")
	defer span.End()
	devices, aliases, _ := s.plugin.devices(s.resource)
	var response api.PreferredAllocationResponse
	for _, container := range request.ContainerRequests {
		available, _ := aliases.Resolve(container.AvailableDeviceIDs)
		required, chosen := aliases.Resolve(container.MustIncludeDeviceIDs)
		for _, address := range npu.Prefer(devices, available, required, int(container.AllocationSize)-len(chosen)) {
			chosen = append(chosen, aliases.ID(address))
		}
		span.SetAttributes(tracing.Devices(chosen))
		answer := &api.ContainerPreferredAllocationResponse{DeviceIDs: chosen}
		response.ContainerResponses = append(response.ContainerResponses, answer)
	}
	return &response, nil
}

// Allocate touches no hardware and records no holder: it names links that PreStartContainer will make.
func (s *socket) Allocate(ctx context.Context, request *api.AllocateRequest) (_ *api.AllocateResponse, err error) {
	_, span := s.startSpan(ctx, "Allocate")
	began := time.Now()
	defer func() {
		tracing.End(span, err)
		if err != nil { // Otherwise PreStartContainer is the prepare.
			s.plugin.Prepared(time.Since(began), true)
		}
	}()
	preparer := s.plugin.Preparer
	snapshot := preparer.Inventory.Snapshot()
	mounts, err := preparer.Injector.Libraries(snapshot)
	if err != nil {
		return nil, err
	}
	var response api.AllocateResponse
	for _, container := range request.ContainerRequests {
		span.SetAttributes(tracing.Devices(container.DevicesIds))
		answer, err := s.allocate(container.DevicesIds, snapshot, mounts)
		if err != nil {
			return nil, err
		}
		response.ContainerResponses = append(response.ContainerResponses, answer)
	}
	return &response, nil
}

// allocate answers for one container.
func (s *socket) allocate(ids []string, snapshot inventory.Snapshot, mounts []libs.Mount) (*api.ContainerAllocateResponse, error) {
	aliases, err := s.plugin.Adopter.BookDevices(ids)
	if err != nil {
		return nil, err
	}
	if len(aliases) > 0 {
		s.plugin.Changed() // The booking may have brought back an alias that had just been dropped.
	}
	record, err := recordOf(s.resource, ids, aliases)
	if err != nil {
		return nil, err
	}
	if record.Passthrough || snapshot.Passthrough {
		return s.allocateVM(record, snapshot)
	}
	links := s.plugin.Preparer.Injector.Links
	answer, needsGroup := &api.ContainerAllocateResponse{}, false
	for _, address := range record.ExclusiveDevices() {
		device, _ := snapshot.Device(address)
		if device.Node.Path == "" {
			return nil, fmt.Errorf("%s has just become unusable: %s", address.Name(), device.Problem)
		}
		needsGroup = needsGroup || device.NeedsGroup()
		answer.Devices = append(answer.Devices, deviceSpec(links.Device(record.ID, address), device.Node.Path))
	}
	if needsGroup {
		answer.Devices = append(answer.Devices, deviceSpec(links.Group(record.ID), host.GroupNode))
	}
	for _, drive := range s.plugin.Preparer.Injector.ListDrives() {
		answer.Devices = append(answer.Devices, deviceSpec(links.Drive(record.ID, drive), drive.Path))
	}
	for _, mount := range mounts {
		answer.Mounts = append(answer.Mounts, &api.Mount{
			HostPath: links.File(mount.ContainerPath), ContainerPath: mount.ContainerPath, ReadOnly: true,
		})
	}
	return answer, nil
}

func deviceSpec(hostPath, containerPath string) *api.DeviceSpec {
	return &api.DeviceSpec{HostPath: hostPath, ContainerPath: containerPath, Permissions: "rw"}
}

// PreStartContainer runs before every start of a container, so the group is always that container's own.
func (s *socket) PreStartContainer(ctx context.Context, request *api.PreStartContainerRequest) (_ *api.PreStartContainerResponse, err error) {
	ctx, span := s.startSpan(ctx, "PreStartContainer")
	span.SetAttributes(tracing.Devices(request.DevicesIds))
	began := time.Now()
	defer func() {
		tracing.End(span, err)
		s.plugin.Prepared(time.Since(began), err != nil)
	}()
	p := s.plugin
	defer p.Started()
	p.starting.RLock()
	defer p.starting.RUnlock()
	defer p.starts.Add(1)
	if err := p.prepareContainer(ctx, s.resource, request.DevicesIds); err != nil {
		s.logger.Error(err, "Cannot start a container", "devices", request.DevicesIds)
		return nil, err
	}
	s.logger.Info("Handed devices to a container", "devices", kubelet.SortedIDs(request.DevicesIds))
	return &api.PreStartContainerResponse{}, nil
}

func (p *Plugin) prepareContainer(ctx context.Context, resource string, ids []string) error {
	pod, err := p.checkPodSpec(ctx, resource, ids)
	if err != nil {
		return err
	}
	if adopted, err := p.Adopter.StartAdoptedContainer(ctx, resource, ids); adopted {
		return err
	}
	record, err := recordOf(resource, ids, p.Adopter.Aliases())
	if err != nil {
		return err
	}
	if record.Passthrough {
		p.recallGroups(record)
	}
	if pod != nil && len(p.Preparer.Injector.ListDrives()) > 0 {
		// Whether the container gets the drives depends on its namespace, which the record would otherwise learn only later.
		record.Namespace, record.Name = pod.Namespace, pod.Name
	}
	return p.Preparer.PrepareContainer(ctx, record)
}

// recordOf describes one container's devices. The kubelet does not say which pod has them.
func recordOf(resource string, ids []string, aliases Aliases) (ledger.Record, error) {
	addresses, unknown := aliases.Resolve(ids)
	if len(unknown) > 0 || len(addresses) == 0 {
		return ledger.Record{}, fmt.Errorf("the devices %q were not allocated by this plugin: recreate the pod", ids)
	}
	record := ledger.Record{Kind: v1alpha1.HolderPod, ID: ledger.PodID(addresses), Groups: []npu.Set{slices.Clone(addresses)}}
	if rbln.IsVMResource(resource) {
		record.Kind, record.Passthrough, record.Groups = v1alpha1.HolderVM, true, nil
	}
	for _, address := range addresses {
		record.Devices = append(record.Devices, ledger.AllocatedDevice{Address: address, Request: resource})
	}
	return record, nil
}
