package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
)

// The vendor runs a pod for each component, where we run a single agent pod. This file merges the components' settings,
// as docs/reference/reference.md states.

func podMetadata(spec *v1beta1.RBLNClusterPolicySpec, selector map[string]string) metav1.ObjectMeta {
	merged := metav1.ObjectMeta{Labels: spec.PodDefaults.Labels, Annotations: spec.PodDefaults.Annotations}
	for _, component := range config.AgentComponents(spec) {
		merged.Labels = labels.Merge(merged.Labels, component.Labels)
		merged.Annotations = labels.Merge(merged.Annotations, component.Annotations)
	}
	merged.Labels = labels.Merge(merged.Labels, selector)
	return merged
}

func pullSecrets(spec *v1beta1.RBLNClusterPolicySpec, own []string) (secrets []corev1.LocalObjectReference) {
	names := slices.Clone(own)
	for _, component := range config.AgentComponents(spec) {
		names = append(names, component.ImagePullSecrets...)
	}
	for i, name := range names {
		if name != "" && slices.Index(names, name) == i {
			secrets = append(secrets, corev1.LocalObjectReference{Name: name})
		}
	}
	return secrets
}

// affinity returns the agent's affinity, which includes agent.nodeSelector. As the pod's nodeSelector, that setting
// would take the agent off a node that still has holders.
func affinity(spec *v1beta1.RBLNClusterPolicySpec) *corev1.Affinity {
	mayHaveNPUs := corev1.NodeSelectorRequirement{
		Key: config.PresentLabel, Operator: corev1.NodeSelectorOpNotIn, Values: []string{"false"},
	}
	hasAgent := corev1.NodeSelectorRequirement{Key: config.AgentLabel, Operator: corev1.NodeSelectorOpIn, Values: []string{"true"}}
	terms := config.AgentScope(spec, mayHaveNPUs)
	terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{hasAgent}})
	merged := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms},
	}}
	// Preferences are left out: a DaemonSet's pod has one node to choose from.
	var near, apart []corev1.PodAffinityTerm
	for _, component := range config.AgentComponents(spec) {
		given := ptr.Deref(component.Affinity, corev1.Affinity{})
		if given.PodAffinity != nil {
			near = append(near, given.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution...)
		}
		if given.PodAntiAffinity != nil {
			apart = append(apart, given.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution...)
		}
	}
	if len(near) > 0 {
		merged.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: near}
	}
	if len(apart) > 0 {
		merged.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: apart}
	}
	return merged
}

// resources takes no limit from a component: while the agent is throttled or killed, NPU pods can neither start nor stop.
func resources(spec *v1beta1.RBLNClusterPolicySpec) corev1.ResourceRequirements {
	own := ptr.Deref(spec.Agent.Resources, corev1.ResourceRequirements{})
	requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("64Mi")}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		var sum resource.Quantity
		for _, component := range config.AgentComponents(spec) {
			if component.Resources != nil {
				sum.Add(component.Resources.Requests[name])
			}
		}
		if sum.Cmp(requests[name]) > 0 {
			requests[name] = sum
		}
		if limit, limited := own.Limits[name]; limited && limit.Cmp(requests[name]) < 0 {
			requests[name] = limit
		}
	}
	maps.Copy(requests, own.Requests)
	return corev1.ResourceRequirements{Requests: requests, Limits: own.Limits}
}

// envSource is a list of variables and its field in the spec.
type envSource struct {
	field     string
	variables []corev1.EnvVar
}

// envSources returns the users' variables, in rising order of precedence.
func envSources(spec *v1beta1.RBLNClusterPolicySpec) []envSource {
	return []envSource{
		{"validator.env", spec.Validator.Env},
		{"validator.driver.env", ptr.Deref(spec.Validator.Driver, v1beta1.ValidatorCheck{}).Env},
		{"validator.toolkit.env", ptr.Deref(spec.Validator.Toolkit, v1beta1.ValidatorCheck{}).Env},
		{"containerToolkit.env", spec.ContainerToolkit.Env},
		{"agent.env", spec.Agent.Env},
	}
}

// settingsEnv returns the variables that stand for settings, and the users' own, which win. Each name is there once.
func settingsEnv(spec *v1beta1.RBLNClusterPolicySpec) (env []corev1.EnvVar) {
	setting := func(name, value string) {
		value = strings.TrimSpace(value)
		if value != "" {
			env = append(env, literal(name, value))
		}
	}
	logs := func(prefix string, logging *v1beta1.Logging) {
		if logging != nil {
			setting(prefix+"_LOG_LEVEL", logging.Level)
			setting(prefix+"_LOG_FORMAT", logging.Format)
		}
	}
	setting("OTLP_ENDPOINT", spec.DevicePlugin.OTLPEndpoint)
	setting("RBLN_CTK_DAEMON_REFRESH_INTERVAL", spec.ContainerToolkit.RefreshInterval)
	if spec.RDS.Enabled {
		setting("RDS_ENABLED", "true")
		setting("RDS_NAMESPACES", strings.Join(config.RDSNamespaces(&spec.RDS), ","))
	}
	plugin := ptr.Deref(spec.DevicePlugin.Logging, v1beta1.Logging{})
	if sandbox := spec.SandboxDevicePlugin.Logging; sandbox != nil && config.HasSandboxPlugin(spec) {
		// One part of the agent is both plugins.
		plugin = v1beta1.Logging{Level: cmp.Or(plugin.Level, sandbox.Level), Format: cmp.Or(plugin.Format, sandbox.Format)}
	}
	logs("RBLN_DEVICE_PLUGIN", &plugin)
	logs("RBLN_DRA_DRIVER", spec.DRAKubeletPlugin.Logging)
	logs("RBLN_NPU_FEATURE_DISCOVERY", spec.NPUFeatureDiscovery.Logging)
	logs("RBLN_METRICS_EXPORTER", spec.MetricsExporter.Logging)
	for _, source := range envSources(spec) {
		for _, variable := range source.variables {
			if !config.ManagesEnv(variable.Name) {
				env = append(slices.DeleteFunc(env, func(v corev1.EnvVar) bool { return v.Name == variable.Name }), variable)
			}
		}
	}
	return env
}

// literal keeps the kubelet from expanding $(NAME) in a value.
func literal(name, value string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, Value: strings.ReplaceAll(value, "$", "$$")}
}
