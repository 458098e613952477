package agent

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/nodestate"
	"rbln-npu-operator/pkg/internal/npu"
)

// The samples are files as released agents write them. A field that is renamed in Go would be dropped from them.
const (
	storedWorkload = `{"forVMs":true,"keepBinding":true,"returning":["0000:03:00.0"],"serials":{"0000:03:00.0":"S1"},"faulty":["0000:03:00.0"],"bootID":"boot"}`
	storedDevices  = `{"bootID":"boot","devices":[{"Address":"0000:03:00.1","DeviceID":"0x1250","NUMA":1,"Root":"pci0000:00",
		"Bridges":["0000:00:01.0"],"Position":3,"Blocks":[1,0,0,0,0],"Parent":"0000:03:00.0","VFs":4,"VFIO":true,"IOMMUGroup":"7",
		"Name":"","Node":{"Path":"","Major":0,"Minor":0},"CardName":"RBLN-CA25","Serial":"S1","UUID":"U1","Firmware":"3.0.0","DriverVersion":"3.0.0",
		"LinkSpeed":"32.0GT/s","LinkWidth":"16","Memory":1024,"Unbound":false,"Problem":""}],"heldVFs":{"0000:03:00.1":"0000:03:00.0"}}`
)

func expectReadWhole[T any](t *testing.T, sample string) {
	t.Helper()
	var value T
	decoder := json.NewDecoder(strings.NewReader(sample))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil || reflect.ValueOf(value).IsZero() {
		t.Errorf("reading %s gave %+v: %v", sample, value, err)
	}
}

func TestStoredFilesOpenWhole(t *testing.T) {
	expectReadWhole[nodestate.Workload](t, storedWorkload)
	expectReadWhole[knownDevices](t, storedDevices)

	dir := t.TempDir()
	for name, content := range map[string]string{"api": "device-plugin\n", "offered": "npu-0000-03-00-0\nnpu-0000-04-00-0"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if api := readActiveAPI(dir); api != v1alpha1.APIDevicePlugin {
		t.Errorf("the stored API is read as %q", api)
	}
	if offered := readLastOffer(dir); !offered.Equal(npu.Set{"0000:03:00.0", "0000:04:00.0"}) {
		t.Errorf("the stored offer is read as %s", offered)
	}
}
