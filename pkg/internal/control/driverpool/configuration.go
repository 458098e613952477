package driverpool

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
)

// configuration is the cached custom resources, which nobody may change.
type configuration struct {
	policy  *v1beta1.RBLNClusterPolicy
	drivers []v1alpha1.RBLNDriver
}

func readConfiguration(ctx context.Context, c client.Reader) (configuration, error) {
	var policies v1beta1.RBLNClusterPolicyList
	if err := c.List(ctx, &policies, client.UnsafeDisableDeepCopy); err != nil {
		return configuration{}, fmt.Errorf("list policies: %w", err)
	}
	var drivers v1alpha1.RBLNDriverList
	if err := c.List(ctx, &drivers, client.UnsafeDisableDeepCopy); err != nil {
		return configuration{}, fmt.Errorf("list RBLNDrivers: %w", err)
	}
	return configuration{config.ActivePolicy(policies.Items), drivers.Items}, nil
}

// fingerprint changes with the spec of any driver, and with the policy's, which lists the drives for RDS.
func (c configuration) fingerprint() string {
	parts := make([]string, len(c.drivers))
	for i := range c.drivers {
		parts[i] = string(c.drivers[i].UID) + strconv.FormatInt(c.drivers[i].Generation, 10)
	}
	if c.policy != nil {
		parts = append(parts, string(c.policy.UID)+strconv.FormatInt(c.policy.Generation, 10))
	}
	slices.Sort(parts)
	return digest(parts...)
}
