package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/types"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"rbln-npu-operator/pkg/internal/node/runtimetest"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/sim"
)

func dial(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("unix://"+socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1, MaxDelay: 10 * time.Millisecond}, MinConnectTimeout: 10 * time.Second,
		}))
}

// registerPlugins greets each new socket in dir, as the kubelet's plugin watcher does.
func registerPlugins(ctx context.Context, dir string) {
	greeted := map[string]time.Time{}
	for ctx.Err() == nil {
		sockets, _ := filepath.Glob(dir + "/*.sock")
		for _, socket := range sockets {
			if info, err := os.Stat(socket); err == nil && !greeted[socket].Equal(info.ModTime()) && greet(ctx, socket) == nil {
				greeted[socket] = info.ModTime()
			}
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func greet(ctx context.Context, socket string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := dial(socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = registration.NewRegistrationClient(conn).NotifyRegistrationStatus(ctx, &registration.RegistrationStatus{PluginRegistered: true})
	return err
}

func (r *rig) callDRA(call func(context.Context, *grpc.ClientConn) error) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), 45*time.Second)
	defer cancel()
	conn, err := dial(filepath.Join(r.config.PluginsDir, driverName, "dra.sock"))
	if err != nil {
		return err
	}
	defer conn.Close()
	return call(ctx, conn)
}

func references(claims []*claim) (references []*drapb.Claim) {
	for _, c := range claims {
		references = append(references, &drapb.Claim{Namespace: c.Namespace, Name: c.Name, Uid: string(c.UID)})
	}
	return references
}

// prepared is the answer to a prepare.
type prepared []*drapb.Device

// request keeps the devices that a container gets if it names that request.
func (p prepared) request(name string) prepared {
	return slices.DeleteFunc(slices.Clone(p), func(d *drapb.Device) bool { return !slices.Contains(d.RequestNames, name) })
}

func (r *rig) tryPrepare(claims ...*claim) (devices prepared, err error) {
	err = r.callDRA(func(ctx context.Context, conn *grpc.ClientConn) error {
		response, err := drapb.NewDRAPluginClient(conn).NodePrepareResources(ctx, &drapb.NodePrepareResourcesRequest{Claims: references(claims)})
		for _, c := range claims {
			if result := response.GetClaims()[string(c.UID)]; result == nil || result.Error != "" {
				err = errors.Join(err, fmt.Errorf("prepare %s: %s", c.Name, result.GetError()))
			} else {
				devices = append(devices, result.Devices...)
			}
		}
		return err
	})
	return devices, err
}

func (r *rig) prepare(claims ...*claim) prepared {
	r.t.Helper()
	devices, err := r.tryPrepare(claims...)
	must(r.t, err)
	return devices
}

func (r *rig) tryUnprepare(claims ...*claim) error {
	return r.callDRA(func(ctx context.Context, conn *grpc.ClientConn) error {
		response, err := drapb.NewDRAPluginClient(conn).NodeUnprepareResources(ctx, &drapb.NodeUnprepareResourcesRequest{Claims: references(claims)})
		for _, c := range claims {
			if result := response.GetClaims()[string(c.UID)]; result == nil || result.Error != "" {
				err = errors.Join(err, fmt.Errorf("unprepare %s: %s", c.Name, result.GetError()))
			}
		}
		return err
	})
}

func (r *rig) unprepare(claims ...*claim) {
	r.t.Helper()
	must(r.t, r.tryUnprepare(claims...))
}

// sight is what a container that started now would get.
type sight struct {
	// npus and group are PCI addresses, found by the nodes' numbers as the kernel would.
	npus, group []string
	groupNumber sim.Number
	mounts      []string
	spec        *oci.Spec
}

// create resolves the devices with the real CDI library, as the container runtime does for a container of a pod.
func (r *rig) create(podUID types.UID, name string, devices prepared) (runtimetest.Container, error) {
	created := r.newContainer(runtimetest.NewSpec(string(podUID), name))
	cache, err := cdi.NewCache(cdi.WithSpecDirs(r.config.CDIDir), cdi.WithAutoRefresh(false))
	if err != nil {
		return created, err
	}
	var ids []string
	for _, device := range devices {
		ids = append(ids, device.CdiDeviceIds...)
	}
	_, err = cache.InjectDevices(created.Spec, ids...)
	return created, err
}

func (r *rig) newContainer(spec *oci.Spec) runtimetest.Container {
	return runtimetest.Container{Root: r.host.Root(), PID: 1000 + int(r.serial.Add(1)), Spec: spec}
}

// inject starts a container that ends at once, and returns what it had.
func (r *rig) inject(devices prepared) (sight, error) {
	created, err := r.create("", "", devices)
	if err != nil {
		return sight{}, err
	}
	if hooks := created.Spec.Hooks; hooks == nil && len(created.Spec.Linux.Devices) > 0 {
		return sight{}, errors.New("nothing checks the container")
	} else if hooks != nil && len(hooks.CreateContainer)+len(hooks.StartContainer) > 0 {
		return sight{}, fmt.Errorf("hooks run in the container's namespaces: %+v", hooks)
	}
	if err := created.Start(); err != nil {
		return sight{}, err
	}
	if err := created.Stop(); err != nil {
		return sight{}, err
	}
	return r.identify(created.Spec)
}

func (r *rig) identify(spec *oci.Spec) (sight, error) {
	s := sight{spec: spec}
	for _, mount := range spec.Mounts {
		s.mounts = append(s.mounts, mount.Destination)
	}
	chips := r.host.Devices()
	for _, node := range spec.Linux.Devices {
		number := sim.Number{Major: uint32(node.Major), Minor: uint32(node.Minor)}
		if node.Path == drivePath {
			continue
		}
		if node.Path == "/dev/rsd0" {
			id, found := r.host.GroupOf(number)
			if !found || id == 0 {
				return s, fmt.Errorf("/dev/rsd0 is %s, which is the default group or none", number)
			}
			s.group, s.groupNumber = r.host.Groups()[id], number
			continue
		}
		i := slices.IndexFunc(chips, func(chip sim.Device) bool { return chip.Number == number })
		if i < 0 {
			return s, fmt.Errorf("%s is %s, which is no NPU", node.Path, number)
		}
		s.npus = append(s.npus, chips[i].Address)
	}
	slices.Sort(s.npus)
	return s, nil
}

func (r *rig) compare(s sight, npus, group []int) error {
	if !slices.Equal(s.npus, r.addresses(npus...)) || !slices.Equal(s.group, r.addresses(group...)) {
		return fmt.Errorf("the container gets the NPUs %v and the group %v, want %v and %v", s.npus, s.group, r.addresses(npus...), r.addresses(group...))
	}
	return nil
}

func (r *rig) check(devices prepared, npus, group []int) error {
	s, err := r.inject(devices)
	if err != nil {
		return err
	}
	return r.compare(s, npus, group)
}

// wantExactly checks that a container gets these chips, in a group with no other member.
func (r *rig) wantExactly(devices prepared, chips ...int) {
	r.t.Helper()
	must(r.t, r.check(devices, chips, chips))
}

// runContainer shows in the host's /proc a process whose container has that group at /dev/rsd0.
func (r *rig) runContainer(group sim.Number) (exit func()) {
	r.t.Helper()
	return r.runSpec(runtimetest.NewSpec("", "", npu.DeviceNode{Path: npu.GroupPath, Major: group.Major, Minor: group.Minor}))
}

func (r *rig) runSpec(spec *oci.Spec) (exit func()) {
	r.t.Helper()
	running := r.newContainer(spec)
	must(r.t, running.Create())
	return func() { must(r.t, running.Stop()) }
}
