package config

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// MetricsService names the Service of the agents' metrics.
	MetricsService = "rbln-metrics-exporter-service"

	maxTerms = 256
)

// AgentComponents returns the pod settings of the vendor's components whose jobs the agent does, in rising order of
// precedence. A component that is turned off is left out.
func AgentComponents(spec *v1beta1.RBLNClusterPolicySpec) []v1beta1.Component {
	all := []v1beta1.Component{{ImagePullSecrets: spec.Validator.ImagePullSecrets, Resources: spec.Validator.Resources}}
	add := func(enabled *bool, component v1beta1.Component) {
		if ptr.Deref(enabled, true) {
			all = append(all, component)
		}
	}
	exporter, discovery := spec.MetricsExporter.Component, spec.NPUFeatureDiscovery.Component
	// The affinities of the exporter and of feature discovery never decided where NPUs are offered.
	exporter.Affinity, discovery.Affinity = nil, nil
	vfio, deviceConfig, sandbox := spec.VFIOManager.Component, spec.DeviceConfigManager.Component, spec.SandboxDevicePlugin.Component
	// The affinities of the VM components would take the agent off the container nodes.
	vfio.Affinity, deviceConfig.Affinity, sandbox.Affinity = nil, nil, nil
	add(new(hasVFIOManager(spec)), vfio)
	add(&spec.DeviceConfigManager.Enabled, deviceConfig)
	add(new(HasSandboxPlugin(spec)), sandbox)
	add(spec.MetricsExporter.Enabled, exporter)
	add(spec.NPUFeatureDiscovery.Enabled, discovery)
	add(spec.ContainerToolkit.Enabled, spec.ContainerToolkit.Component)
	add(spec.DRAKubeletPlugin.Enabled, spec.DRAKubeletPlugin.Component)
	add(spec.DevicePlugin.Enabled, spec.DevicePlugin.Component)
	return all
}

// AgentTolerations returns the tolerations of the agent's pods. The startup taint is tolerated whoever is to remove
// that taint, since only the agent can make a node's NPUs usable.
func AgentTolerations(spec *v1beta1.RBLNClusterPolicySpec) []corev1.Toleration {
	all := slices.Clone(spec.PodDefaults.Tolerations)
	for _, component := range AgentComponents(spec) {
		for _, toleration := range component.Tolerations {
			if !slices.ContainsFunc(all, func(t corev1.Toleration) bool { return equality.Semantic.DeepEqual(t, toleration) }) {
				all = append(all, toleration)
			}
		}
	}
	return append(all,
		UpgradeToleration,
		corev1.Toleration{Key: v1beta1.StartupTaint, Operator: corev1.TolerationOpExists},
		corev1.Toleration{Key: rbln.RestartTaint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
		corev1.Toleration{Key: rbln.ReservedTaint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
	)
}

// AgentScope returns the terms that select the nodes on which the agent is wanted. Such a node is not skipped, and
// matches agent.nodeSelector and every component's affinity. Each term also has the extra requirements. The spec must
// have passed Validate.
func AgentScope(spec *v1beta1.RBLNClusterPolicySpec, extra ...corev1.NodeSelectorRequirement) []corev1.NodeSelectorTerm {
	notSkipped := corev1.NodeSelectorRequirement{Key: SkipLabel, Operator: corev1.NodeSelectorOpNotIn, Values: []string{"true"}}
	common := append(slices.Clone(extra), notSkipped)
	for _, key := range slices.Sorted(maps.Keys(spec.Agent.NodeSelector)) {
		values := []string{spec.Agent.NodeSelector[key]}
		common = append(common, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values})
	}
	terms := []corev1.NodeSelectorTerm{{MatchExpressions: common}}
	for _, alternatives := range requiredTerms(spec) {
		var both []corev1.NodeSelectorTerm
		for _, a := range terms {
			for _, b := range alternatives {
				if len(b.MatchExpressions)+len(b.MatchFields) > 0 { // An empty term matches no node.
					both = append(both, corev1.NodeSelectorTerm{
						MatchExpressions: slices.Concat(a.MatchExpressions, b.MatchExpressions),
						MatchFields:      slices.Concat(a.MatchFields, b.MatchFields),
					})
				}
			}
		}
		terms = both
	}
	return terms
}

// InScope says whether the agent is wanted on a node. The spec has passed Validate.
func InScope(spec *v1beta1.RBLNClusterPolicySpec, node *corev1.Node) bool {
	selector, err := nodeaffinity.NewNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: AgentScope(spec)})
	return err != nil || selector.Match(node)
}

// requiredTerms returns the different required node affinities of the components.
func requiredTerms(spec *v1beta1.RBLNClusterPolicySpec) (all [][]corev1.NodeSelectorTerm) {
	for _, component := range AgentComponents(spec) {
		if component.Affinity == nil || component.Affinity.NodeAffinity == nil {
			continue
		}
		required := component.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		if required == nil || len(required.NodeSelectorTerms) == 0 {
			continue
		}
		isSame := func(terms []corev1.NodeSelectorTerm) bool {
			return equality.Semantic.DeepEqual(terms, required.NodeSelectorTerms)
		}
		if !slices.ContainsFunc(all, isSame) {
			all = append(all, required.NodeSelectorTerms)
		}
	}
	return all
}

func validateScope(spec *v1beta1.RBLNClusterPolicySpec) error {
	count := 1
	for _, terms := range requiredTerms(spec) {
		count *= len(terms)
		if count > maxTerms {
			return fmt.Errorf("the components' node affinities combine into more than %d terms: give them all the same one", maxTerms)
		}
	}
	if _, err := nodeaffinity.NewNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: AgentScope(spec)}); err != nil {
		return fmt.Errorf("agent.nodeSelector or a component's affinity is not valid: %w", err)
	}
	return nil
}
