package rsmd

import (
	"math"
	"testing"

	"github.com/google/go-cmp/cmp"

	"rbln-npu-operator/pkg/internal/node/rsmd/wire"
	"rbln-npu-operator/pkg/internal/npu"
)

func TestUnitsAndGaps(t *testing.T) {
	nan := float32(math.NaN())
	idle := npu.Reading{Celsius: new(41.3), CardWatts: new(36.5), MemoryUsed: new(0.0), MemoryTotal: new(140.0 * (1 << 30)), Utilization: new(0.0)}
	for name, test := range map[string]struct {
		info *wire.DeviceInfo
		want npu.Reading
	}{
		"new units":         {&wire.DeviceInfo{Temperature: 41300, Watt: 36500000, TotalMem: 140}, idle},
		"old units":         {&wire.DeviceInfo{Temperature: 41.3, Watt: 36.5, TotalMem: 140}, idle},
		"mixed units":       {&wire.DeviceInfo{Temperature: 41300, Watt: 36.5, TotalMem: 140}, idle},
		"a large old card":  {&wire.DeviceInfo{Watt: 1200, Utilization: 100}, npu.Reading{CardWatts: new(1200.0), Utilization: new(100.0)}},
		"virtual function":  {&wire.DeviceInfo{TotalMem: 140}, npu.Reading{MemoryUsed: idle.MemoryUsed, MemoryTotal: idle.MemoryTotal, Utilization: new(0.0)}},
		"failed":            {info: &wire.DeviceInfo{Temperature: 41300, ErrStatus: wire.Status_FAILED}},
		"unknown status":    {info: &wire.DeviceInfo{Temperature: 41300, ErrStatus: 7}},
		"nothing read":      {info: &wire.DeviceInfo{}},
		"fits neither unit": {info: &wire.DeviceInfo{Temperature: 255, Watt: 65535, Utilization: 255}},
		"not numbers":       {info: &wire.DeviceInfo{Temperature: nan, Watt: float32(math.Inf(1)), TotalMem: nan, UsedMem: -1, Utilization: nan}},
	} {
		if diff := cmp.Diff(test.want, readingOf(test.info)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestAddress(t *testing.T) {
	for given, want := range map[Daemon]string{"10.0.0.1": "10.0.0.1:50051", "fd00::1": "[fd00::1]:50051", "[::1]": "[::1]:50051", "node:1": "node:1"} {
		if got := given.address(); got != want {
			t.Errorf("%s gives %s, want %s", given, got, want)
		}
	}
}
