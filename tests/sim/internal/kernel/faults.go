package kernel

import "time"

// Faults switches races and failures. The zero value is a driver that behaves
// as documented: group 0 renumbers, a destroy takes the group from all its
// members, ids end at 63 and a CA02 cannot join a group.
type Faults struct {
	// Create, Destroy and Query affect "group -c", "group -d" and the listings.
	Create, Destroy, Query CommandFault

	// BeforeCreate holds changes by an administrator. Each "group -c" first
	// applies the next one, so it lands after the caller's last read.
	BeforeCreate []AdminChange
	// LeftoverGroups are created when the faults are set, as if by earlier software.
	LeftoverGroups map[int][]string

	// GroupDelay is how long a group command takes. They run one at a time.
	GroupDelay time.Duration
	// NodeLag is how long /dev/rsdG takes to appear after its group.
	NodeLag time.Duration
	// MaxGroupID replaces the ceiling of 63.
	MaxGroupID int

	// NoRenumbering gives each device one index, whatever the groups.
	NoRenumbering bool
	// RefuseBusy refuses to move a device that a process uses.
	RefuseBusy bool
	// HideEmptyGroupZero removes /dev/rsd0 while group 0 has no members.
	HideEmptyGroupZero bool

	// RefuseBind and StallBind list PCI addresses for which a write to "bind" or "drivers_probe"
	// has no effect, or none until the faults are set without them.
	RefuseBind, StallBind []string `json:",omitempty"`
}

// CommandFault makes one kind of rbln-smi command misbehave.
type CommandFault struct {
	Mode Mode
	// Times is the number of commands affected; 0 means all.
	Times int
	// Device, a PCI address, limits the fault to commands that concern that device.
	Device string
	// HangFor ends a hang. Otherwise it lasts until the command is killed or the faults are set again.
	HangFor time.Duration
}

// Mode is the way in which a command misbehaves.
type Mode string

// The modes. Package sim documents them.
const (
	Fail            Mode = "fail"
	FailExitZero    Mode = "fail-exit-zero"
	FailAfterEffect Mode = "fail-after-effect"
	Hang            Mode = "hang"
	HangAfterEffect Mode = "hang-after-effect"
	Garbage         Mode = "garbage"
	Truncated       Mode = "truncated"
	Oversized       Mode = "oversized"
)

// AdminChange destroys groups and then, unless Create is 0, creates one.
type AdminChange struct {
	Destroy []int
	Create  int
	// Members are PCI addresses.
	Members []string
}

// Take returns the fault to apply to a command on the given devices, and counts it.
func (f *CommandFault) Take(devices []*Device) CommandFault {
	concerned := f.Device == ""
	for _, d := range devices {
		concerned = concerned || d.Address == f.Device
	}
	if !concerned {
		return CommandFault{}
	}
	taken := *f
	if f.Times == 1 {
		*f = CommandFault{}
	} else if f.Times > 1 {
		f.Times--
	}
	return taken
}
