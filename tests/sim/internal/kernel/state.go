package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// ErrNotLoaded is returned by operations that need the kernel module.
var ErrNotLoaded = errors.New("the rebellions kernel module is not loaded")

// ErrInUse is returned by operations that a process stands in the way of.
var ErrInUse = errors.New("in use")

// Status is a device's state by meaning. Its number in sysfs depends on the driver.
type Status string

// The states of a device.
const (
	Ready   Status = "ready"
	Busy    Status = "busy"
	Probing Status = "probing"
	Init    Status = "init"
	Fault   Status = "fault"
	Finish  Status = "finish"
)

// Trouble is something wrong with a device's node or attributes.
type Trouble string

// The kinds of trouble.
const (
	NodeMissing Trouble = "missing"
	NodeStale   Trouble = "stale"
	ReadsFail   Trouble = "fail"
	ReadsHang   Trouble = "hang"
)

// Number is a device number.
type Number struct{ Major, Minor uint32 }

// String returns "major:minor".
func (n Number) String() string { return fmt.Sprintf("%d:%d", n.Major, n.Minor) }

// Linux reserves majors 120 to 127 for local use, so no driver answers them.
const (
	firstMajor = 120
	otherMajor = 126
	staleMajor = 127
)

const defaultMaxGroupID = 63

// State is all that the kernel knows.
type State struct {
	// Spec has no Chips: they are in Devices.
	Spec    Spec
	Devices []*Device
	Groups  map[int]*Group
	Loaded  bool
	// VFIOLoaded is for vfio-pci, and Rebinds lists what writes to the binding files have done.
	VFIOLoaded bool     `json:",omitempty"`
	Rebinds    []string `json:",omitempty"`
	// VFIOHasIDs says that the NPUs' IDs were written to new_id of vfio-pci, which a probe then tries first.
	VFIOHasIDs bool `json:",omitempty"`
	// NoVFAutoprobe is sriov_drivers_autoprobe=0: a virtual function gets a driver only through its driver_override.
	NoVFAutoprobe bool `json:",omitempty"`
	// Loads and Creates count module loads and group creations, to vary device numbers.
	Loads, Creates uint32
	Faults         Faults
	// Epoch changes whenever the faults are set, which ends hangs.
	Epoch int
}

// Device is a chip and what the driver knows about it.
type Device struct {
	Chip
	Link    Link    `json:",omitzero"`
	Removed bool    `json:",omitempty"`
	Bound   bool    `json:",omitempty"`
	N       int     `json:",omitempty"`
	Group   int     `json:",omitempty"`
	Status  Status  `json:",omitempty"`
	Node    Trouble `json:",omitempty"`
	Reads   Trouble `json:",omitempty"`
	PIDs    []int   `json:",omitempty"`
	// VFIO says that vfio-pci has it, and Override is its driver_override.
	VFIO     bool   `json:",omitempty"`
	Override string `json:",omitempty"`
	// Stalled is the driver whose bind Faults.StallBind holds up.
	Stalled string `json:",omitempty"`
	// GroupPIDs have its IOMMU group open.
	GroupPIDs []int `json:",omitempty"`
	// Parent and VFName are set for a virtual function.
	Parent string `json:",omitempty"`
	VFName string `json:",omitempty"`
	// Readings, if set, replace those that follow from PIDs.
	Readings *Readings `json:",omitempty"`
}

// Group is an RSD group other than 0.
type Group struct {
	Minor uint32
	// NodeDue is when the node appears, in Unix nanoseconds; 0 once it has.
	NodeDue int64 `json:",omitempty"`
}

// Name returns the driver's name for the device.
func (d *Device) Name() string { return cmp.Or(d.VFName, "rbln"+strconv.Itoa(d.N)) }

// HasRSD reports whether the product can join groups.
func (d *Device) HasRSD() bool { return d.DeviceID != "1020" && d.DeviceID != "1021" }

// StatusCode returns the number that sysfs shows for a status, or -1 if this driver has none.
func (s *State) StatusCode(status Status) int {
	if s.Spec.FiveStates {
		return slices.Index([]Status{Ready, Busy, Init, Fault, Finish}, status)
	}
	return slices.Index([]Status{Ready, Busy, Probing, Init, Fault, Finish}, status)
}

func (s *State) major() uint32 {
	if s.Spec.ReuseNumbers {
		return firstMajor
	}
	return firstMajor + 2*(s.Loads%3)
}

// Node returns the path and number of the node through which a device is used.
func (s *State) Node(d *Device) (string, Number) {
	if s.Spec.Layout == LayoutAccel || s.Spec.Layout == LayoutBoth {
		return s.accelNode(d)
	}
	return s.rblnNode(d)
}

func (s *State) rblnNode(d *Device) (string, Number) {
	return "/dev/" + d.Name(), Number{s.major(), uint32(d.N)}
}

// accelNode counts from 1, because another vendor's device is accel0.
func (s *State) accelNode(d *Device) (string, Number) {
	return "/dev/accel/accel" + strconv.Itoa(d.N+1), Number{s.major(), uint32(4096 + d.N + 1)}
}

// GroupNumber returns the device number of a group's node, if the group exists.
func (s *State) GroupNumber(id int) (Number, bool) {
	if g := s.Groups[id]; g != nil {
		return Number{s.major() + 1, g.Minor}, true
	}
	if id != 0 || !s.Loaded || !slices.ContainsFunc(s.Devices, (*Device).HasRSD) {
		return Number{}, false
	}
	if s.Faults.HideEmptyGroupZero && len(s.Members(0)) == 0 {
		return Number{}, false
	}
	return Number{s.major() + 1, 0}, true
}

