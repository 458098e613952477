package agent

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/deviceplugin"
	"rbln-npu-operator/pkg/internal/node/inject"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/nodestate"
	"rbln-npu-operator/pkg/internal/npu"
)

// The samples are files as released agents write them. A field that is renamed in Go would be dropped from them.
const (
	storedWorkload = `{"forVMs":true,"keepBinding":true,"returning":["0000:03:00.0"],"serials":{"0000:03:00.0":"S1"},"faulty":["0000:03:00.0"],"bootID":"boot"}`
	storedAliases  = `{"rbln3":{"address":"0000:03:00.0","resource":"rebellions.ai/npu"}}`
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
	expectReadWhole[deviceplugin.Aliases](t, storedAliases)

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

// The kubelet replays these names and paths to running pods, so no release may make them differently.
func TestNamesThatTheKubeletReplays(t *testing.T) {
	const address = npu.Address("0000:03:00.0")
	links := inject.New(inject.Config{RunDir: "/run", CDIDir: t.TempDir()}).Links
	for _, name := range []struct{ got, want string }{
		{ledger.PodID(npu.Set{address}), "pod-27b30347d342b734"},
		{cdi.Device{Address: address}.ID("uid", 0), "npu.rebellions.ai/claim=uid-npu-0000-03-00-0"},
		{cdi.Device{Address: address, Admin: true}.ID("uid", 2), "npu.rebellions.ai/claim=uid-boot2-admin-npu-0000-03-00-0"},
		{links.Device("pod-1", address), "/run/devices/pod-1/npu-0000-03-00-0"},
		{links.Group("pod-1"), "/run/devices/pod-1/group"},
		{links.IOMMUGroup("pod-1", npu.Device{Address: address, IOMMUGroup: "7"}), "/run/devices/pod-1/npu-0000-03-00-0-iommu7"},
		{links.File("/usr/bin/rbln-smi"), "/run/files/%2Fusr%2Fbin%2Frbln-smi"},
	} {
		if name.got != name.want {
			t.Errorf("got %s, want %s", name.got, name.want)
		}
	}
}
