// Package preflight looks at a server as the agent would, and says what it finds. Only Exercise changes anything.
package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"rbln-npu-operator/pkg/internal/node/dra"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/libs"
	"rbln-npu-operator/pkg/internal/node/podresources"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// Survey is a server at one moment.
type Survey struct {
	root     host.Root
	client   smi.Client
	snapshot inventory.Snapshot
	report   smi.Report
	// output has what rbln-smi printed, by its arguments.
	output  map[string]string
	mounts  []libs.Mount
	holders map[npu.Address][]string
	// kubeletErr says why pods are unknown, and obstacles why the agent could not serve the node.
	kubeletErr error
	obstacles  []error
}

// recorder keeps what rbln-smi prints.
type recorder struct {
	smi.Runner
	output map[string]string
}

func (r recorder) Run(ctx context.Context, args ...string) ([]byte, error) {
	out, err := r.Runner.Run(ctx, args...)
	if len(out) > 0 {
		r.output[strings.Join(args, " ")] = string(out)
	}
	return out, err
}

// Look surveys the host at root. podResources is the host path of the kubelet's directory for that socket.
func Look(ctx context.Context, root host.Root, podResources string) (*Survey, error) {
	s := &Survey{root: root, client: smi.Client{Runner: &host.SMI{Root: root}}, output: map[string]string{}, holders: map[npu.Address][]string{}}
	inv := inventory.New(root, s.client, func() {})
	if err := inv.Scan(ctx); err != nil {
		return nil, err
	}
	switch s.snapshot = inv.Snapshot(); {
	case len(s.snapshot.Devices) == 0:
		s.obstacles = append(s.obstacles, errors.New("no Rebellions NPU is on the PCI bus"))
	case s.snapshot.DriverError != nil:
		s.obstacles = append(s.obstacles, s.snapshot.DriverError)
	default:
		recording := smi.Client{Runner: recorder{s.client.Runner, s.output}}
		var groupsErr, dialectErr, filesErr error
		_, _ = recording.Inventory(ctx) // only for the capture; the next read fails alike
		s.report, groupsErr = recording.Groups(ctx)
		if slices.ContainsFunc(s.snapshot.Devices, npu.Device.NeedsGroup) {
			_, dialectErr = recording.Dialect(ctx)
		}
		s.mounts, filesErr = libs.NewFinder(string(root)).Find(s.snapshot.Driver.Root)
		s.obstacles = append(s.obstacles, groupsErr, dialectErr, filesErr)
		if !slices.ContainsFunc(s.snapshot.Devices, func(d npu.Device) bool { return d.Problem == "" }) {
			s.obstacles = append(s.obstacles, errors.New("no NPU is healthy"))
		}
	}
	s.obstacles = append(s.obstacles, s.findHolders(ctx, podResources))
	return s, nil
}

func (s *Survey) findHolders(ctx context.Context, podResources string) error {
	dir, err := s.root.Path(podResources)
	if err != nil {
		return err
	}
	var containers []podresources.Container
	containers, s.kubeletErr = podresources.Kubelet(dir).List(ctx)
	users, err := s.root.Users()
	for _, device := range s.snapshot.Devices {
		add := func(holder string) { s.holders[device.Address] = append(s.holders[device.Address], holder) }
		for _, c := range containers {
			ids := slices.Concat(slices.Concat(slices.Collect(maps.Values(c.Resources))...), slices.Concat(slices.Collect(maps.Values(c.Claimed))...))
			if slices.Contains(ids, device.Name) || slices.Contains(ids, device.Address.Name()) {
				add("pod " + c.Namespace + "/" + c.Pod)
			}
		}
		told, listed := s.report.Device(device.Address)
		group, noGroup := s.root.Node(fmt.Sprint("/dev/rsd", told.Group))
		for _, user := range users {
			if device.Node.Path != "" && user.Uses(device.Node) || told.Group > 0 && noGroup == nil && user.Uses(group) {
				add(user.String())
			}
		}
		// An index may repeat in each group, so this can name a process too many.
		for _, context := range s.report.Contexts {
			if listed && context.Index == told.Index {
				add(context.String() + ", by its index")
			}
		}
	}
	return err
}

// Err says why the agent could not serve the node, or is nil.
func (s *Survey) Err() error { return errors.Join(s.obstacles...) }

// Print writes the report.
func (s *Survey) Print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "Driver %s, with its files below %s\n\n", cmp.Or(s.snapshot.DriverVersion, "not loaded"), cmp.Or(s.snapshot.Driver.Root, "nowhere"))
	fmt.Fprintln(w, "WOULD PUBLISH\tNOW\tPRODUCT\tCARD\tNUMA\tPOSITION\tGROUP\tHEALTH\tHELD BY")
	for _, d := range s.snapshot.Devices {
		group := "?"
		if told, listed := s.report.Device(d.Address); listed && told.Group != smi.Unknown {
			group = fmt.Sprint(told.Group)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%d\t%d\t%s\t%s\t%s\n", d.Address.Name(), cmp.Or(d.Name, "-"), d.Product(), d.Card(), d.NUMA, d.Position,
			group, cmp.Or(d.Problem, "ok"), cmp.Or(strings.Join(slices.Compact(s.holders[d.Address]), ", "), "-"))
	}
	if s.kubeletErr != nil {
		fmt.Fprintln(w, "The kubelet does not answer, so holders are processes only, and no pods.")
	}
	if len(s.snapshot.Devices) > 0 {
		fmt.Fprintf(w, "\nAttributes of %s:\n", s.snapshot.Devices[0].Address.Name())
		attributes := dra.Attributes(s.snapshot.Devices[0])
		for _, name := range slices.Sorted(maps.Keys(attributes)) {
			switch value := attributes[name]; {
			case value.IntValue != nil:
				fmt.Fprintf(w, "  %s\t%d\n", name, *value.IntValue)
			case value.BoolValue != nil:
				fmt.Fprintf(w, "  %s\t%t\n", name, *value.BoolValue)
			default:
				fmt.Fprintf(w, "  %s\t%q\n", name, *value.StringValue)
			}
		}
	}
	fmt.Fprintln(w, "\nFiles that containers would get:")
	for _, mount := range s.mounts {
		fmt.Fprintf(w, "  %s\tfrom %s\n", mount.ContainerPath, mount.HostPath)
	}
	fmt.Fprintln(w, "\nWhat the agent would change:")
	for _, change := range s.changes() {
		fmt.Fprintln(w, "  "+change)
	}
	fmt.Fprintln(w, "\nWhat is uncertain about the hardware:")
	printFacts(w, s.facts())
	return w.Flush()
}

func (s *Survey) changes() []string {
	changes := []string{
		"It would keep its ledger in /var/lib/rbln-npu, and links and CDI specs in /run/rbln-npu and /var/run/cdi.",
		"Under DRA it would switch CDI on in containerd, and restart that, if CDI is off.",
	}
	groups := s.report.Groups()
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		fate := "is idle, and would be destroyed when a pod needs one of its chips"
		if slices.ContainsFunc(groups[id], func(a npu.Address) bool { return len(s.holders[a]) > 0 }) {
			fate = "would stay as it is until its holder has ended"
		}
		changes = append(changes, fmt.Sprintf("Group %d (%s) %s.", id, groups[id], fate))
	}
	return changes
}
