package main

import (
	"strings"
	"testing"

	"rbln-npu-operator/tests/sim"
)

func TestNodesWith(t *testing.T) {
	nodes, err := nodesWith("CA25", "cr13:No-Driver", "none")
	if err != nil {
		t.Fatal(err)
	}
	if nodes[0].Hardware.Driver != sim.DriverHost || nodes[1].Hardware.Driver != sim.DriverNone || nodes[2].Hardware != nil {
		t.Errorf("got %+v, want a node with a driver, one without, and one without NPUs", nodes)
	}
	for _, bad := range []string{"ca99", "ca25:driverless", "none:no-driver"} {
		if _, err := nodesWith(bad); err == nil || !strings.Contains(err.Error(), bad) {
			t.Errorf("%s gave %v, want an error that names it", bad, err)
		}
	}
}
