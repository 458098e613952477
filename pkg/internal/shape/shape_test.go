package shape_test

import (
	"strings"
	"testing"

	"rbln-npu-operator/pkg/internal/shape"
)

func TestNames(t *testing.T) {
	for typed, want := range map[shape.Shape]string{
		{NPUs: 1}:                                             "npu-1",
		{NPUs: 8, Product: " rbln-Ca25\r"}:                    "npu-8-rbln-ca25",
		{NPUs: 32, Family: "ATOM"}:                            "npu-32-atom",
		{NPUs: 2, Product: " ", Family: ""}:                   "npu-2",
		{NPUs: 4, Family: "atom", NICs: shape.NICs{Count: 2}}: "npu-4-atom-nic-2",
	} {
		if s, err := typed.Normal(); err != nil || s.Name() != want {
			t.Errorf("%+v is named %q (%v), want %q", typed, s.Name(), err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for typed, want := range map[shape.Shape]string{
		{NPUs: 0}:  "1, 2, 4, 8, 16 or 32",
		{NPUs: 12}: "not 12",
		{NPUs: 4, Product: "RBLN-CA25", Family: "atom"}: "one of the two",
		{NPUs: 4, Product: `RBLN-CA25" || true || "`}:   "not a product",
		{NPUs: 4, Family: "rebel"}:                      "atom or rebel100",
	} {
		if _, err := typed.Normal(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gives %v, want an error with %q", typed, err, want)
		}
	}
}
