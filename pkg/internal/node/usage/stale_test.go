package usage

import (
	"testing"

	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

// A container would be stopped for a group that only seems to lack one of its chips.
func TestIncompleteReportPlacesNoChips(t *testing.T) {
	const own, other = npu.Address("0000:03:00.0"), npu.Address("0000:04:00.0")
	for name, c := range map[string]struct {
		devices []smi.Device
		want    bool
	}{
		"complete":                {[]smi.Device{{Address: own, Group: 1}, {Address: other, Group: smi.Unknown}}, true},
		"the chip is not listed":  {[]smi.Device{{Address: other}}, false},
		"its group is not given":  {[]smi.Device{{Address: own, Group: smi.Unknown}}, false},
		"a member has no address": {[]smi.Device{{Address: own, Group: 1}, {Group: 1}}, false},
	} {
		if got := placesAll(smi.Report{Devices: c.devices}, npu.Set{own}); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
