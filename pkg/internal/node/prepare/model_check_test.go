package prepare

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/sim"
)

// check holds the node to its guarantees.
func (m *model) check() {
	m.t.Helper()
	owners := map[npu.Address]string{}
	own := func(id string, held npu.Set) {
		for _, address := range held {
			if other := owners[address]; other != "" && other != id {
				m.fail("%s has two holders: %s and %s", address, other, id)
			}
			owners[address] = id
		}
	}
	for _, record := range m.c.Records() {
		own(record.ID, record.ExclusiveDevices())
	}
	for _, id := range slices.Concat(m.c.Injector.Holders(), slices.Collect(maps.Values(owners))) {
		if m.holder(id) == nil {
			m.fail("%s was refused or released, but has a record, a spec or links", id)
		}
	}
	view := m.look()
	for pid, p := range m.processes {
		if view.groups[p.group] == nil && !p.disturbed {
			m.fail("the group of process %d was destroyed", pid)
		}
	}
	for _, h := range m.holders {
		if h.granted {
			own(h.ID, h.ExclusiveDevices())
			if _, found := m.c.Record(h.ID); !found && !h.lost {
				m.fail("%s has no record", h.ID)
			}
		}
		if h.window == open {
			continue
		}
		switch err := m.resolve(h, view); {
		case err == nil:
			h.served = h.granted && h.window == closed
		case h.served || !errors.Is(err, errUnserved):
			m.fail("%s: %v", h.ID, err)
		}
	}
}

// view is the kernel's meaning of each device number.
type view struct {
	npus   map[sim.Number]npu.Address
	groups map[sim.Number]npu.Set
}

func (m *model) look() view {
	v, groups := view{map[sim.Number]npu.Address{}, map[sim.Number]npu.Set{}}, map[int]npu.Set{}
	for _, device := range m.host.Devices() {
		v.npus[device.Number] = npu.Address(device.Address)
		if device.Group != 0 {
			groups[device.Group] = append(groups[device.Group], npu.Address(device.Address))
		}
	}
	for id, members := range groups {
		v.groups[m.number(fmt.Sprint("/dev/rsd", id))] = members
	}
	return v
}

// number is zero for a node that does not exist.
func (m *model) number(hostPath string) sim.Number {
	node, _ := m.config.Root.DeviceNode(hostPath)
	return sim.Number{Major: node.Major, Minor: node.Minor}
}

var errUnserved = errors.New("it has no spec or links")

// resolve follows a holder's spec or links as a runtime would, and says how they differ from its record.
func (m *model) resolve(h *holder, v view) error {
	nodes, err := m.delivered(h)
	if errors.Is(err, errUnserved) && len(h.startable()) == 0 {
		return nil
	} else if err != nil {
		return err
	}
	grants := h.startable()
	if len(nodes) < len(grants) && h.Kind == v1alpha1.HolderClaim {
		return errUnserved // a regrouping has not finished
	} else if len(nodes) != len(grants) {
		return fmt.Errorf("it gets %d devices, want %d", len(nodes), len(grants))
	}
	for _, grant := range grants {
		got := nodes[cdi.Device{Address: grant.Address, Admin: grant.Admin}.ID(h.ID, 0)]
		if len(got) == 0 || v.npus[got[0]] != grant.Address {
			return fmt.Errorf("for %s it gets the nodes %v, but the NPUs are %v", grant.Address, got, v.npus)
		}
		if want := map[bool]int{true: 1, false: 2}[grant.Admin]; len(got) != want {
			return fmt.Errorf("for %s it gets the nodes %v, want %d", grant.Address, got, want)
		} else if grant.Admin {
			continue
		}
		group, want := v.groups[got[1]], h.Groups[slices.IndexFunc(h.Groups, func(g npu.Set) bool { return g.Has(grant.Address) })]
		if !group.Equal(want) && (h.window != blind || group == nil || !want.Contains(group)) {
			return fmt.Errorf("for %s it gets a group of [%s], want [%s]", grant.Address, group, want)
		}
		for pid, p := range m.processes {
			if p.group == got[1] && !slices.ContainsFunc(p.owners, func(owner *holder) bool { return owner.HasGroup(want) }) {
				return fmt.Errorf("it gets the group that process %d uses", pid)
			}
		}
	}
	return nil
}

// startable returns the devices that a container can start with, which leaves out those whose groups are being replaced.
func (h *holder) startable() []ledger.AllocatedDevice {
	open := h.Grouped().Without(npu.NewSet(slices.Concat(h.Closed...)...))
	return slices.DeleteFunc(slices.Clone(h.Devices), func(grant ledger.AllocatedDevice) bool { return !grant.Admin && !open.Has(grant.Address) })
}

// numberOf is zero for a node that does not exist.
func numberOf(path string) sim.Number {
	node, _ := host.Root("/").DeviceNode(path)
	return sim.Number{Major: node.Major, Minor: node.Minor}
}

// delivered returns the node of each of a holder's devices, and then that of its group, by CDI ID.
func (m *model) delivered(h *holder) (map[string][]sim.Number, error) {
	nodes := map[string][]sim.Number{}
	if h.Kind == v1alpha1.HolderPod {
		group := m.c.Injector.Links.Group(h.ID)
		links, err := os.ReadDir(filepath.Dir(group))
		if err != nil {
			return nil, errUnserved
		}
		for _, link := range links {
			if address, err := npu.ParseName(link.Name()); err == nil {
				nodes[cdi.Device{Address: address}.ID(h.ID, 0)] = []sim.Number{numberOf(m.c.Injector.Links.Device(h.ID, address)), numberOf(group)}
			}
		}
		return nodes, nil
	}
	data, err := os.ReadFile(filepath.Join(m.config.CDIDir, "npu.rebellions.ai-claim_"+h.ID+".json"))
	if err != nil {
		return nil, errUnserved
	}
	var spec specs.Spec
	err = json.Unmarshal(data, &spec)
	for _, device := range spec.Devices {
		for _, node := range device.ContainerEdits.DeviceNodes {
			id := spec.Kind + "=" + device.Name
			nodes[id] = append(nodes[id], sim.Number{Major: uint32(node.Major), Minor: uint32(node.Minor)})
		}
	}
	return nodes, err
}

