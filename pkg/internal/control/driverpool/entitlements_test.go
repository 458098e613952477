package driverpool

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
)

func TestEntitlementMounts(t *testing.T) {
	plain := []string{"/etc/pki/entitlement", "/etc/rhsm", "/etc/yum.repos.d"}
	secrets := []string{"/var/run/secrets/etc-pki-entitlement", "/var/run/secrets/rhsm", "/etc/yum.repos.d"}
	for _, tc := range []struct {
		os        string
		openShift bool
		want      []string
	}{
		{"ubuntu", false, nil},
		{"rhel", false, plain},
		{"rhel", true, secrets},
		{"rhcos", true, secrets},
		{"fedora", true, nil},
	} {
		b := daemonSetBuilder{Options: Options{OpenShift: tc.openShift}, driver: &v1alpha1.RBLNDriver{}, defaults: &v1beta1.PodDefaults{}}
		var got []string
		for _, mount := range b.driverSet("pool", platform{OS: tc.os}).Spec.Template.Spec.Containers[0].VolumeMounts {
			if mount.ReadOnly {
				got = append(got, mount.MountPath)
			}
		}
		if diff := cmp.Diff(tc.want, got); diff != "" {
			t.Errorf("%+v: read-only mounts (-want +got):\n%s", tc, diff)
		}
	}
}
