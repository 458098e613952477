package control_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/lab/tools"
)

func unusedIn(policy *v1beta1.RBLNClusterPolicy) []string {
	_, list, _ := strings.Cut(meta.FindStatusCondition(policy.Status.Conditions, v1beta1.PolicySettingsInEffect).Message, ": ")
	return strings.Split(list, ", ")
}

func envOf(container corev1.Container) map[string]string {
	env := map[string]string{}
	for _, variable := range container.Env {
		env[variable.Name] = variable.Value
	}
	return env
}

// TestVendorContract follows values and resources that were written for the vendor's chart to the agent's DaemonSet.
func TestVendorContract(t *testing.T) {
	t.Parallel()
	s := newSite(t, tools.DefaultKubernetes)
	s.startController(t)
	if policy := s.awaitPolicy(t, policyName, "NoRBLNNodesDiscovered"); !meta.IsStatusConditionTrue(policy.Status.Conditions, v1beta1.PolicySettingsInEffect) || strings.Contains(s.notes, "no effect") {
		t.Errorf("the defaults are warned of: %+v\n%s", policy.Status.Conditions, s.notes)
	}
	upgrade := func(t *testing.T, args ...string) *v1beta1.RBLNClusterPolicy {
		var noted []string
		for _, line := range regexp.MustCompile(`(?m)^  - (\S+) \(`).FindAllStringSubmatch(s.helm(t, "upgrade", args...), -1) {
			noted = append(noted, line[1])
		}
		policy := s.awaitPolicy(t, policyName, "NoRBLNNodesDiscovered")
		if diff := cmp.Diff(noted, unusedIn(policy)); diff != "" || !slices.Contains(noted, "devicePlugin.image") {
			t.Errorf("values without effect: %v (-notes +status):\n%s", noted, diff)
		}
		return policy
	}

	t.Run("every key", func(t *testing.T) {
		upgrade(t, "-f", "../../../tests/chart/testdata/every-key.yaml")
		set := agentSet()
		s.await(t, set, func() bool { return set.Spec.Template.Labels["example.com/team"] == "ml" })
		pod := set.Spec.Template
		container := pod.Spec.Containers[0]
		var tolerated []string
		for _, toleration := range pod.Spec.Tolerations {
			tolerated = append(tolerated, strings.TrimPrefix(toleration.Key, "example.com/"))
		}
		got := envOf(container)
		got["labels"], got["annotations"] = fmt.Sprint(pod.Labels), fmt.Sprint(pod.Annotations)
		got["tolerations"], got["secrets"] = fmt.Sprint(tolerated), fmt.Sprint(pod.Spec.ImagePullSecrets)
		got["priority"], got["unavailable"] = pod.Spec.PriorityClassName, set.Spec.UpdateStrategy.RollingUpdate.MaxUnavailable.String()
		got["resources"] = fmt.Sprint(container.Resources.Requests.Cpu(), container.Resources.Requests.Memory(), container.Resources.Limits.Cpu(), container.Resources.Limits.Memory())
		for name, want := range map[string]string{
			"labels": "map[app.kubernetes.io/component:rbln-node app.kubernetes.io/name:rbln-npu-operator " +
				"example.com/config:yes example.com/discovery:yes example.com/dra:yes example.com/exporter:yes example.com/sandbox:yes " +
				"example.com/team:ml example.com/toolkit:yes example.com/vfio:yes]",
			"annotations": "map[example.com/config:noted example.com/discovery:noted example.com/dra:noted example.com/exporter:noted example.com/owner:platform " +
				"example.com/sandbox:noted example.com/toolkit:noted example.com/vfio:noted]",
			"tolerations": "[npu vfio config sandbox exporter discovery toolkit dra rebellions.ai/npu-driver-upgrade rebellions.ai/npu-not-ready " +
				"rebellions.ai/npu-agent-restart rebellions.ai/npu-reserved]",
			"secrets":  "[{validator-cred} {vfio-cred} {config-cred} {sandbox-cred} {exporter-cred} {discovery-cred} {toolkit-cred} {dra-cred}]",
			"priority": "system-cluster-critical", "unavailable": "2", "resources": "160m 96Mi 0 1Gi",

			"CONTAINER_TOOLKIT": "true", "RBLN_CTK_DAEMON_REFRESH_INTERVAL": "2s", "HEALTHCHECK_PORT": "51516", "OTEL_SERVICE_NAME": "npu",
			"RBLN_DRA_DRIVER_LOG_LEVEL": "debug", "RBLN_DEVICE_PLUGIN_LOG_FORMAT": "text", "RBLN_NPU_FEATURE_DISCOVERY_LOG_LEVEL": "debug",
			"RBLN_METRICS_EXPORTER_LOG_LEVEL": "debug", "RBLN_METRICS_EXPORTER_LOG_FORMAT": "text",
			"EXAMPLE_TOOLKIT": "1", "EXAMPLE_VALIDATOR": "1", "EXAMPLE_DRIVER_CHECK": "1", "EXAMPLE_TOOLKIT_CHECK": "1",
		} {
			if got[name] != want {
				t.Errorf("%s = %s, want %s", name, got[name], want)
			}
		}
		if s.agentRunsOn(t, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelOSStable: "linux", "example.com/retired": ""}}}) {
			t.Error("the components' affinity does not restrict the agent")
		}
	})

	t.Run("the vendor's defaults", func(t *testing.T) {
		policy := upgrade(t, "-f", "testdata/vendor-values.yaml", "--set", "admissionPolicy.enabled=false,containerToolkit.enabled=false,agent.updateStrategy.type=OnDelete")
		if policy.Status.API.Default != "device-plugin" || !meta.IsStatusConditionFalse(policy.Status.Conditions, v1beta1.PolicyAgentsConfined) {
			t.Errorf("status: %+v", policy.Status)
		}
		set := agentSet()
		s.await(t, set, func() bool { return set.Spec.UpdateStrategy.Type == "OnDelete" })
		if env := envOf(set.Spec.Template.Spec.Containers[0]); env["CONTAINER_TOOLKIT"] != "false" || strings.Contains(fmt.Sprint(env), "_LOG_") {
			t.Errorf("environment: %v", env)
		}
	})

	t.Run("the values of chart 0.7", func(t *testing.T) {
		policy := upgrade(t, "-f", "testdata/vendor-values-0.7.yaml")
		if !policy.Spec.DeviceConfigManager.Enabled || !slices.Contains(unusedIn(policy), "metricsExporter.updateStrategy") {
			t.Errorf("policy: %+v", policy)
		}
		set := agentSet()
		s.await(t, set, func() bool {
			rolling := set.Spec.UpdateStrategy.RollingUpdate
			return rolling != nil && rolling.MaxUnavailable.String() == "3"
		})
		driver := &v1alpha1.RBLNDriver{ObjectMeta: named("rbln-driver-rebel100")}
		s.await(t, driver, func() bool { return driver.Spec.Version == "3.7.0" })

		upgrade(t, "-f", "testdata/vendor-values-0.7.yaml", "--set", "driver.instances.rebel100=null")
		s.awaitGone(t, driver)
	})

	t.Run("a policy written by hand for 0.7", func(t *testing.T) {
		s.run(t, s.kubectl, "apply", "--dry-run=server", "--validate=strict", "-f", "testdata/vendor-policy-0.7.yaml")
	})

	t.Run("a policy written by hand", func(t *testing.T) {
		must(t, s.Delete(t.Context(), &v1beta1.RBLNClusterPolicy{ObjectMeta: named(policyName)}))
		s.run(t, s.kubectl, "apply", "-f", "testdata/vendor-policy.yaml")
		policy := s.awaitPolicy(t, "by-hand", "NoRBLNNodesDiscovered")
		if policy.Status.API.Default != "device-plugin" {
			t.Errorf("API: %+v", policy.Status.API)
		}
		if diff := cmp.Diff([]string{
			"containerToolkit.env.HOST_ROOT", "containerToolkit.resources.limits", "devicePlugin.image", "metricsExporter.image", "validator.image", "vfioManager.driverManager",
		}, unusedIn(policy)); diff != "" {
			t.Errorf("fields without effect (-want +got):\n%s", diff)
		}
		set := agentSet()
		s.await(t, set, func() bool { return metav1.IsControlledBy(set, policy) })
		container := set.Spec.Template.Spec.Containers[0]
		if env := envOf(container); env["HOST_ROOT"] != "/host" || env["RBLN_CTK_DAEMON_SOCKET"] == "" || len(container.Resources.Limits) > 0 || set.Spec.Template.Spec.PriorityClassName != "system-node-critical" {
			t.Errorf("agent: %+v", set.Spec.Template.Spec)
		}
	})
}