func (m *model) device(address npu.Address) sim.Device {
	for _, device := range m.host.Devices() {
		if device.Address == string(address) {
			return device
		}
	}
	return sim.Device{}
}

func (m *model) members(id int) (members npu.Set) {
	for _, address := range m.host.Groups()[id] {
		members = append(members, npu.Address(address))
	}
	return members
}

func (m *model) healthy() (healthy npu.Set) {
	for _, device := range m.host.Devices() {
		if _, err := os.Lstat(m.host.Root() + device.Node); err == nil && device.Status == sim.Ready {
			healthy = append(healthy, npu.Address(device.Address))
		}
	}
	return healthy
}

// inConflict reports whether another holder has one of h's devices, or has it in another group.
func (m *model) inConflict(h *holder) bool {
	return slices.ContainsFunc(m.holders, func(other *holder) bool {
		if _, recorded := m.c.Record(other.ID); other == h || !recorded && !other.granted {
			return false
		}
		awaitsGroup := other.ExclusiveDevices().Without(other.Grouped())
		return other.ExclusiveDevices().Overlaps(h.ExclusiveDevices()) || awaitsGroup.Overlaps(h.Grouped()) || slices.ContainsFunc(other.Groups, func(group npu.Set) bool {
			return group.Overlaps(h.Grouped()) && !slices.ContainsFunc(h.Groups, group.Equal)
		})
	})
}

// servable reports whether no fault, doubt or process could excuse leaving h without its devices.
func (m *model) servable(h *holder) bool {
	if m.faulty || len(m.c.LostRecords()) > 0 || !m.healthy().Contains(h.devices()) {
		return false
	}
	v := m.look()
	for _, p := range m.processes {
		group := v.groups[p.group]
		unsure := slices.ContainsFunc(p.owners, func(owner *holder) bool { return !owner.served || owner.lost || owner.IsClosed(group) })
		ours := len(p.owners) > 0 && !unsure && h.HasGroup(group)
		if group.Union(p.reaches(v)).Overlaps(h.Grouped()) && !ours {
			return false
		}
	}
	return true
}

// runner is the agent's rbln-smi, and the place where the agent crashes. A crash keeps a copy of the
// files and cuts the agent off from the hardware, so nothing that it does afterwards lasts.
type runner struct {
	m *model
	// fuse counts the starts and ends of runs down to the crash.
	fuse    int
	remains map[string]file
}

func (r *runner) dead() bool { return r.remains != nil }

func (r *runner) burn() {
	if r.fuse--; r.fuse == 0 {
		r.m.note("  the agent dies")
		r.remains = r.m.files()
	}
}

func (r *runner) Run(ctx context.Context, args ...string) ([]byte, error) {
	if r.burn(); r.dead() {
		return nil, errors.New("the agent is dead")
	}
	defer r.burn()
	ctx, cancel := context.WithTimeoutCause(ctx, 30*time.Millisecond, smi.ErrTimeout) // the simulator polls during a hang
	defer cancel()
	racing := len(r.m.faults.BeforeCreate) > 0
	stdout, stderr, exit := r.m.host.SMIContext(ctx, args...)
	if len(args) > 2 {
		r.m.note("  rbln-smi %v: exit %d", args, exit)
		if racing {
			if number, found := r.m.host.GroupNumber(racingGroup); found {
				r.m.foreign[number] = true
			}
		}
	}
	switch exit {
	case 0:
		return stdout, nil
	case -1:
		return nil, context.Cause(ctx)
	}
	return stdout, fmt.Errorf("exit status %d: %s", exit, stderr)
}

type file struct {
	mode    fs.FileMode
	content string
	// number is a device node's.
	number sim.Number
}

func (m *model) dirs() []string { return []string{m.config.StateDir, m.config.RunDir, m.config.CDIDir} }

// files reads all that the agent has written.
func (m *model) files() map[string]file {
	files := map[string]file{}
	for _, dir := range m.dirs() {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error { // the CDI directory may not exist
			if err == nil {
				f := file{mode: entry.Type()}
				if f.mode.IsRegular() {
					data, _ := os.ReadFile(path)
					f.content = string(data)
				} else if f.mode&fs.ModeDevice != 0 {
					f.number = numberOf(path)
				} else {
					f.content, _ = os.Readlink(path)
				}
				files[path] = f
			}
			return err
		})
	}
	return files
}

func (m *model) restore(files map[string]file) {
	for _, dir := range m.dirs() {
		m.must(os.RemoveAll(dir))
	}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		switch f := files[path]; {
		case f.mode.IsDir():
			m.must(os.Mkdir(path, 0o755))
		case f.mode.IsRegular():
			m.must(os.WriteFile(path, []byte(f.content), 0o700))
		case f.mode&fs.ModeDevice != 0:
			m.must(unix.Mknod(path, unix.S_IFCHR|0o666, int(unix.Mkdev(f.number.Major, f.number.Minor))))
		default:
			m.must(os.Symlink(f.content, path))
		}
	}
}
