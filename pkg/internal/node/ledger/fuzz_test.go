package ledger

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"rbln-npu-operator/pkg/internal/npu"
)

// FuzzDecode checks that whatever is accepted is safe to act on, and survives being written again.
func FuzzDecode(f *testing.F) {
	golden, _ := filepath.Glob("testdata/*/*.json")
	if len(golden) == 0 {
		f.Fatal("no golden records")
	}
	for _, file := range golden {
		data, err := os.ReadFile(file)
		if err != nil {
			f.Fatal(err)
		}
		id := strings.TrimSuffix(filepath.Base(file), extension)
		f.Add(id, data)
		f.Add(id, data[:len(data)/2])
		f.Add("other", data)
		f.Add("../x", bytes.ReplaceAll(data, []byte(id), []byte("../x")))
	}
	for _, groups := range []string{`[]`, `[[]]`, `[["0000:06:00.0","0000:05:00.0"]]`, `[["0000:05:00.0"],["0000:05:00.0"]]`, `[["0000:07:00.0"]]`} {
		f.Add("a", []byte(`{"version":1,"kind":"Claim","id":"a","devices":[{"address":"0000:05:00.0"}],"groups":`+groups+`}`))
	}
	f.Fuzz(func(t *testing.T, id string, data []byte) {
		record, err := decode(id, data)
		if err != nil {
			return
		}
		if record.ID != id || !filepath.IsLocal(id) || filepath.Base(id) != id || id[0] == '.' || len(record.Devices) == 0 {
			t.Fatalf("accepted %+v under the name %q", record, id)
		}
		for _, address := range record.AllDevices().Union(record.Grouped()) {
			if back, err := npu.ParseName(address.Name()); err != nil || back != address {
				t.Fatalf("accepted the address %q", address)
			}
		}
		members := 0
		for _, group := range record.Groups {
			if members += len(group); !group.Equal(npu.NewSet(group...)) || !group.Overlaps(record.ExclusiveDevices()) {
				t.Fatalf("accepted the group %q for %+v", group, record)
			}
		}
		if members != len(record.Grouped()) {
			t.Fatalf("a device is in two of the groups %q", record.Groups)
		}
		rival := record
		if rival.ID += "x"; len(record.ExclusiveDevices()) > 0 && findConflict(rival, []Record{record}) == nil {
			t.Fatalf("%+v does not keep its devices from another holder", record)
		}
		written, err := encode(record)
		if err != nil {
			t.Fatal(err)
		}
		reread, err := decode(id, written)
		if again, _ := encode(reread); err != nil || !bytes.Equal(again, written) || !reread.ExclusiveDevices().Equal(record.ExclusiveDevices()) {
			t.Fatalf("%s was read back as %s (%v)", written, again, err)
		}
	})
}