// agentRunsOn decides as Kubernetes' DaemonSet controller does.
func (s *site) agentRunsOn(t *testing.T, node *corev1.Node) bool {
	t.Helper()
	set := agentSet()
	s.await(t, set, exists)
	runs, err := nodeaffinity.NewRequiredNodeAffinity(nil, set.Spec.Template.Spec.Affinity).Match(node)
	must(t, err)
	return runs
}

func (s *site) setLabel(t *testing.T, node, key, value string) {
	t.Helper()
	s.patch(t, &corev1.Node{ObjectMeta: named(node)}, fmt.Sprintf(`{"metadata":{"labels":{"rebellions.ai/%s":%s}}}`, key, value))
}

func (s *site) testDeployLabels(t *testing.T) {
	report := &v1alpha1.RBLNNode{ObjectMeta: named("npu1")}
	for component, holds := range map[string]func() bool{
		"dra-kubelet-plugin": func() bool { return report.Spec.API == v1alpha1.APINone },
		"container-toolkit":  func() bool { return report.Spec.KeepRuntime },
		"metrics-exporter":   func() bool { return report.Spec.NoMetrics },
		"npu-feature-discovery": func() bool {
			return s.awaitLabel(t, "npu1", "npu.product", "").Labels["rebellions.ai/npu.family"] == "atom"
		},
	} {
		s.setLabel(t, "npu1", "npu.deploy."+component, `"false"`)
		s.await(t, report, holds)
		s.awaitLabel(t, "npu1", "npu.deploy."+component, "false")
		s.setLabel(t, "npu1", "npu.deploy."+component, `"paused-for-driver-upgrade"`)
		s.awaitLabel(t, "npu1", "npu.deploy."+component, "true")
		s.awaitLabel(t, "npu1", "npu.product", "RBLN-CA25")
		report = &v1alpha1.RBLNNode{ObjectMeta: named("npu1")}
		s.await(t, report, func() bool {
			return report.Spec.API == v1alpha1.APIDRA && !report.Spec.KeepRuntime && !report.Spec.NoMetrics
		})
	}
	s.setSpec(t, `{"npuFeatureDiscovery":{"enabled":false}}`)
	s.awaitLabel(t, "npu1", "driver-version.full", "")
	s.setSpec(t, `{"npuFeatureDiscovery":{"enabled":true}}`)
	s.awaitLabel(t, "npu1", "driver-version.full", "3.0.0")
}

