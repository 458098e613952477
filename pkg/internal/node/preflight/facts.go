package preflight

import (
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// Verdict is what a node says about something that no public source settles.
type Verdict string

// An assumption is confirmed or refuted, and an open question has its answer observed.
const (
	Confirmed Verdict = "confirmed"
	Refuted   Verdict = "refuted"
	Observed  Verdict = "observed"
	Unknown   Verdict = "unknown"
)

// Fact is an assumption or open question about the vendor's hardware, with this node's verdict on it. If the
// verdict is Unknown, Evidence says why this node cannot tell.
type Fact struct {
	ID       string  `json:"id"`
	Subject  string  `json:"subject"`
	Verdict  Verdict `json:"verdict"`
	Evidence string  `json:"evidence"`
}

type finding struct {
	verdict  Verdict
	evidence string
}

func unknown(why string) finding { return finding{Unknown, why} }

func observed(format string, args ...any) finding {
	return finding{Observed, fmt.Sprintf(format, args...)}
}

func judged(holds bool, format string, args ...any) finding {
	if holds {
		return finding{Confirmed, fmt.Sprintf(format, args...)}
	}
	return finding{Refuted, fmt.Sprintf(format, args...)}
}

var (
	needsExercise = unknown("needs --exercise")
	needsSMI      = unknown("rbln-smi listed no device")
	needsDriver   = unknown("the driver shows no device in sysfs")
)

// facts judges every assumption that one node can settle. docs/operate/takeover.md lists the others.
func (s *NodeInfo) facts() []Fact {
	var facts []Fact
	add := func(id, subject string, f finding) { facts = append(facts, Fact{id, subject, f.verdict, f.evidence}) }
	add("ca12-chips", "a CA12 card has one chip", s.oneChipCA12())
	add("products", "chips per card and memory per chip", s.products())
	add("ca25-path", "a CA25 chip is below five bridges", s.ca25Path())
	add("ca25-location", "location counts 1 to 4 within a CA25 card", s.ca25Location())
	add("vf-ids", "a virtual function's device ID is its parent's plus one", s.everyVF(hasNextDeviceID))
	add("vf-layout", "virtual functions are at functions .1 to .4", s.everyVF(isInParentsSlot))
	add("driver-release", "the driver's version text, and how its rbln-smi names devices", s.release())
	add("status-states", "whether status has five states or six", s.statusStates())
	add("class-listing", "what the rebellions class holds", s.classListing())
	add("attributes", "which attributes a device has, sensors included", s.attributes())
	add("identifiers", "serial_id and unique_id read as in rbln-smi", s.identifiers())
	add("rsd-group-file", "rsd/rsd_group is CSV with GROUP,NPU ID,DEVICE", s.groupFile())
	add("ctx-info", "ctx_info has seven values for each context", s.contextFile())
	add("device-nodes", "majors, owners and modes of the device nodes", s.deviceNodes())
	add("global-index", "whether npu counts across groups or within each", s.globalIndex())
	add("smi-stderr", "a query that succeeds may write to stderr", s.smiStderr())
	add("smi-needs", "where rbln-smi runs chrooted", s.smiRuns())
	add("group-id-limit", "group IDs go up to 63", s.idLimit())
	add("group-timing", "how long group commands take, and the node's lag", s.timing())
	add("group-exit-zero", "a group command that fails may exit 0", s.exitZero())
	add("group-members", "which devices may share a group", s.groupMembers())
	add("empty-default-group", "/dev/rsd0 exists while group 0 is empty", s.emptyDefault())
	return facts
}

func hasNextDeviceID(vf npu.Device, parentID string) (holds bool, evidence string) {
	id, err := strconv.ParseUint(parentID, 0, 16)
	return err == nil && fmt.Sprintf("%#04x", id+1) == vf.DeviceID, parentID + " carries " + vf.DeviceID
}

func isInParentsSlot(vf npu.Device, _ string) (holds bool, evidence string) {
	slot, function, _ := strings.Cut(string(vf.Address), ".")
	holds = slot+".0" == string(vf.Parent) && function <= "4"
	return holds, fmt.Sprintf("function .%s with %d bytes", function, vf.Memory)
}

// cards returns the whole chips of each card that has a serial, for one product or for all.
func (s *NodeInfo) cards(product string) map[string][]npu.Device {
	cards := map[string][]npu.Device{}
	for _, d := range s.snapshot.Devices {
		isWanted := product == "" || d.Product() == product
		if d.Parent == "" && d.Card() == d.Serial && isWanted {
			cards[d.Serial] = append(cards[d.Serial], d)
		}
	}
	return cards
}

func (s *NodeInfo) oneChipCA12() finding {
	var counts []string
	for _, chips := range s.cards("RBLN-CA12") {
		counts = append(counts, strconv.Itoa(len(chips)))
	}
	if counts == nil {
		return unknown("no CA12 with a serial is here")
	}
	return judged(distinct(counts) == "1", "chips to a serial: %s", distinct(counts))
}

func (s *NodeInfo) products() finding {
	var kinds []string
	for _, chips := range s.cards("") {
		chip := chips[0]
		kind := fmt.Sprintf("%s (%s) has %d of %d bytes", chip.Product(), chip.DeviceID, len(chips), chip.Memory)
		kinds = append(kinds, kind)
	}
	if kinds == nil {
		return unknown("no whole chip gives a serial")
	}
	return observed("%s", distinct(kinds))
}

func (s *NodeInfo) ca25Path() finding {
	var depths []string
	for _, d := range s.snapshot.Devices {
		if d.Product() == "RBLN-CA25" {
			depths = append(depths, strconv.Itoa(len(d.Bridges)))
		}
	}
	if depths == nil {
		return unknown("no CA25 is here")
	}
	return judged(distinct(depths) == "5", "bridges above a chip: %s", distinct(depths))
}

func (s *NodeInfo) ca25Location() finding {
	var output struct {
		Devices []struct{ Location json.RawMessage }
	}
	cards := s.cards("RBLN-CA25")
	if len(cards) == 0 {
		return unknown("no CA25 with a serial is here")
	}
	if len(s.plain.Devices) == 0 {
		return needsSMI
	}
	err := json.Unmarshal([]byte(s.commands[0].Stdout), &output)
	if err != nil || len(output.Devices) != len(s.plain.Devices) {
		return needsSMI
	}
	var seen []string
	for _, chips := range cards {
		var locations []string
		for i, fromSMI := range s.plain.Devices {
			if slices.ContainsFunc(chips, func(d npu.Device) bool { return d.Address == fromSMI.Address }) {
				locations = append(locations, strings.Trim(string(output.Devices[i].Location), `"`))
			}
		}
		if len(locations) == 4 {
			seen = append(seen, "["+distinct(locations)+"]")
		}
	}
	if seen == nil {
		return unknown("rbln-smi lists no card with four chips")
	}
	return judged(distinct(seen) == "[1, 2, 3, 4]", "%s", distinct(seen))
}

func (s *NodeInfo) everyVF(check func(vf npu.Device, parentID string) (bool, string)) finding {
	all, seen := true, []string(nil)
	for _, d := range s.snapshot.Devices {
		isParent := func(f directory) bool { return path.Base(f.Path) == string(d.Parent) }
		if i := slices.IndexFunc(s.sysfs.Functions, isParent); i >= 0 {
			holds, evidence := check(d, s.sysfs.Functions[i].Files["device"])
			all, seen = all && holds, append(seen, evidence)
		}
	}
	if seen == nil {
		return unknown("no virtual function is here")
	}
	return judged(all, "%s", distinct(seen))
}

func (s *NodeInfo) release() finding {
	switch {
	case s.snapshot.DriverVersion == "":
		return unknown("no driver is loaded")
	case s.dialect == 0:
		return observed("%q; rbln-smi did not say how", s.snapshot.DriverVersion)
	case s.dialect.ByAddress():
		return observed("%q; %.80q, by PCI address", s.snapshot.DriverVersion, s.smiVersion)
	}
	return observed("%q; %.80q, by index", s.snapshot.DriverVersion, s.smiVersion)
}

// fromSMI returns what rbln-smi says about the device of a class entry.
func (s *NodeInfo) fromSMI(entry directory) (smi.Device, bool) {
	i := slices.IndexFunc(s.plain.Devices, func(d smi.Device) bool { return d.Name == entry.name() })
	if i < 0 {
		return smi.Device{}, false
	}
	return s.plain.Devices[i], true
}

func (s *NodeInfo) statusStates() finding {
	for _, entry := range s.sysfs.Entries {
		fromSMI, _ := s.fromSMI(entry)
		status := entry.Files["status"]
		resetsAtThree := status == "3" && fromSMI.Status == "in_reset"
		switch {
		case status == "5" || resetsAtThree:
			return observed("six: %s has %s and is %q", entry.name(), status, fromSMI.Status)
		case status == "3" && fromSMI.Status == "fault":
			return observed("five: %s has 3 and is %q", entry.name(), fromSMI.Status)
		}
	}
	return unknown("only a device with status 3 or 5 tells them apart")
}

var digits = regexp.MustCompile(`[0-9]+`)

func (s *NodeInfo) classListing() finding {
	names := s.sysfs.driverDir(host.RebellionsClass).Names
	if len(names) == 0 {
		return unknown("there is no " + host.RebellionsClass)
	}
	return observed("%s", distinct(strings.Fields(digits.ReplaceAllString(strings.Join(names, " "), "N"))))
}

func (s *NodeInfo) attributes() finding {
	var names []string
	for _, entry := range s.sysfs.Entries {
		names = append(names, entry.Names...)
	}
	if names == nil {
		return needsDriver
	}
	return observed("%s", distinct(names))
}

func (s *NodeInfo) identifiers() finding {
	compared := 0
	for _, entry := range s.sysfs.Entries {
		fromSMI, _ := s.fromSMI(entry)
		for i, value := range []string{fromSMI.Serial, fromSMI.UUID} {
			file := identifierFiles[i]
			text, has := entry.Files[file]
			if !has || value == "" {
				continue
			}
			compared++
			if text != value {
				return judged(false, "%s of %s is %q, and rbln-smi says %q", file, entry.name(), text, value)
			}
		}
	}
	if compared == 0 {
		return unknown("sysfs or rbln-smi does not give them")
	}
	return judged(true, "%d values agree", compared)
}

func (s *NodeInfo) groupFile() finding {
	dir := s.sysfs.driverDir(host.RebellionsClass + "/rsd")
	text, has := dir.Files["rsd_group"]
	switch {
	case len(s.sysfs.Entries) == 0:
		return needsDriver
	case !slices.Contains(dir.Names, "rsd_group"):
		return judged(false, "there is no such file")
	case !has:
		return unknown("it cannot be read")
	}
	rows := strings.Split(text, "\n")
	if rows[0] != "GROUP,NPU ID,DEVICE" {
		return judged(false, "it starts with %.60q", rows[0])
	}
	if len(s.grouped.Devices) == 0 {
		return needsSMI
	}
	for _, d := range s.grouped.Devices {
		if row := fmt.Sprintf("%d,%d,%s", d.Group, d.Index, d.Name); !slices.Contains(rows, row) {
			return judged(false, "it lacks the row %s, which rbln-smi implies", row)
		}
	}
	return judged(true, "its rows agree with rbln-smi")
}

func (s *NodeInfo) contextFile() finding {
	if len(s.sysfs.Entries) == 0 {
		return needsDriver
	}
	if !slices.ContainsFunc(s.sysfs.Entries, func(e directory) bool { return slices.Contains(e.Names, "ctx_info") }) {
		return judged(false, "there is no such file")
	}
	for _, entry := range s.sysfs.Entries {
		if text := entry.Files["ctx_info"]; text != "" {
			last := text[strings.LastIndex(text, "\n")+1:]
			return judged(strings.Count(last, ",") == 6, "%s has %.80q", entry.name(), last)
		}
	}
	return unknown("it is empty while no process is at work")
}

func (s *NodeInfo) deviceNodes() finding {
	var kinds []string
	for _, n := range s.sysfs.Nodes {
		major, _, _ := strings.Cut(n.Number, ":")
		kinds = append(kinds, fmt.Sprintf("%s %s %s %s", digits.ReplaceAllString(n.Path, "N"), major, n.Owner, n.Mode))
	}
	if kinds == nil {
		return unknown("there is no node")
	}
	return observed("%s", distinct(kinds))
}
