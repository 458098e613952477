package ledger_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// This sample pins the stored names of the fields that the files in testdata/v1 leave out.
func TestFormatOfOptionalFields(t *testing.T) {
	const sample = `{"version":1,"kind":"Claim","id":"uid","devices":[{"address":"0000:05:00.0","iommuGroup":"17"}],` +
		`"groups":[["0000:05:00.0"]],"closed":[["0000:05:00.0"]],"staged":true,"bootID":"boot","reboots":2,` +
		`"passthrough":true,"podClaim":"npu"}` + "\n"
	want := ledger.Record{
		Kind: "Claim", ID: "uid", Devices: []ledger.AllocatedDevice{{Address: a, IOMMUGroup: "17"}},
		Groups: []npu.Set{{a}}, Closed: []npu.Set{{a}}, Staged: true, BootID: "boot", Reboots: 2,
		Passthrough: true, PodClaim: "npu",
	}
	state, run := t.TempDir(), t.TempDir()
	file := filepath.Join(state, "ledger", "uid.json")
	must(t, os.Mkdir(filepath.Dir(file), 0o700))
	must(t, os.WriteFile(file, []byte(sample), 0o600))

	l := open(t, state, run)
	if diff := cmp.Diff([]ledger.Record{want}, l.Records()); diff != "" {
		t.Fatalf("records (-want +got):\n%s", diff)
	}
	must(t, l.Put(want))
	written, err := os.ReadFile(file)
	if err != nil || string(written) != sample {
		t.Errorf("wrote %s (%v), want %s", written, err, sample)
	}
}
