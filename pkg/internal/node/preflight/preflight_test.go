package preflight

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/tests/sim"
)

// The devices of sim.Cards("1220", 4).
const first, second, third, fourth = "0000:03:00.0", "0000:04:00.0", "0000:05:00.0", "0000:06:00.0"

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func write(h *sim.Host, name, text string) error {
	if err := os.MkdirAll(filepath.Dir(h.Root()+name), 0o755); err != nil {
		return err
	}
	return os.WriteFile(h.Root()+name, []byte(text), 0o644)
}

func newHost(t *testing.T, spec sim.Spec) *sim.Host {
	h := sim.NewHost(t, spec)
	must(t, os.MkdirAll(h.Root()+"/var/run", 0o755))
	return h
}

func take(t *testing.T, h *sim.Host) *NodeInfo {
	t.Helper()
	s, err := Inspect(t.Context(), Config{
		Root: host.Root(h.Root()), DriverName: "npu.rebellions.ai", PodResourcesDir: "/k", RuntimeSocket: "/c.sock",
		StateDir: "/var/lib/rbln-npu", RunDir: "/run/rbln-npu", CDIDir: "/var/run/cdi", ValidationsDir: "/run/rbln/validations",
	})
	must(t, err)
	return s
}

// files describes every file of the host but the simulator's own state.
func files(t *testing.T, h *sim.Host) map[string]string {
	found := map[string]string{}
	must(t, filepath.WalkDir(h.Root(), func(name string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		} else if d.Name() == ".npu-sim" {
			return fs.SkipDir
		}
		var data []byte
		if d.Type().IsRegular() {
			data, err = os.ReadFile(name)
		}
		found[name] = fmt.Sprintf("%v %x", d.Type(), sha256.Sum256(data))
		return err
	}))
	return found
}

// daemons is a kubelet, and a containerd 1.7 with CDI off.
type daemons struct {
	api.UnimplementedPodResourcesListerServer
	cri.UnimplementedRuntimeServiceServer
	pods atomic.Pointer[[]*api.PodResources]
}

func serve(t *testing.T, h *sim.Host, pods ...*api.PodResources) *daemons {
	d, server := &daemons{}, grpc.NewServer()
	d.give(pods...)
	api.RegisterPodResourcesListerServer(server, d)
	cri.RegisterRuntimeServiceServer(server, d)
	must(t, os.Mkdir(h.Root()+"/k", 0o755))
	for _, socket := range []string{"/k/kubelet.sock", "/c.sock"} {
		listener, err := net.Listen("unix", h.Root()+socket)
		must(t, err)
		go func() { _ = server.Serve(listener) }()
	}
	t.Cleanup(server.Stop)
	return d
}

func (d *daemons) give(pods ...*api.PodResources) { d.pods.Store(&pods) }

func (d *daemons) List(context.Context, *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error) {
	return &api.ListPodResourcesResponse{PodResources: *d.pods.Load()}, nil
}

func (d *daemons) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{RuntimeName: "containerd", RuntimeVersion: "v1.7.28"}, nil
}

func (d *daemons) Status(context.Context, *cri.StatusRequest) (*cri.StatusResponse, error) {
	return &cri.StatusResponse{Info: map[string]string{"config": `{"enableCDI": false}`}}, nil
}

func limitsPod(name, device string) *api.PodResources {
	return &api.PodResources{Namespace: "team", Name: name, Containers: []*api.ContainerResources{{
		Devices: []*api.ContainerDevices{{ResourceName: "rebellions.ai/npu", DeviceIds: []string{device}}},
	}}}
}

func claimPod(name, device string) *api.PodResources {
	return &api.PodResources{Namespace: "team", Name: name, Containers: []*api.ContainerResources{{
		DynamicResources: []*api.DynamicResource{{ClaimResources: []*api.ClaimResource{{DriverName: "npu.rebellions.ai", DeviceName: device}}}},
	}}}
}

// openNode shows a process in the host's /proc with a device node open.
func openNode(h *sim.Host, pid, node string) error {
	if err := write(h, "/proc/"+pid+"/fd/0", ""); err != nil {
		return err
	}
	if err := write(h, "/proc/"+pid+"/comm", "vllm"); err != nil {
		return err
	}
	return os.Symlink(h.Root()+node, h.Root()+"/proc/"+pid+"/fd/3")
}

func expectVerdicts(t *testing.T, r Report, want map[string]Verdict) {
	t.Helper()
	for id, verdict := range want {
		if i := slices.IndexFunc(r.Facts, func(f Fact) bool { return f.ID == id }); i < 0 || r.Facts[i].Verdict != verdict {
			t.Errorf("fact %s is not %s: %+v", id, verdict, r.Facts[max(i, 0)])
		}
	}
}

