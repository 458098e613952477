// Package sim simulates a Linux host with Rebellions NPUs: sysfs, device nodes,
// rbln-smi and the driver's libraries, all below one root directory.
// docs/develop/development.md says what is known about the hardware and what is assumed.
//
// Devices are always named by PCI address, as in "0000:05:00.0".
package sim

import "rbln-npu-operator/tests/sim/internal/kernel"

// These types live beside the kernel, which rbln-smi links without this package.
// See their fields with "go doc -all ./tests/sim/internal/kernel".
type (
	// Spec describes a machine. Start from a preset and set its switches.
	Spec = kernel.Spec
	// Chip is one NPU of a Spec.
	Chip = kernel.Chip
	// Function is a PCI function.
	Function = kernel.Function
	// Dialect selects a build of rbln-smi.
	Dialect = kernel.Dialect
	// Driver says where the driver's files are.
	Driver = kernel.Driver
	// Distro decides the library directories.
	Distro = kernel.Distro
	// Layout says which sysfs classes describe the NPUs.
	Layout = kernel.Layout
	// Scalars gives the JSON types of the fields that vary between builds of rbln-smi.
	Scalars = kernel.Scalars
	// Status is a device's state by meaning.
	Status = kernel.Status
	// Number is a device number. It prints as "major:minor".
	Number = kernel.Number
	// Faults switches races and failures at run time.
	Faults = kernel.Faults
	// CommandFault makes one kind of rbln-smi command misbehave.
	CommandFault = kernel.CommandFault
	// Mode is the way in which a command misbehaves.
	Mode = kernel.Mode
	// Readings are what a chip's sensors say.
	Readings = kernel.Readings
	// AdminChange is a change of groups by an administrator.
	AdminChange = kernel.AdminChange
)

// Values of Spec.Driver.
const (
	DriverHost      = kernel.DriverHost      // installed on the host; the default
	DriverContainer = kernel.DriverContainer // below DriverRoot, with the .driver-ctr-ready marker
	DriverNone      = kernel.DriverNone      // no files and no module
)

// Values of Spec.Distro.
const (
	Ubuntu = kernel.Ubuntu // the default
	RHEL   = kernel.RHEL
)

// Values of Spec.Layout. With an accel class, accel0 is another vendor's and rblnN is accel(N+1).
const (
	LayoutRebellions = kernel.LayoutRebellions // the rebellions class and /dev/rblnN; the default
	LayoutAccel      = kernel.LayoutAccel      // the accel class and /dev/accel/accelM
	LayoutBoth       = kernel.LayoutBoth       // both in full, so accel wins
	LayoutBareAccel  = kernel.LayoutBareAccel  // accel entries without vendor attributes, so rebellions wins
)

// Values of Dialect.Scalars.
const (
	ScalarsCaptured = kernel.ScalarsCaptured // npu is a number, the rest strings; the default
	ScalarsStrings  = kernel.ScalarsStrings  // npu is a string too
	ScalarsNumbers  = kernel.ScalarsNumbers  // numbers, or null, wherever the vendor accepts them
)

// The states of a device. A driver with Spec.FiveStates has no Probing.
const (
	Ready   = kernel.Ready
	Busy    = kernel.Busy
	Probing = kernel.Probing
	Init    = kernel.Init
	Fault   = kernel.Fault
	Finish  = kernel.Finish
)

// Values of CommandFault.Mode.
const (
	Fail            = kernel.Fail            // no effect, exit 1
	FailExitZero    = kernel.FailExitZero    // no effect and no stdout, exit 0
	FailAfterEffect = kernel.FailAfterEffect // takes effect, exit 1
	Hang            = kernel.Hang            // no effect; hangs, then exit 1
	HangAfterEffect = kernel.HangAfterEffect // takes effect; hangs, then exit 1
	Garbage         = kernel.Garbage         // prints something else, exit 0
	Truncated       = kernel.Truncated       // prints half of its output, exit 0
	Oversized       = kernel.Oversized       // prints 64 MiB of spaces first, exit 0
)
