package config

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1beta1"
)

func TestActivePolicy(t *testing.T) {
	policy := func(name string, created int64, deleted *metav1.Time) v1beta1.RBLNClusterPolicy {
		return v1beta1.RBLNClusterPolicy{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Unix(created, 0), DeletionTimestamp: deleted}}
	}
	policies := []v1beta1.RBLNClusterPolicy{policy("leaving", 1, new(metav1.Now())), policy("a", 3, nil), policy("c", 2, nil), policy("b", 2, nil)}
	if got := ActivePolicy(policies[:1]); got != nil {
		t.Errorf("%s is active while it is being deleted", got.Name)
	}
	for range policies {
		policies = append(policies[1:], policies[0])
		if got := ActivePolicy(policies).Name; got != "b" {
			t.Errorf("active = %s, want b", got)
		}
	}
}
