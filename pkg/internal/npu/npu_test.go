package npu

import (
	"slices"
	"testing"
)

func TestNames(t *testing.T) {
	for text, name := range map[string]string{"0000:E3:00.0\n": "npu-0000-e3-00-0", "10000:05:1f.7": "npu-10000-05-1f-7"} {
		address, err := ParseAddress(text)
		back, backErr := ParseName(name)
		if err != nil || backErr != nil || address.Name() != name || back != address {
			t.Errorf("%q is %q (%v), named %q; %q is %q (%v)", text, address, err, address.Name(), name, back, backErr)
		}
	}
	for _, text := range []string{"", "rbln0", "05:00.0", "0000:05:00.8", "../0000:05:00.0", "npu-0000-05-00"} {
		_, addressErr := ParseAddress(text)
		_, nameErr := ParseName(text)
		if addressErr == nil || nameErr == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestOrder(t *testing.T) {
	devices := []Device{
		{Address: "0000:01:00.0", NUMA: 1, Serial: "N/A"},
		{Address: "0000:02:00.0", NUMA: 0, Serial: "11", Bridges: []Address{"0000:00:01.0"}},
		{Address: "0000:03:00.0", NUMA: 0, Serial: "0000", Bridges: []Address{"0000:00:01.0"}},
		{Address: "0000:04:00.0", NUMA: 0, Serial: "0000", Bridges: []Address{"0000:00:02.0"}},
		{Address: "0000:05:00.0", NUMA: 0, Serial: "11", Bridges: []Address{"0000:00:01.0"}},
		{Address: "0000:06:00.0", NUMA: 0, Serial: "22", Bridges: []Address{"0000:00:01.0"}},
	}
	Order(devices)
	var got []string
	for i, device := range devices {
		got = append(got, string(device.Address[5:7]))
		if device.Position != i {
			t.Errorf("%s has position %d at index %d", device.Address, device.Position, i)
		}
	}
	// A card's chips, then their bridge, then their NUMA node. A serial of zeros is no card.
	if want := []string{"02", "05", "03", "06", "04", "01"}; !slices.Equal(got, want) {
		t.Errorf("buses = %v, want %v", got, want)
	}
}
