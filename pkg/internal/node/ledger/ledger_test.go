package ledger_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

const a, b, c npu.Address = "0000:05:00.0", "0000:06:00.0", "0000:07:00.0"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, state, run string) *ledger.Ledger {
	t.Helper()
	l, err := ledger.Open(state, run)
	must(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func claim(id string, held npu.Set, groups ...npu.Set) ledger.Record {
	record := ledger.Record{Kind: v1alpha1.HolderClaim, ID: id, Namespace: "team", Name: id, Groups: groups}
	for _, address := range held {
		record.Devices = append(record.Devices, ledger.AllocatedDevice{Address: address})
	}
	return record
}

// The samples are what released agents wrote. Never edit one: add another.
func TestFormatVersion1(t *testing.T) {
	state, run := t.TempDir(), t.TempDir()
	must(t, os.CopyFS(state+"/ledger", os.DirFS("testdata/v1")))
	l := open(t, state, run)
	want := []ledger.Record{{
		Kind: "Claim", ID: "0b7c1f3e-6a52-4d0c-9f0e-3d1f5a7c9e21", Namespace: "team", Name: "train",
		Devices: []ledger.AllocatedDevice{{Address: a, Request: "npu"}, {Address: c, Request: "watch", Admin: true}}, Groups: []npu.Set{{a, b}},
	}, {
		Kind: "Pod", ID: "pod-1f6f3a0e-2c1b-4a57-8d44-7b9e0c5a3d10", Namespace: "team", Name: "adopted",
		Devices: []ledger.AllocatedDevice{{Address: "0000:0b:00.0", Request: "rebellions.ai/npu", VendorName: "rbln4", VendorGroup: 2}}, Groups: []npu.Set{{"0000:0b:00.0"}},
	}, {
		Kind: "Pod", ID: "pod-5d41402abc4b2a76", Namespace: "team", Name: "serve",
		Devices: []ledger.AllocatedDevice{{Address: "0000:0c:00.0"}}, Groups: []npu.Set{{"0000:0c:00.0"}},
	}}
	if diff := cmp.Diff(want, l.Records()); diff != "" {
		t.Fatalf("records (-want +got):\n%s", diff)
	}

	// An earlier release must be able to read what this one writes, and a later one find its fields again.
	must(t, errors.Join(l.Put(want[0]), l.Put(want[1])))
	_, err := l.RestoreFiles()
	must(t, err)
	for _, record := range want {
		sample, _ := os.ReadFile(filepath.Join("testdata/v1", record.ID+".json"))
		written, _ := os.ReadFile(filepath.Join(run, "ledger", record.ID+".json"))
		if string(written) != string(sample) {
			t.Errorf("wrote %s, want %s", written, sample)
		}
	}
}

func TestConflicts(t *testing.T) {
	admin := claim("new", npu.Set{a})
	admin.Devices[0].Admin = true
	for name, test := range map[string]struct {
		record  ledger.Record
		refusal string
	}{
		"another device":            {claim("new", npu.Set{c}, npu.Set{c}), ""},
		"the group's other claim":   {claim("new", npu.Set{b}, npu.Set{a, b}), ""},
		"admin access":              {admin, ""},
		"the same device":           {claim("new", npu.Set{a}, npu.Set{a, b}), "held by Claim team/old"},
		"a member, alone":           {claim("new", npu.Set{b}, npu.Set{b}), "one RSD group"},
		"a member, with no group":   {claim("new", npu.Set{b}), "one RSD group"},
		"a group that takes it in":  {claim("new", npu.Set{c}, npu.Set{a, b, c}), "one RSD group"},
		"a group with a member too": {claim("new", npu.Set{c}, npu.Set{b, c}), "one RSD group"},
	} {
		l := open(t, t.TempDir(), t.TempDir())
		must(t, l.Put(claim("old", npu.Set{a}, npu.Set{a, b})))
		err := l.Put(test.record)
		if (err != nil) != (test.refusal != "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
			t.Errorf("%s: error = %v, want %q", name, err, test.refusal)
		}
		if _, stored := l.Get("new"); stored != (err == nil) {
			t.Errorf("%s: stored = %t after the error %v", name, stored, err)
		}
	}
}

func TestDamage(t *testing.T) {
	for name, content := range map[string]string{
		"empty":          "",
		"cut short":      `{"version":1,"kind":"Claim","id":"one","devi`,
		"no devices":     `{"version":1,"kind":"Claim","id":"one"}`,
		"another's":      `{"version":1,"kind":"Claim","id":"two","devices":[{"address":"0000:05:00.0"}]}`,
		"a bad address":  `{"version":1,"kind":"Claim","id":"one","devices":[{"address":"0000:0?:00.0"}]}`,
		"a later format": `{"version":2,"kind":"Claim","id":"one","devices":[{"address":"0000:05:00.0"}]}`,
	} {
		t.Run(name, func(t *testing.T) {
			state, run := t.TempDir(), t.TempDir()
			l := open(t, state, run)
			must(t, errors.Join(l.Put(claim("one", npu.Set{a})), l.Put(claim("two", npu.Set{b})), l.Close()))

			must(t, os.WriteFile(state+"/ledger/one.json", []byte(content), 0o600))
			l = open(t, state, run)
			if restored, err := l.RestoreFiles(); err != nil || len(restored) != 1 || len(l.Records()) != 2 || len(l.Damaged()) != 0 {
				t.Fatalf("with a spare copy: restored %v (%v), records %v, damaged %v", restored, err, l.Records(), l.Damaged())
			}
			must(t, l.Close())

			must(t, os.WriteFile(state+"/ledger/one.json", []byte(content), 0o600))
			l = open(t, state, t.TempDir())
			if len(l.Records()) != 1 || l.Damaged()["one"] == nil {
				t.Fatalf("with no spare copy: records %v, damaged %v", l.Records(), l.Damaged())
			}
			must(t, errors.Join(l.Delete("one"), l.Close()))
			if damaged := open(t, state, run+"/none").Damaged(); len(damaged) > 0 {
				t.Errorf("damaged after its deletion: %v", damaged)
			}
		})
	}
}

func TestOneWriter(t *testing.T) {
	state := t.TempDir()
	open(t, state, t.TempDir())
	if _, err := ledger.Open(state, t.TempDir()); err == nil || !strings.Contains(err.Error(), "another agent") {
		t.Errorf("a second Open = %v, want a refusal", err)
	}
}

func TestIDStaysInTheDirectory(t *testing.T) {
	state := t.TempDir()
	l := open(t, state, t.TempDir())
	must(t, os.WriteFile(state+"/keep.json", nil, 0o600))
	if err := l.Put(claim("../keep", npu.Set{a})); err == nil {
		t.Error("Put took an ID that is a path")
	}
	must(t, l.Delete("../keep"))
	if info, err := os.Stat(state + "/keep.json"); err != nil || info.Size() > 0 {
		t.Errorf("the file outside the ledger: %v, %v", info, err)
	}
}

// A release from before virtual machines reads only these fields, and must find the device held.
func TestPassthroughRecordIsHeldForAnEarlierRelease(t *testing.T) {
	state := t.TempDir()
	vm := ledger.Record{Kind: v1alpha1.HolderVM, ID: "one", Passthrough: true, Devices: []ledger.AllocatedDevice{{Address: a, IOMMUGroup: "7"}}}
	must(t, open(t, state, t.TempDir()).Put(vm))
	data, err := os.ReadFile(state + "/ledger/one.json")
	must(t, err)
	var earlier struct {
		Version int
		Kind    string
		Devices []struct {
			Address npu.Address
			Admin   bool
		}
	}
	must(t, json.Unmarshal(data, &earlier))
	if earlier.Version != 1 || earlier.Kind != "VM" || len(earlier.Devices) != 1 || earlier.Devices[0].Address != a || earlier.Devices[0].Admin {
		t.Errorf("an earlier release reads %+v from %s", earlier, data)
	}
}
