package agent_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/runtimetest"
	"rbln-npu-operator/pkg/internal/npu"
)

const resourceName = "rebellions.ai/npu"

// deviceManager plays the kubelet's side of the device plugin and PodResources APIs.
type deviceManager struct {
	api.UnimplementedRegistrationServer
	podresources.UnimplementedPodResourcesListerServer
	dir  string
	stop func()

	mu      sync.Mutex
	plugins map[string]*registered
	pods    map[string]*podresources.PodResources
	lists   int
	// everHealthy has the ID of each device that a plugin has called healthy.
	everHealthy sync.Map
	// listing is held by a test that keeps PodResources from answering.
	listing sync.RWMutex
	// duringEmptyList, if set, runs once: after PodResources has found no pod, and before its answer arrives.
	duringEmptyList atomic.Pointer[func()]
}

type registered struct {
	client  api.DevicePluginClient
	options *api.DevicePluginOptions
	devices []*api.Device
	gone    bool
}

// startKubelet starts the device manager as a kubelet does: by deleting every socket in its directory.
func (r *rig) startKubelet() {
	r.t.Helper()
	if r.manager == nil {
		r.manager = &deviceManager{dir: r.config.DevicePluginsDir, pods: map[string]*podresources.PodResources{}, stop: func() {}}
	}
	m := r.manager
	m.stop()
	m.mu.Lock()
	m.plugins = map[string]*registered{}
	m.mu.Unlock()
	sockets, _ := filepath.Glob(m.dir + "/*.sock")
	for _, socket := range sockets {
		_ = os.Remove(socket) // the agent may be quicker
	}
	server := grpc.NewServer()
	api.RegisterRegistrationServer(server, m)
	podresources.RegisterPodResourcesListerServer(server, m)
	var serving sync.WaitGroup
	for _, dir := range []string{m.dir, r.config.PodResourcesDir} {
		listener, err := net.Listen("unix", dir+"/kubelet.sock")
		must(r.t, err)
		serving.Go(func() { _ = server.Serve(listener) })
	}
	m.stop = func() {
		server.Stop()
		serving.Wait()
	}
}

func (m *deviceManager) Register(ctx context.Context, request *api.RegisterRequest) (*api.Empty, error) {
	conn, err := dial(filepath.Join(m.dir, request.Endpoint))
	if err != nil {
		return nil, err
	}
	plugin := &registered{client: api.NewDevicePluginClient(conn)}
	if plugin.options, err = plugin.client.GetDevicePluginOptions(ctx, &api.Empty{}); err != nil {
		conn.Close()
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.plugins[request.ResourceName] = plugin
	go func() {
		defer conn.Close()
		stream, err := plugin.client.ListAndWatch(context.Background(), &api.Empty{}, grpc.WaitForReady(false))
		for err == nil {
			var list *api.ListAndWatchResponse
			list, err = stream.Recv()
			for _, device := range list.GetDevices() {
				if device.Health == api.Healthy {
					m.everHealthy.Store(device.ID, true)
				}
			}
			m.mu.Lock()
			plugin.devices, plugin.gone = list.GetDevices(), err != nil
			m.mu.Unlock()
		}
	}()
	return &api.Empty{}, nil
}

func (m *deviceManager) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	if meanwhile := m.duringEmptyList.Swap(nil); meanwhile != nil {
		(*meanwhile)()
		return &podresources.ListPodResourcesResponse{}, nil
	}
	m.listing.RLock()
	defer m.listing.RUnlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lists++
	return &podresources.ListPodResourcesResponse{PodResources: slices.Collect(maps.Values(m.pods))}, nil
}

func (m *deviceManager) plugin(resource string) registered {
	m.mu.Lock()
	defer m.mu.Unlock()
	if plugin := m.plugins[resource]; plugin != nil {
		return *plugin
	}
	return registered{gone: true}
}

// list shows a pod's chips in PodResources, or with none takes the pod out.
func (r *rig) list(pod string, chips ...int) { r.listAs(resourceName, pod, chips...) }

func (r *rig) listAs(resource, pod string, chips ...int) {
	r.listResource(resource, pod, r.deviceNames(chips...))
}

func (r *rig) listResource(resource, pod string, ids []string) {
	r.manager.mu.Lock()
	defer r.manager.mu.Unlock()
	delete(r.manager.pods, pod)
	if len(ids) > 0 {
		container := &podresources.ContainerResources{Name: "c0"}
		for _, name := range ids {
			container.Devices = append(container.Devices, &podresources.ContainerDevices{ResourceName: resource, DeviceIds: []string{name}})
		}
		r.manager.pods[pod] = &podresources.PodResources{Namespace: r.name, Name: pod, Containers: []*podresources.ContainerResources{container}}
	}
}

