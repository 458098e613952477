package policy

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/prose"
)

// unusedAnnotation is set by the chart. It lists the values that the chart's notes warn of and that the spec does not
// show.
const unusedAnnotation = "rebellions.ai/unused-values"

// reportWarnings repeats the chart's notes, which nobody sees under GitOps.
func reportWarnings(status *v1beta1.RBLNClusterPolicyStatus, policy *v1beta1.RBLNClusterPolicy) {
	if unused := unusedSettings(policy); len(unused) > 0 {
		setCondition(status, v1beta1.PolicySettingsInEffect, false, "SettingsWithoutEffect",
			"these are set and have no effect (docs/reference/values.md says why): "+strings.Join(unused, ", "))
	} else {
		setCondition(status, v1beta1.PolicySettingsInEffect, true, "AllInEffect", "nothing is set that this release ignores")
	}
	switch policy.Annotations[config.AdmissionAnnotation] {
	case "true":
		setCondition(status, v1beta1.PolicyAgentsConfined, true, "AdmissionPolicyOn",
			"the chart has the admission policy that confines each agent to its own node")
	case "false":
		setCondition(status, v1beta1.PolicyAgentsConfined, false, "AdmissionPolicyOff",
			"the admission policy is off (it needs Kubernetes 1.30 or later), "+
				"so one node's agent can write the ResourceSlices and the RBLNNode status of any other")
	default:
		meta.RemoveStatusCondition(&status.Conditions, v1beta1.PolicyAgentsConfined)
	}
}

func setCondition(status *v1beta1.RBLNClusterPolicyStatus, kind string, holds bool, reason, message string) {
	condition := metav1.Condition{
		Type: kind, Status: metav1.ConditionFalse, ObservedGeneration: status.ObservedGeneration,
		Reason: reason, Message: prose.Shorten(message, maxMessageLength),
	}
	if holds {
		condition.Status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&status.Conditions, condition)
}

// unusedSettings names what the chart has listed and, by the same names, what a policy written by hand sets in vain.
func unusedSettings(policy *v1beta1.RBLNClusterPolicy) []string {
	spec := &policy.Spec
	unused := strings.FieldsFunc(policy.Annotations[unusedAnnotation], func(r rune) bool { return r == ',' })
	note := func(name string, set bool) {
		if set {
			unused = append(unused, name)
		}
	}
	for name, component := range map[string]v1beta1.Component{
		"devicePlugin": spec.DevicePlugin.Component, "draKubeletPlugin": spec.DRAKubeletPlugin.Component,
		"containerToolkit": spec.ContainerToolkit.Component, "npuFeatureDiscovery": spec.NPUFeatureDiscovery.Component,
		"metricsExporter": spec.MetricsExporter.Component, "sandboxDevicePlugin": spec.SandboxDevicePlugin.Component,
		"vfioManager": spec.VFIOManager.Component, "deviceConfigManager": spec.DeviceConfigManager.Component,
		"validator": {
			ImageSpec: spec.Validator.ImageSpec, Resources: spec.Validator.Resources, UpdateStrategy: spec.Validator.UpdateStrategy,
		},
	} {
		note(name+".image", component.ImageSpec != v1beta1.ImageSpec{})
		note(name+".resources.limits", component.Resources != nil && len(component.Resources.Limits) > 0)
		pacesAgent := name == "devicePlugin" || name == "draKubeletPlugin"
		strategy := ptr.Deref(component.UpdateStrategy, appsv1.DaemonSetUpdateStrategy{})
		note(name+".updateStrategy", !pacesAgent && strategy != appsv1.DaemonSetUpdateStrategy{})
	}
	for name, affinity := range map[string]*corev1.Affinity{
		"npuFeatureDiscovery": spec.NPUFeatureDiscovery.Affinity, "metricsExporter": spec.MetricsExporter.Affinity,
		"sandboxDevicePlugin": spec.SandboxDevicePlugin.Affinity, "vfioManager": spec.VFIOManager.Affinity,
		"deviceConfigManager": spec.DeviceConfigManager.Affinity,
	} {
		note(name+".affinity", !equality.Semantic.DeepEqual(ptr.Deref(affinity, corev1.Affinity{}), corev1.Affinity{}))
	}
	manager := ptr.Deref(spec.VFIOManager.DriverManager, v1beta1.VFIODriverManager{})
	note("vfioManager.driverManager", manager.ImageSpec != v1beta1.ImageSpec{} || len(manager.Env) > 0)
	note("deviceConfigManager.env", len(spec.DeviceConfigManager.Env) > 0)
	note("deviceConfigManager.logging", ptr.Deref(spec.DeviceConfigManager.Logging, v1beta1.Logging{}) != v1beta1.Logging{})
	if upgrade := spec.Driver.UpgradePolicy; upgrade != nil && upgrade.Reboot != nil {
		note("driver.upgradePolicy.reboot.image", ptr.Deref(upgrade.Reboot.Image, v1beta1.ImageSpec{}) != v1beta1.ImageSpec{})
	}
	for _, source := range envSources(spec) {
		for _, variable := range source.variables {
			note(source.field+"."+variable.Name, config.ManagesEnv(variable.Name))
		}
	}
	slices.Sort(unused)
	return slices.Compact(unused)
}
