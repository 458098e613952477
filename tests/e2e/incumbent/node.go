package incumbent

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"slices"

	"google.golang.org/grpc"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/sim"
)

type node struct {
	*lab.Node
	cluster *harness.Cluster
}

// libraries stands for the vendor's mounts and hooks, whose program the lab does not have.
const libraries = "cdiVersion: 0.5.0\nkind: %s\ndevices:\n  - name: %s\n    containerEdits: {env: [RBLN_STAND_IN=1]}\n"

func (n node) write(file, text string) error {
	return errors.Join(os.MkdirAll(n.Root()+path.Dir(file), 0o755), os.WriteFile(n.Root()+file, []byte(text), 0o644))
}

func (n node) runToolkit() (stop func(), err error) {
	const spec = "/run/cdi/rbln.yaml"
	return func() { _ = os.Remove(n.Root() + spec) }, n.write(spec, fmt.Sprintf(libraries, "rebellions.ai/npu", "runtime"))
}

func (n node) devices() ([]sim.Device, error) {
	host, err := n.Hardware()
	if err != nil {
		return nil, err
	}
	if len(host.Devices()) == 0 {
		return nil, errors.New("waiting for the driver")
	}
	return host.Devices(), nil
}

// group makes a group of the named devices, after destroying those that hold any, and returns its node.
func (n node) group(names []string) (string, error) {
	host, err := n.Hardware()
	if err != nil {
		return "", err
	}
	var members []string
	for _, name := range names {
		for _, device := range host.Devices() {
			if device.Name != name {
				continue
			}
			if members = append(members, device.Address); device.Group != 0 {
				err = errors.Join(err, host.DestroyGroup(device.Group))
			}
		}
	}
	slices.Sort(members)
	id := 1
	for host.Groups()[id] != nil {
		id++
	}
	return fmt.Sprint("/dev/rsd", id), errors.Join(err, host.CreateGroup(id, members...))
}

// short gives a path of the node that fits a socket's address. It lasts until the file is closed.
func (n node) short(file string) (string, *os.File, error) {
	if err := os.MkdirAll(n.Root()+path.Dir(file), 0o755); err != nil {
		return "", nil, err
	}
	dir, err := os.Open(n.Root() + path.Dir(file))
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), path.Base(file)), dir, err
}

func (n node) serve(socket string, register func(*grpc.Server)) (stop func(), err error) {
	address, dir, err := n.short(socket)
	if err != nil {
		return nil, err
	}
	_ = os.Remove(address) // there may be none
	listener, err := net.Listen("unix", address)
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	server := grpc.NewServer()
	register(server)
	go func() { _ = server.Serve(listener) }()
	return func() { server.Stop(); dir.Close() }, nil
}
