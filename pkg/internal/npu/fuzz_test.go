package npu

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

func FuzzParseAddress(f *testing.F) {
	for _, seed := range []string{"0000:05:00.0", " 0000:2A:00.7\r\n", "10000:e1:00.0", "05:00.0", "0000:05:00.8", "0000:05:00.0\n../x", "N/A", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		address, err := ParseAddress(text)
		if err != nil {
			return
		}
		if !strings.EqualFold(string(address), strings.TrimSpace(text)) {
			t.Fatalf("%q was read as %q", text, address)
		}
		if problems := validation.IsDNS1123Label(address.Name()); len(problems) > 0 {
			t.Fatalf("%q cannot name a device: %v", address.Name(), problems)
		}
		if back, err := ParseName(address.Name()); err != nil || back != address {
			t.Fatalf("the name of %q leads to %q (%v)", address, back, err)
		}
	})
}

// FuzzParseName checks that no device has two names.
func FuzzParseName(f *testing.F) {
	for _, seed := range []string{"npu-0000-05-00-0", "npu-10000-e1-00-7", "npu-0000-2A-00-0", "npu-0000-05-00-0\n", "x/npu-0000-05-00-0", "rbln0", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		address, err := ParseName(name)
		if err != nil {
			return
		}
		if parsed, err := ParseAddress(string(address)); err != nil || parsed != address || address.Name() != name {
			t.Fatalf("%q was read as %q, whose name is %q (%v)", name, address, address.Name(), err)
		}
	})
}