func expectText(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

func TestBesideTheVendor(t *testing.T) {
	h := newHost(t, sim.Cards("1250", 2))
	d := h.Devices()
	serve(t, h, limitsPod("serve", "rbln0"), claimPod("train", "rbln4"))
	must(t, h.CreateGroup(1, d[0].Address), h.CreateGroup(2, d[1].Address, d[2].Address), h.CreateGroup(3, d[3].Address),
		h.StartProcess(d[3].Address, 77), openNode(h, "77", "/dev/rsd3"), write(h, "/etc/containerd/config.toml", "version = 2\n"))
	before, groups := files(t, h), h.Groups()

	s := take(t, h)
	r := s.Report()
	var text, capture strings.Builder
	must(t, r.Print(&text), s.WriteCapture(&capture))

	if diff := cmp.Diff(before, files(t, h)) + cmp.Diff(groups, h.Groups()); diff != "" {
		t.Errorf("the host has changed:\n%s", diff)
	}
	if diff := cmp.Diff([]string{"-j", "-g -j", "group --help", "--version"}, h.Calls()); diff != "" {
		t.Errorf("calls of rbln-smi:\n%s", diff)
	}
	var holders []string
	for _, device := range r.Devices {
		holders = append(holders, strings.Join(device.Holders, ","))
	}
	if diff := cmp.Diff([]string{"pod team/serve", "", "", `process 77 ("vllm")`, "pod team/train", "", "", ""}, holders); diff != "" {
		t.Errorf("holders:\n%s", diff)
	}
	if got := r.Devices[5]; !r.Servable || len(r.Warnings) > 0 || got.Name != "npu-0000-0d-00-0" || got.Attributes["block4"] != "1" || got.Resource != "rebellions.ai/npu" {
		t.Errorf("blockers %q, warnings %q, sixth device %+v", r.Blockers, r.Warnings, got)
	}
	expectText(t, text.String(), "librbln-ml.so", "create /var/lib/rbln-npu", "leave RSD group 1 alone while it is used by pod team/serve",
		"reuse or destroy RSD group 2", "within each in -j, within each in -g -j", "switch CDI on in /etc/containerd/config.toml", "This node can be served.")
	expectVerdicts(t, r, map[string]Verdict{
		"ca25-path": Confirmed, "ca25-location": Confirmed, "rsd-group-file": Confirmed, "identifiers": Confirmed,
		"ctx-info": Refuted, "group-members": Observed, "group-id-limit": Unknown, "smi-stderr": Unknown,
	})
	if strings.Contains(capture.String(), "team/") {
		t.Error("the capture names a pod")
	}
}

func TestFactsFollowTheMachine(t *testing.T) {
	spec := sim.Cards("1250", 1)
	spec.SMI, spec.FiveStates = sim.Dialect{GlobalIndex: true, StderrNoise: true}, true
	spec.Chips[0].Bridges, spec.Chips[1].Location = spec.Chips[0].Bridges[:4], 1
	h := newHost(t, spec)
	d := h.Devices()
	must(t, h.SetStatus(d[3].Address, sim.Fault), h.SetFaults(sim.Faults{HideEmptyGroupZero: true}),
		h.CreateGroup(1, d[0].Address), h.CreateGroup(2, d[1].Address, d[2].Address, d[3].Address),
		write(h, "/sys/class/rebellions/rsd/rsd_group", "other"), write(h, "/sys/class/rebellions/rbln0/serial_id", "0xff"),
		write(h, "/sys/class/rebellions/rbln0/ctx_info", "1,2,3,4,5,6,7"))
	r := take(t, h).Report()
	expectText(t, fmt.Sprint(r.Facts), "across in -j, within each in -g -j")
	expectVerdicts(t, r, map[string]Verdict{
		"ca25-path": Refuted, "rsd-group-file": Refuted, "identifiers": Refuted, "empty-default-group": Refuted,
		"ctx-info": Confirmed, "smi-stderr": Confirmed, "status-states": Observed,
	})
}

func TestBrokenNodes(t *testing.T) {
	query := func(mode sim.Mode) func(*sim.Host) error {
		return func(h *sim.Host) error { return h.SetFaults(sim.Faults{Query: sim.CommandFault{Mode: mode}}) }
	}
	for name, test := range map[string]struct {
		spec     func(*sim.Spec)
		harm     func(*sim.Host) error
		servable bool
		want     string
	}{
		"no NPU":       {spec: func(s *sim.Spec) { s.Chips = nil }, want: "no NPU is on the PCI bus"},
		"no driver":    {spec: func(s *sim.Spec) { s.Driver = sim.DriverNone }, want: "install the Rebellions driver"},
		"no module":    {spec: func(s *sim.Spec) { s.Unloaded = true }, want: "load the kernel module"},
		"smi garbage":  {harm: query(sim.Garbage), want: "no RSD group can be made: cannot parse"},
		"smi hangs":    {harm: query(sim.Hang), want: "no RSD group can be made: rbln-smi -j: no answer in time"},
		"device hangs": {harm: func(h *sim.Host) error { return h.HangReads(second) }, servable: true, want: "npu-0000-04-00-0 would not be offered: it does not answer"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := sim.Cards("1220", 4)
			if test.spec != nil {
				test.spec(&spec)
			}
			h := newHost(t, spec)
			if test.harm != nil {
				must(t, test.harm(h))
			}
			s := take(t, h)
			var text, capture strings.Builder
			must(t, s.Report().Print(&text), s.WriteCapture(&capture))
			if expectText(t, text.String(), test.want); s.Report().Servable != test.servable {
				t.Errorf("servable = %t, with blockers %q", !test.servable, s.Report().Blockers)
			}
			if calls := h.Calls(); name == "smi hangs" && len(calls) > 1 {
				t.Errorf("rbln-smi was run again after it hung: %q", calls)
			}
			if _, err := sim.FromCapture([]byte(capture.String())); err != nil {
				t.Errorf("the capture cannot be replayed: %v", err)
			}
		})
	}
}
