package smi

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"rbln-npu-operator/pkg/internal/npu"
)

const captured = `{"KMD_version": "3.2.2",
 "devices": [{"npu": 0, "name": "RBLN-CA22", "sid": "11110001", "uuid": "5b1f", "device": "rbln1", "status": "normal",
  "fw_ver": "3.2", "group_id": "1", "temperature": "41C", "location": 5, "memory": {"used": "0", "total": "16877879296"},
  "pci": {"dev": "0x1220", "bus_id": "0000:2a:00.0", "numa_node": "0", "link_speed": "32.0GT/s", "link_width": "16"}}],
 "contexts": [{"ctx_id": "10001", "npu": 0, "process": "python3", "pid": "4242"}]}`

func edited(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(captured) }

// releases has what builds of rbln-smi print, and how each one's report differs from that of captured.
var releases = map[string]struct {
	output string
	differ func(*Report)
}{
	"as captured":    {output: captured},
	"all strings":    {output: edited(`"npu": 0`, `"npu": "0"`)},
	"all numbers":    {output: edited(`"1"`, `1`, `"16"`, `16`, `"16877879296"`, `16877879296`, `"4242"`, `4242`, `"11110001"`, `11110001`, `"3.2"`, `3.2`)},
	"new fields":     {output: edited(`"41C"`, `{"die": [41, 42]}`, `"devices"`, `"fabric": {"links": []}, "devices"`)},
	"CRLF, capitals": {output: edited("\n", "\r\n", "0000:2a:00.0", " 0000:2A:00.0")},
	"no contexts":    {edited(`"contexts"`, `"contexts": null, "other"`), func(r *Report) { r.Contexts = nil }},
	"no group":       {edited(`"group_id": "1",`, ``), func(r *Report) { r.Devices[0].Group = Unknown }},
	"null group":     {edited(`"1"`, `null`), func(r *Report) { r.Devices[0].Group = Unknown }},
	"negative group": {edited(`"1"`, `-3`), func(r *Report) { r.Devices[0].Group = Unknown }},
	"not available": {edited(`"1"`, `"N/A"`, `"5b1f"`, `"n/a"`, `"16877879296"`, `"N/A"`), func(r *Report) {
		r.Devices[0].Group, r.Devices[0].UUID, r.Devices[0].Memory = Unknown, "", 0
	}},
	"a broken device beside a good one": {edited(`"16"}}]`, `"16"}}, {"npu": 1, "group_id": 1, "pci": {"bus_id": "N/A"}}]`), func(r *Report) {
		r.Devices = append(r.Devices, Device{Index: 1, Group: 1})
	}},
	"no devices": {`{"devices": []}`, func(r *Report) { *r = Report{} }},
}

var garbage = map[string]string{
	"nothing":              "",
	"a table":              "+-----+\n| NPU |\n+-----+\n",
	"a warning first":      "WARNING: firmware is old\n" + captured,
	"two reports":          captured + captured,
	"null":                 "null",
	"an empty object":      "{}",
	"a list":               "[]",
	"an error":             `{"error": "driver not loaded"}`,
	"null devices":         `{"devices": null}`,
	"renamed devices":      edited(`"devices"`, `"npus"`),
	"devices by name":      `{"devices": {"rbln0": {}}}`,
	"a count of devices":   `{"devices": 0}`,
	"a null device":        `{"devices": [null]}`,
	"a renamed address":    edited(`"bus_id"`, `"bdf"`),
	"a group as an object": edited(`"1"`, `{"id": 1}`),
	"a group as a boolean": edited(`"1"`, `true`),
	"one address twice":    edited(`"16"}}]`, `"16"}}, {"pci": {"bus_id": "0000:2A:00.0"}}]`),
	"deep nesting":         strings.Repeat("[", 20000),
}

func TestReportsOfSeveralReleases(t *testing.T) {
	for name, release := range releases {
		want := Report{
			DriverVersion: "3.2.2", Contexts: []Context{{PID: "4242", Process: "python3"}},
			Devices: []Device{{
				Address: "0000:2a:00.0", Group: 1, Name: "rbln1", CardName: "RBLN-CA22", Serial: "11110001", UUID: "5b1f",
				Status: "normal", Firmware: "3.2", LinkSpeed: "32.0GT/s", LinkWidth: "16", Memory: 16877879296,
			}},
		}
		if release.differ != nil {
			release.differ(&want)
		}
		got, err := parseReport([]byte(release.output))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: error %v, difference (-want +got):\n%s", name, err, diff)
		}
	}
}

type canned struct {
	output string
	err    error
}

func (c canned) Run(context.Context, ...string) ([]byte, error) { return []byte(c.output), c.err }

func TestAFailureIsNeverZeroDevices(t *testing.T) {
	for name, output := range garbage {
		if report, err := (Client{canned{output: output}}).Groups(t.Context()); err == nil || !strings.Contains(err.Error(), "cannot parse the output of rbln-smi -g -j") {
			t.Errorf("%s: report %+v, error %v", name, report, err)
		}
	}
	for length := range len(captured) {
		if report, err := parseReport([]byte(captured[:length])); err == nil {
			t.Errorf("the first %d bytes were read as %+v", length, report)
		}
	}
	failed := errors.New("exit status 1")
	if _, err := (Client{canned{`{"devices": []}`, failed}}).Inventory(t.Context()); !errors.Is(err, failed) {
		t.Errorf("a failed command that printed an empty list gave the error %v", err)
	}
}

func FuzzParseReport(f *testing.F) {
	for _, release := range releases {
		f.Add([]byte(release.output))
	}
	for _, output := range garbage {
		f.Add([]byte(output[:min(len(output), 2000)]))
	}
	f.Fuzz(func(t *testing.T, output []byte) {
		report, err := parseReport(output)
		if err != nil {
			return
		}
		var listed struct{ Devices []json.RawMessage }
		if err := json.Unmarshal(output, &listed); err != nil || listed.Devices == nil || len(listed.Devices) != len(report.Devices) {
			t.Fatalf("the report has %d devices, but the output lists %q (%v)", len(report.Devices), listed.Devices, err)
		}
		groups, seen := report.Groups(), map[npu.Address]bool{}
		for _, device := range report.Devices {
			if device.Index < Unknown || device.Group < Unknown || device.Memory < 0 {
				t.Fatalf("%+v has a negative number", device)
			}
			if device.Address == "" {
				continue
			}
			if parsed, err := npu.ParseAddress(string(device.Address)); err != nil || parsed != device.Address || seen[parsed] {
				t.Fatalf("the address %q is malformed or repeated", device.Address)
			}
			seen[device.Address] = true
			for id, members := range groups {
				if members.Has(device.Address) != (id == device.Group) {
					t.Fatalf("%+v does not agree with the groups %v", device, groups)
				}
			}
		}
		if len(seen) == 0 && len(report.Devices) > 0 {
			t.Fatal("no device has an address")
		}
	})
}
