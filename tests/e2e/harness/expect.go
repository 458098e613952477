package harness

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"rbln-npu-operator/tests/lab/probe"
)

// NPUs are some of a node's NPUs.
type NPUs struct {
	Node string
	// Addresses are PCI addresses, in ascending order.
	Addresses []string
	// Paths are the container's device paths by address, where they are not the host's.
	Paths map[string]string
}

// None is no NPUs of a node.
func None(node string) NPUs { return NPUs{Node: node} }

// DeviceName returns the name in slices and claims of the NPU at a PCI address.
func DeviceName(address string) string {
	return "npu-" + strings.NewReplacer(":", "-", ".", "-").Replace(address)
}

func addressOf(t testing.TB, name string) string {
	t.Helper()
	parts := strings.Split(name, "-")
	if len(parts) != 5 || parts[0] != "npu" {
		t.Fatalf("device name %q is not like npu-0000-05-00-0", name)
	}
	return fmt.Sprintf("%s:%s:%s.%s", parts[1], parts[2], parts[3], parts[4])
}

// ExpectNPUs checks that a running container sees and can open exactly these NPUs, and that its
// /dev/rsd0 is a group with exactly these members.
func (n *Namespace) ExpectNPUs(pod, container string, npus NPUs) {
	n.t.Helper()
	n.ExpectNPUsInGroup(pod, container, npus, npus)
}

// ExpectNPUsInGroup is ExpectNPUs where the group's members are not the container's NPUs. With no
// members there must be no /dev/rsd0. The container must run as root, to make nodes for the
// devices that it should be denied.
func (n *Namespace) ExpectNPUsInGroup(pod, container string, npus, members NPUs) {
	n.t.Helper()
	report := n.Probe(pod, container)
	n.ExpectReport(pod+"/"+container, report, npus, members)

	host := n.cluster.Hardware(n.t, npus.Node)
	var numbers []string
	want := map[string]probe.Access{}
	add := func(number string, own bool) {
		numbers, want[number] = append(numbers, number), probe.Denied
		if own {
			want[number] = probe.Allowed
		}
	}
	for _, device := range host.Devices() {
		add(device.Number.String(), slices.Contains(npus.Addresses, device.Address))
	}
	groups := host.Groups()
	groups[0] = nil
	for id := range groups {
		if number, exists := host.GroupNumber(id); exists {
			add(number.String(), report.Group != nil && report.Group.Number() == number.String())
		}
	}
	answers := strings.Fields(n.Exec(pod, container, append([]string{"npu-probe", "open"}, numbers...)...))
	if len(answers) != len(numbers) {
		n.t.Fatalf("%s/%s: opening %v gave %v", pod, container, numbers, answers)
	}
	for i, number := range numbers {
		if probe.Access(answers[i]) != want[number] {
			n.t.Errorf("%s/%s: opening device %s is %s, want %s", pod, container, number, answers[i], want[number])
		}
	}
}

// ExpectReport checks the NPUs and the group in a report. Unlike ExpectNPUsInGroup it needs
// neither root nor a running container, and so it does not try the other devices.
func (n *Namespace) ExpectReport(who string, report probe.Report, npus, members NPUs) {
	n.t.Helper()
	host := n.cluster.Hardware(n.t, npus.Node)
	var got, want []string
	for _, device := range report.NPUs {
		got = append(got, fmt.Sprint(device.Path, " ", device.Number(), " ", device.Open))
	}
	for _, device := range host.Devices() {
		if slices.Contains(npus.Addresses, device.Address) {
			if path, kept := npus.Paths[device.Address]; kept {
				device.Node = path
			}
			want = append(want, fmt.Sprint(device.Node, " ", device.Number, " ", probe.Allowed))
		}
	}
	if len(want) != len(npus.Addresses) {
		n.t.Errorf("%s: node %s has only %v of %v", who, npus.Node, want, npus.Addresses)
	}
	if diff := cmp.Diff(want, got, cmpopts.SortSlices(strings.Compare)); diff != "" {
		n.t.Errorf("%s: NPUs (-want +got):\n%s", who, diff)
	}

	if report.Group == nil || len(members.Addresses) == 0 {
		if report.Group != nil || len(members.Addresses) > 0 {
			n.t.Errorf("%s: /dev/rsd0 is %+v, want a group of %v", who, report.Group, members.Addresses)
		}
		return
	}
	if report.Group.Open != probe.Allowed {
		n.t.Errorf("%s: opening /dev/rsd0: %s", who, report.Group.Open)
	}
	groups := host.Groups()
	for id, addresses := range groups {
		if number, _ := host.GroupNumber(id); number.String() == report.Group.Number() && slices.Equal(addresses, members.Addresses) {
			return
		}
	}
	n.t.Errorf("%s: /dev/rsd0 is device %s, which is not a group of %v; the groups are %v", who, report.Group.Number(), members.Addresses, groups)
}

// Traces is what holders leave on a node.
type Traces struct {
	Groups map[int][]string
	// CDIFiles, Records and SpareRecords are file names. The ledger keeps each record twice.
	CDIFiles, Records, SpareRecords []string
	// HookFiles describe claims to the hook.
	HookFiles []string
	// Links are the directories of the paths that the device plugin gave the kubelet.
	Links []string
	// Holders are those in the RBLNNode, as "Kind namespace/name".
	Holders []string
	// Taken counts the healthy NPUs that the RBLNNode does not call free.
	Taken int
}

// Traces returns what is on a node with NPUs now.
func (c *Cluster) Traces(ctx context.Context, node string) (Traces, error) {
	host, err := c.Node(node).Hardware()
	if err != nil {
		return Traces{}, err
	}
	status, err := c.Status(ctx, node)
	files := func(dir string) (names []string) {
		entries, readErr := os.ReadDir(c.Node(node).Root() + dir)
		if !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		return names
	}
	traces := Traces{
		Groups: host.Groups(), CDIFiles: files("/run/cdi"), Links: files("/run/rbln-npu/devices"),
		Records: files("/var/lib/rbln-npu/ledger"), SpareRecords: files("/run/rbln-npu/ledger"),
		HookFiles: files("/run/rbln-npu/claims"), Taken: int(status.Healthy - status.Free),
	}
	for _, device := range status.Devices {
		if device.Healthy && device.BookedFor != "" {
			traces.Taken-- // A booking is the kubelet's, and the agent has left nothing for it.
		}
	}
	for _, holder := range status.Holders {
		traces.Holders = append(traces.Holders, fmt.Sprintf("%s %s/%s", holder.Kind, holder.Namespace, holder.Name))
	}
	return traces, err
}

// ExpectNothingLeft waits until the nodes have no Traces.
func (c *Cluster) ExpectNothingLeft(t testing.TB, nodes ...string) {
	t.Helper()
	for _, node := range nodes {
		Eventually(t, "nothing to be left on "+node, func(ctx context.Context) error {
			traces, err := c.Traces(ctx, node)
			if err == nil && !cmp.Equal(traces, Traces{}, cmpopts.EquateEmpty()) {
				err = fmt.Errorf("there is %+v", traces)
			}
			return err
		})
	}
}