func (s *site) testLeaving(t *testing.T) {
	for _, exclude := range []func(on bool){
		func(on bool) {
			s.setLabel(t, "npu1", "npu.deploy.skip", map[bool]string{true: `"true"`, false: "null"}[on])
		},
		func(on bool) {
			s.setSpec(t, `{"agent":{"nodeSelector":`+map[bool]string{true: `{"team":"other"}`, false: "null"}[on]+`}}`)
		},
	} {
		exclude(true)
		report := &v1alpha1.RBLNNode{ObjectMeta: named("npu1")}
		s.await(t, report, func() bool { return report.Spec.Withdrawal != "" })
		status := readyStatus()
		status.ObservedGeneration, status.NPUs, status.Holders = report.Generation, 4, []v1alpha1.Holder{{Kind: v1alpha1.HolderClaim, Name: "job"}}
		s.report(t, "npu1", status)
		s.awaitPolicy(t, policyName, "NoRBLNNodesDiscovered")
		if node := s.awaitLabel(t, "npu1", "npu.count", "4"); !s.agentRunsOn(t, node) || node.Labels["rebellions.ai/npu.deploy.device-plugin"] != "" {
			t.Fatalf("with a holder: %v", node.Labels)
		}

		status.Holders = nil
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: v1alpha1.NodeWithdrawn, Status: metav1.ConditionTrue, Reason: "Withdrawn"})
		s.report(t, "npu1", status)
		s.awaitGone(t, report)
		if node := s.awaitLabel(t, "npu1", "npu.agent", ""); s.agentRunsOn(t, node) || node.Labels["rebellions.ai/npu.product"] != "RBLN-CA25" {
			t.Fatalf("once withdrawn: %v", node.Labels)
		}

		exclude(false)
		s.report(t, "npu1", readyStatus())
		s.awaitLabel(t, "npu1", "npu.agent", "true")
	}
	set := agentSet()
	eventually(t, func() error {
		s.awaitPolicy(t, policyName, "WorkloadProgressing")
		s.await(t, set, exists)
		set.Status.ObservedGeneration = set.Generation
		return s.Status().Update(t.Context(), set)
	})
	s.awaitPolicy(t, policyName, "AllActiveWorkloadsReady")
}
