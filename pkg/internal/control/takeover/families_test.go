package takeover

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/rbln"
)

func TestTheVendorsDefaultInstances(t *testing.T) {
	type drivers = []v1alpha1.RBLNDriver
	driver := func(name, version string, selector map[string]string) v1alpha1.RBLNDriver {
		return v1alpha1.RBLNDriver{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.RBLNDriverSpec{Version: version, NodeSelector: selector}}
	}
	fallback := driver("rbln-driver", "3.2.2", nil)
	atom := driver("rbln-driver-atom", "3.4.1", map[string]string{config.FamilyLabel: "atom"})
	rebel := driver("rbln-driver-rebel100", "3.7.0", map[string]string{config.FamilyLabel: "rebel100"})
	for _, tc := range []struct {
		name, owner, deploy string
		theirs, ours        drivers
		want                string
	}{
		{"named in the values", rebel.Name, "true", drivers{atom, rebel}, drivers{fallback, atom, rebel}, ""},
		{"left to the vendor's default", rebel.Name, "true", drivers{atom, rebel}, drivers{fallback, atom}, `driver.instances.rebel100.image.tag to "3.7.0"`},
		{"another family's is left out", rebel.Name, "true", drivers{atom, rebel}, drivers{fallback, rebel}, ""},
		{"dropped with null", "", "true", drivers{atom}, drivers{fallback, atom}, "set driver.deployDefault=false"},
		{"dropped, with no default driver", "", "true", drivers{atom}, drivers{atom}, ""},
		{"the host's own driver", "", config.PreInstalled, drivers{atom}, drivers{fallback, atom}, ""},
		{"drivers are turned on with the takeover", "", "true", nil, drivers{fallback}, ""},
	} {
		planned := plannedUpgrade{rules: config.Rules{Spec: &v1beta1.RBLNClusterPolicySpec{}}, drivers: tc.ours, vendorDrivers: tc.theirs}
		idle := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "npu", Labels: map[string]string{
			config.FamilyLabel: "rebel100", driverpool.OwnerLabel: tc.owner, rbln.DeployPrefix + "driver": tc.deploy,
		}}}
		if got := strings.Join(planned.problemsOn(idle, nil, nil), "\n"); !strings.Contains(got, tc.want) || tc.want == "" && got != "" {
			t.Errorf("%s: %q, want %q", tc.name, got, tc.want)
		}
	}
}
