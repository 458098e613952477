package config

import (
	"cmp"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1beta1"
)

// strategySource is an update strategy and the name of its block in the spec.
type strategySource struct {
	block    string
	strategy appsv1.DaemonSetUpdateStrategy
}

// strategySources returns the strategies that pace the agent's restarts, the strongest first. Of the vendor's components
// only the two plugins count: a pace that suits the exporter, such as all nodes at once, would keep NPU pods from starting.
func strategySources(spec *v1beta1.RBLNClusterPolicySpec) (sources []strategySource) {
	add := func(block string, enabled *bool, strategy *appsv1.DaemonSetUpdateStrategy) {
		if strategy != nil && ptr.Deref(enabled, true) {
			sources = append(sources, strategySource{block, *strategy})
		}
	}
	add("agent", new(true), spec.Agent.UpdateStrategy)
	add("devicePlugin", spec.DevicePlugin.Enabled, spec.DevicePlugin.UpdateStrategy)
	add("draKubeletPlugin", spec.DRAKubeletPlugin.Enabled, spec.DRAKubeletPlugin.UpdateStrategy)
	return sources
}

// AgentUpdateStrategy returns the strategy of the agent's DaemonSet. It never names a surge: a node's ledger must have
// one writer, and Kubernetes 1.20 does not know the field.
func AgentUpdateStrategy(spec *v1beta1.RBLNClusterPolicySpec) appsv1.DaemonSetUpdateStrategy {
	var kind appsv1.DaemonSetUpdateStrategyType
	var unavailable *intstr.IntOrString
	for _, source := range strategySources(spec) {
		kind = cmp.Or(kind, source.strategy.Type)
		if rolling := source.strategy.RollingUpdate; rolling != nil {
			unavailable = cmp.Or(unavailable, rolling.MaxUnavailable)
		}
	}
	if kind == appsv1.OnDeleteDaemonSetStrategyType {
		return appsv1.DaemonSetUpdateStrategy{Type: kind}
	}
	return appsv1.DaemonSetUpdateStrategy{
		Type:          appsv1.RollingUpdateDaemonSetStrategyType,
		RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(ptr.Deref(unavailable, intstr.FromString("10%")))},
	}
}

func validateStrategies(spec *v1beta1.RBLNClusterPolicySpec) error {
	for _, source := range strategySources(spec) {
		kind := source.strategy.Type
		if kind != "" && kind != appsv1.RollingUpdateDaemonSetStrategyType && kind != appsv1.OnDeleteDaemonSetStrategyType {
			return fmt.Errorf("%s.updateStrategy.type must be RollingUpdate or OnDelete, not %q", source.block, kind)
		}
		rolling := source.strategy.RollingUpdate
		if rolling != nil && rolling.MaxSurge != nil && strings.TrimSuffix(rolling.MaxSurge.String(), "%") != "0" {
			return fmt.Errorf("%s.updateStrategy.rollingUpdate.maxSurge must be 0: two agents on a node could hand out an NPU twice",
				source.block)
		}
	}
	return nil
}