// Find returns the device at a PCI address, bound or not.
func (s *State) Find(address string) (*Device, error) {
	for _, d := range s.Devices {
		if d.Address == address {
			return d, nil
		}
	}
	return nil, fmt.Errorf("no NPU at %q", address)
}

// FindBound returns the device at a PCI address if the driver has it.
func (s *State) FindBound(address string) (*Device, error) {
	d, err := s.Find(address)
	if err == nil && !d.Bound {
		return nil, fmt.Errorf("NPU %s is not bound to the driver", address)
	}
	return d, err
}

// Bound returns the driver's devices in name order.
func (s *State) Bound() []*Device {
	bound := slices.DeleteFunc(slices.Clone(s.Devices), func(d *Device) bool { return !d.Bound })
	slices.SortFunc(bound, func(a, b *Device) int { return a.N - b.N })
	return bound
}

// Members returns a group's devices in name order.
func (s *State) Members(id int) []*Device {
	return slices.DeleteFunc(s.Bound(), func(d *Device) bool { return d.Group != id })
}

// Index returns a device's rank by name: in its group, or among all devices if global.
func (s *State) Index(d *Device, global bool) int {
	index := 0
	for _, other := range s.Devices {
		if other.Bound && other.N < d.N && (global || s.Faults.NoRenumbering || other.Group == d.Group) {
			index++
		}
	}
	return index
}

// Bind hands a device to the driver, which gives it the lowest free name.
func (s *State) Bind(d *Device) error {
	switch {
	case !s.Loaded:
		return ErrNotLoaded
	case d.Removed:
		return fmt.Errorf("NPU %s is not on the bus", d.Address)
	case d.Bound, d.VFIO:
		return fmt.Errorf("NPU %s is already bound", d.Address)
	}
	n := 0
	for _, other := range s.Bound() {
		if other.N == n {
			n++
		}
	}
	if *d = (Device{Chip: d.Chip, Link: d.Link, Parent: d.Parent, Override: d.Override, Bound: true, N: n, Status: Ready}); d.Parent != "" {
		s.nameVF(d)
	}
	return nil
}

// Unbind takes a device from the driver, and from its group, which ends with its last member.
func (s *State) Unbind(d *Device) {
	group := d.Group
	*d = Device{Chip: d.Chip, Link: d.Link, Parent: d.Parent, Override: d.Override, Removed: d.Removed}
	if len(s.Members(group)) == 0 {
		delete(s.Groups, group)
	}
}

// Load loads the module, which binds every device on the bus.
func (s *State) Load() error {
	if s.Loaded {
		return errors.New("the rebellions kernel module is already loaded")
	}
	s.Loaded = true
	s.Loads++
	for _, d := range s.Devices {
		if d.Removed || d.VFIO || !d.matchesNative() {
			continue
		}
		if err := s.Bind(d); err != nil {
			return err
		}
	}
	return nil
}

func (s *State) unload() error {
	if !s.Loaded {
		return ErrNotLoaded
	}
	if err := idle(s.Devices); err != nil {
		return err
	}
	for _, d := range s.Bound() {
		s.Unbind(d)
	}
	s.Loaded = false
	return nil
}

func idle(devices []*Device) error {
	for _, d := range devices {
		if len(d.PIDs) > 0 {
			return fmt.Errorf("%s is %w by process %d", d.Name(), ErrInUse, d.PIDs[0])
		}
	}
	return nil
}

// Create moves devices from group 0 into a new group, whose node appears after lag.
func (s *State) Create(id int, members []*Device, lag time.Duration) error {
	ceiling := cmp.Or(s.Faults.MaxGroupID, defaultMaxGroupID)
	switch {
	case id < 1 || id > ceiling:
		return fmt.Errorf("group id %d is out of range 1-%d", id, ceiling)
	case s.Groups[id] != nil:
		return fmt.Errorf("group %d already exists", id)
	case len(members) == 0:
		return errors.New("a group needs at least one NPU")
	}
	for i, d := range members {
		switch {
		case !d.HasRSD():
			return fmt.Errorf("%s (%s) does not support RSD", d.Name(), d.Product)
		case d.Group != 0:
			return fmt.Errorf("%s is already in group %d", d.Name(), d.Group)
		case slices.Contains(members[:i], d):
			return fmt.Errorf("%s is listed twice", d.Name())
		}
	}
	if err := idle(members); err != nil && s.Faults.RefuseBusy {
		return err
	}
	s.Creates++
	g := &Group{Minor: 1024 + s.Creates%1_000_000}
	if s.Spec.ReuseNumbers {
		g.Minor = uint32(id)
	}
	if lag > 0 {
		g.NodeDue = time.Now().Add(lag).UnixNano()
	}
	s.Groups[id] = g
	for _, d := range members {
		d.Group = id
	}
	return nil
}

// Destroy returns all members of a group to group 0.
func (s *State) Destroy(id int) error {
	if id == 0 {
		return errors.New("group 0 cannot be destroyed")
	}
	if s.Groups[id] == nil {
		return fmt.Errorf("group %d does not exist", id)
	}
	members := s.Members(id)
	if err := idle(members); err != nil && s.Faults.RefuseBusy {
		return err
	}
	for _, d := range members {
		d.Group = 0
	}
	delete(s.Groups, id)
	return nil
}

// Administer makes a change that no fault affects.
func (s *State) Administer(change AdminChange) error {
	for _, id := range change.Destroy {
		if err := s.Destroy(id); err != nil {
			return err
		}
	}
	if change.Create == 0 && len(change.Members) == 0 {
		return nil
	}
	var members []*Device
	for _, address := range change.Members {
		d, err := s.FindBound(address)
		if err != nil {
			return err
		}
		members = append(members, d)
	}
	return s.Create(change.Create, members, 0)
}
