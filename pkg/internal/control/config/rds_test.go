package config

import (
	"strings"
	"testing"

	"rbln-npu-operator/pkg/apis/v1beta1"
)

func TestRefusedDrives(t *testing.T) {
	drive := func(address string) []v1beta1.RDSNode {
		return []v1beta1.RDSNode{{NodeName: "a", TargetBDFs: []string{address}}}
	}
	for want, rds := range map[string]v1beta1.RDS{
		`drive "08:00.0"`:           {DeviceSelection: drive("08:00.0")},
		`drive ""`:                  {DeviceSelection: drive("")},
		`drive "0000:08:00.0\" ; x`: {DeviceSelection: drive(`0000:08:00.0" ; x`)},
		"node a twice":              {DeviceSelection: []v1beta1.RDSNode{{NodeName: "a"}, {NodeName: "A"}}},
		`nodeName "*"`:              {DeviceSelection: []v1beta1.RDSNode{{NodeName: "*"}}},
		`namespaces has "a,b"`:      {Namespaces: []string{"a,b"}},
	} {
		rds.Enabled = true
		if err := Validate(&v1beta1.RBLNClusterPolicySpec{RDS: rds}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