// awaitAudits waits until the agent has had a whole audit in which to release something.
func (r *rig) awaitAudits() {
	r.t.Helper()
	count := func() int {
		r.manager.mu.Lock()
		defer r.manager.mu.Unlock()
		return r.manager.lists
	}
	before := count()
	eventually(r.t, func() error {
		if count() < before+3 {
			return fmt.Errorf("the agent has stopped asking for PodResources: it has no record left")
		}
		return nil
	})
}

// awaitHealthy waits until exactly these chips can be allocated under the name.
func (r *rig) awaitHealthy(resource string, chips ...int) (all []*api.Device) {
	r.t.Helper()
	eventually(r.t, func() error {
		var healthy []string
		all = r.manager.plugin(resource).devices
		for _, device := range all {
			if device.Health == api.Healthy {
				healthy = append(healthy, device.ID)
			}
		}
		if len(all) == 0 || !slices.Equal(healthy, r.deviceNames(chips...)) {
			return fmt.Errorf("of %d %s, %v are healthy, want %v", len(all), resource, healthy, r.deviceNames(chips...))
		}
		return nil
	})
	return all
}

func (r *rig) setAPI(wanted v1alpha1.API) {
	r.t.Helper()
	must(r.t, r.Patch(r.t.Context(), r.object(), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"api":%q}}`, wanted))))
}

// allocation is an Allocate answer, which the kubelet keeps for the life of the pod.
type allocation struct {
	*api.ContainerAllocateResponse
	chips []int
}

func (r *rig) allocate(chips ...int) allocation {
	r.t.Helper()
	response, err := r.manager.plugin(resourceName).client.Allocate(r.t.Context(), &api.AllocateRequest{
		ContainerRequests: []*api.ContainerAllocateRequest{{DevicesIds: r.deviceNames(chips...)}},
	})
	must(r.t, err)
	return allocation{response.ContainerResponses[0], chips}
}

func (r *rig) preStart(chips ...int) error {
	plugin := r.manager.plugin(resourceName)
	if plugin.client == nil || !plugin.options.PreStartRequired {
		return fmt.Errorf("no plugin has asked for PreStartContainer")
	}
	_, err := plugin.client.PreStartContainer(r.t.Context(), &api.PreStartContainerRequest{DevicesIds: r.deviceNames(chips...)}, grpc.WaitForReady(false))
	return err
}

// follow resolves an answer's paths on the host, as the container runtime does.
func (r *rig) follow(a allocation) (sight, error) {
	resolve := func(path string) (stat unix.Stat_t, err error) {
		if target, err := os.Readlink(path); err == nil {
			path = filepath.Join(r.host.Root(), target)
		}
		err = unix.Stat(path, &stat)
		return stat, err
	}
	var nodes []npu.DeviceNode
	for _, device := range a.Devices {
		stat, err := resolve(device.HostPath)
		if err != nil {
			return sight{}, err
		}
		// The container's node gets the same mode.
		if stat.Mode&0o006 != 0o006 {
			return sight{}, fmt.Errorf("%s has the mode %o, so only some users can open it", device.ContainerPath, stat.Mode)
		}
		nodes = append(nodes, npu.DeviceNode{Path: device.ContainerPath, Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev)})
	}
	spec := runtimetest.NewSpec("", "", nodes...)
	for _, mount := range a.Mounts {
		if _, err := resolve(mount.HostPath); err != nil || !mount.ReadOnly {
			return sight{}, fmt.Errorf("mount %v: %w", mount, err)
		}
		spec.Mounts = append(spec.Mounts, oci.Mount{Destination: mount.ContainerPath})
	}
	return r.identify(spec)
}

func (r *rig) checkAllocation(a allocation) error {
	s, err := r.follow(a)
	if err != nil {
		return err
	}
	return r.compare(s, a.chips, a.chips)
}

// startContainer pre-starts an allocation, and checks that it gives exactly its chips and their group.
func (r *rig) startContainer(a allocation) sight {
	r.t.Helper()
	must(r.t, r.preStart(a.chips...))
	s, err := r.follow(a)
	must(r.t, err)
	must(r.t, r.compare(s, a.chips, a.chips))
	return s
}

// runLimitsPod starts a container with these chips in a new pod that the kubelet lists.
func (r *rig) runLimitsPod(chips ...int) (a allocation, end func()) {
	r.t.Helper()
	pod := r.pod(container{limit: int64(len(chips))})
	a = r.allocate(chips...)
	r.list(pod.Name, chips...)
	r.startContainer(a)
	return a, func() {
		r.list(pod.Name)
		must(r.t, r.Delete(r.t.Context(), pod))
	}
}
