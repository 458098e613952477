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
	"rbln-npu-operator/pkg/internal/node/ledger"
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
		devices, listed, updated := s.plugin.devices(s.resource)
		var list api.ListAndWatchResponse
		for _, device := range devices {
			d := &api.Device{ID: listed.id(device.Address), Health: api.Healthy}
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

// parseIDs returns the IDs that are ours or aliases as addresses, and the others apart.
func parseIDs(ids []string, aliases aliasTable) (addresses npu.Set, unknown []string) {
	for _, id := range ids {
		if address, err := npu.ParseName(id); err == nil {
			addresses = append(addresses, address)
		} else if a, found := aliases[id]; found {
			addresses = append(addresses, a.Address)
		} else {
			unknown = append(unknown, id)
		}
	}
	return npu.NewSet(addresses...), unknown
}

func (s *socket) startSpan(ctx context.Context, name string) (context.Context, trace.Span) {
	return s.plugin.Tracer.Start(klog.NewContext(ctx, s.logger), name, trace.WithAttributes(attribute.String("rbln.resource", s.resource)))
}

// GetPreferredAllocation never fails, since an error would fail the pod's admission.
func (s *socket) GetPreferredAllocation(ctx context.Context, request *api.PreferredAllocationRequest) (*api.PreferredAllocationResponse, error) {
	_, span := s.startSpan(ctx, "GetPreferredAllocation")
	defer span.End()
	devices, listed, _ := s.plugin.devices(s.resource)
	var response api.PreferredAllocationResponse
	for _, container := range request.ContainerRequests {
		available, _ := parseIDs(container.AvailableDeviceIDs, listed)
		required, chosen := parseIDs(container.MustIncludeDeviceIDs, listed)
		for _, address := range npu.Prefer(devices, available, required, int(container.AllocationSize)-len(chosen)) {
			chosen = append(chosen, listed.id(address))
		}
		span.SetAttributes(tracing.Devices(chosen))
		response.ContainerResponses = append(response.ContainerResponses, &api.ContainerPreferredAllocationResponse{DeviceIDs: chosen})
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
		aliases, err := s.plugin.aliases.book(container.DevicesIds)
		if err != nil {
			return nil, err
		}
		if len(aliases) > 0 {
			s.plugin.Changed() // one may have come back
		}
		record, err := recordOf(s.resource, container.DevicesIds, aliases)
		if err != nil {
			return nil, err
		}
		if record.Passthrough || snapshot.Passthrough {
			answer, err := s.allocateVM(record, snapshot)
			if err != nil {
				return nil, err
			}
			response.ContainerResponses = append(response.ContainerResponses, answer)
			continue
		}
		answer, grouped := &api.ContainerAllocateResponse{}, false
		for _, address := range record.ExclusiveDevices() {
			device, _ := snapshot.Device(address)
			if device.Node.Path == "" {
				return nil, fmt.Errorf("%s has just become unusable: %s", address.Name(), device.Problem)
			}
			grouped = grouped || device.NeedsGroup()
			answer.Devices = append(answer.Devices, &api.DeviceSpec{
				HostPath: preparer.Injector.Links.Device(record.ID, address), ContainerPath: device.Node.Path, Permissions: "rw",
			})
		}
		if grouped {
			answer.Devices = append(answer.Devices, &api.DeviceSpec{HostPath: preparer.Injector.Links.Group(record.ID), ContainerPath: host.GroupNode, Permissions: "rw"})
		}
		for _, mount := range mounts {
			answer.Mounts = append(answer.Mounts, &api.Mount{HostPath: preparer.Injector.Links.File(mount.ContainerPath), ContainerPath: mount.ContainerPath, ReadOnly: true})
		}
		response.ContainerResponses = append(response.ContainerResponses, answer)
	}
	return &response, nil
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
	if err := p.start(ctx, s.resource, request.DevicesIds); err != nil {
		s.logger.Error(err, "Cannot start a container", "devices", request.DevicesIds)
		return nil, err
	}
	s.logger.Info("Handed devices to a container", "devices", sorted(request.DevicesIds))
	return &api.PreStartContainerResponse{}, nil
}

func (p *Plugin) start(ctx context.Context, resource string, ids []string) error {
	if err := p.checkPodSpec(ctx, resource, ids); err != nil {
		return err
	}
	if vendors, err := p.resume(ctx, resource, ids); vendors {
		return err
	}
	record, err := recordOf(resource, ids, p.aliases.current())
	if err != nil {
		return err
	}
	if record.Passthrough {
		p.recallGroups(record)
	}
	return p.Preparer.PrepareContainer(ctx, record)
}

// recordOf describes one container's devices. The kubelet does not say whose they are.
func recordOf(resource string, ids []string, aliases aliasTable) (ledger.Record, error) {
	addresses, unknown := parseIDs(ids, aliases)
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
