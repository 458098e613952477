package metrics

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"rbln-npu-operator/pkg/internal/npu"
)

func TestOneSeriesForEachFaultyCard(t *testing.T) {
	var chips []Chip
	for i, card := range []string{"held", "held", "held", "idle", "idle", "drained", "drained-held"} {
		device := npu.Device{Address: npu.Address(fmt.Sprint(i)), Serial: card, Problem: "gone"}
		chips = append(chips, Chip{Device: device, Label: fmt.Sprint("rbln", i), State: Faulty, OutOfService: strings.HasPrefix(card, "drained")})
	}
	chips[4].State = Held
	s := &scrape{}
	s.addCardFaults(chips, map[npu.Address]User{"1": {"a", "x", ""}, "2": {"b", "y", ""}, "4": {"c", "unhurt", ""}, "6": {"d", "z", ""}})
	registry := prometheus.NewRegistry()
	registry.MustRegister(s)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, series := range families[0].Metric {
		labels := map[string]string{}
		for _, label := range series.Label {
			labels[label.GetName()] = label.GetValue()
		}
		got = append(got, fmt.Sprintf("%s %s %s [%s] %v",
			labels["sid"], labels["name"], labels["reason"], labels["holders"], series.Gauge.GetValue()))
	}
	if want := "idle rbln3 gone [] 1; held rbln1 gone [a/x] 3; held rbln2 gone [b/y] 3; drained-held rbln6 gone [d/z] 1"; strings.Join(got, "; ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
