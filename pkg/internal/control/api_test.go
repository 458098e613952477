package control_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/lab/tools"
)

func (s *site) awaitAPI(t *testing.T, node string, api v1alpha1.API, reason string) {
	t.Helper()
	report := &v1alpha1.RBLNNode{ObjectMeta: named(node)}
	s.await(t, report, func() bool { return report.Spec.API == api && strings.Contains(report.Spec.APIReason, reason) })
}

func (s *site) awaitCondition(t *testing.T, kind, reason, message string) *v1beta1.RBLNClusterPolicy {
	t.Helper()
	p := &v1beta1.RBLNClusterPolicy{ObjectMeta: named(policyName)}
	s.await(t, p, func() bool {
		found := meta.FindStatusCondition(p.Status.Conditions, kind)
		return found != nil && found.Reason == reason && strings.Contains(found.Message, message)
	})
	return p
}

// setAPILabel takes the value as JSON.
func (s *site) setAPILabel(t *testing.T, node, value string) {
	t.Helper()
	s.patch(t, &corev1.Node{ObjectMeta: named(node)}, `{"metadata":{"labels":{"rebellions.ai/npu.api":`+value+`}}}`)
}

func (s *site) setNodeStatus(t *testing.T, node, status string) {
	t.Helper()
	must(t, s.Status().Patch(t.Context(), &corev1.Node{ObjectMeta: named(node)}, client.RawPatch(types.MergePatchType, []byte(`{"status":`+status+`}`))))
}

func wantNotes(t *testing.T, notes, text string, want bool) {
	t.Helper()
	if strings.Contains(notes, text) != want {
		t.Errorf("the notes have %q: %t, want %t\n%s", text, !want, want, notes)
	}
}

func (s *site) testLimitsDropped(t *testing.T) {
	s.awaitCondition(t, v1beta1.PolicyLimitsThroughDRA, "ExtendedResourceNameDropped", "devicePlugin.enabled=true")
	wantNotes(t, s.notes, "DRAExtendedResource", false)
	wantNotes(t, s.helm(t, "upgrade", "--dry-run=server", "--set=admissionWebhook.enabled=false"), "because the feature gate DRAExtendedResource is off", true)
}

func (s *site) testAPILabel(t *testing.T) {
	agent := agentSet()
	s.await(t, agent, exists)
	generation := agent.Generation
	s.setAPILabel(t, "npu1", `"Device-Plugin"`)
	s.awaitAPI(t, "npu1", v1alpha1.APIDevicePlugin, "has the label")
	s.awaitCondition(t, v1beta1.PolicyReady, "WorkloadProgressing", "yet to take up the API device-plugin")
	if out := s.run(t, s.kubectl, "get", "rblnnodes", "-o", "wide"); !strings.Contains(out, "has the label") {
		t.Errorf("the wide columns lack the reason:\n%s", out)
	}
	s.setAPILabel(t, "npu1", `"deviceplugin"`)
	s.awaitAPI(t, "npu1", v1alpha1.APIDevicePlugin, "must be dra or device-plugin")
	s.awaitCondition(t, v1beta1.PolicyAPIAsRequested, "RequestNotMet", "npu1")
	s.setAPILabel(t, "npu1", "null")
	s.awaitAPI(t, "npu1", v1alpha1.APIDRA, "recorded")

	s.setSpec(t, `{"devicePlugin":{"enabled":true}}`)
	s.awaitAPI(t, "npu1", v1alpha1.APIDevicePlugin, "devicePlugin.enabled is true")
	s.awaitCondition(t, v1beta1.PolicyAPIAsRequested, "RequestsMet", "to the recorded choice, dra")
	s.setSpec(t, `{"devicePlugin":{"enabled":null}}`)
	s.awaitAPI(t, "npu1", v1alpha1.APIDRA, "recorded")
	s.awaitCondition(t, v1beta1.PolicyDRAAvailable, "InUse", "")
	if s.await(t, agent, exists); agent.Generation != generation {
		t.Error("changing API restarted the agents")
	}
}

func (s *site) testRefusedSpec(t *testing.T) {
	s.setSpec(t, `{"devicePlugin":{"enabled":true},"draKubeletPlugin":{"enabled":true}}`)
	if api := s.awaitCondition(t, v1beta1.PolicyReady, "InvalidSpec", "both true").Status.API; api.Default != "dra" {
		t.Errorf("status.api = %+v", api)
	}
	s.awaitQuiet(t)
	s.awaitAPI(t, "npu1", v1alpha1.APIDRA, "recorded")
	s.setSpec(t, `{"devicePlugin":{"enabled":null},"draKubeletPlugin":{"enabled":null}}`)
}

func (s *site) testKubeletUpgrade(t *testing.T) {
	s.setNodeStatus(t, "npu1", `{"nodeInfo":{"kubeletVersion":"v1.33.4"}}`)
	s.awaitAPI(t, "npu1", v1alpha1.APIDevicePlugin, "older than 1.34")
	s.setNodeStatus(t, "npu1", `{"nodeInfo":{"kubeletVersion":"v1.34.3"}}`)
	s.awaitAPI(t, "npu1", v1alpha1.APIDevicePlugin, "kept from before")
	must(t, s.Delete(t.Context(), &v1alpha1.RBLNNode{ObjectMeta: named("npu1")}))
	s.awaitAPI(t, "npu1", v1alpha1.APIDevicePlugin, "kept from before")
	s.report(t, "npu1", readyStatus())
	s.setAPILabel(t, "npu1", `"dra"`)
	s.awaitAPI(t, "npu1", v1alpha1.APIDRA, "has the label")
	s.setAPILabel(t, "npu1", "null")
	s.awaitAPI(t, "npu1", v1alpha1.APIDRA, "recorded")
}

func (s *site) testAgentSettings(t *testing.T) {
	s.helm(t, "upgrade", "--set", "devicePlugin.useGenericResourceName=false,devicePlugin.otlpEndpoint=collector.test:4317",
		"--set", "agent.env[0].name=OTEL_SERVICE_NAME,agent.env[0].value=npu")
	agent := agentSet()
	for name, value := range map[string]string{"USE_GENERIC_RESOURCE_NAME": "false", "OTLP_ENDPOINT": "collector.test:4317", "OTEL_SERVICE_NAME": "npu"} {
		s.await(t, agent, func() bool {
			return slices.Contains(agent.Spec.Template.Spec.Containers[0].Env, corev1.EnvVar{Name: name, Value: value})
		})
	}
}

// TestClusterThatHadADevicePlugin has the gate DRAExtendedResource on.
func TestClusterThatHadADevicePlugin(t *testing.T) {
	t.Parallel()
	s := newSite(t, tools.DefaultKubernetes, "DRAExtendedResource=true")
	s.addNode(t, "old")
	s.setNodeStatus(t, "old", `{"capacity":{"rebellions.ai/npu":"8"}}`)
	stop := s.startController(t)
	const reason = "node old already served"
	s.awaitAPI(t, "old", v1alpha1.APIDevicePlugin, reason)
	p := s.awaitCondition(t, v1beta1.PolicyDRAAvailable, "Available", "draKubeletPlugin.enabled=true")
	if api := p.Status.API; api.Default != "device-plugin" || api.Recorded != "device-plugin" || !strings.Contains(api.Reason, reason) {
		t.Errorf("status.api = %+v", api)
	}
	class := &resourcev1.DeviceClass{ObjectMeta: named("npu.rebellions.ai")}
	unmapped := func() bool { return class.Spec.ExtendedResourceName == nil }
	s.await(t, class, unmapped)

	// The evidence, the controller and the policy all go, and the choice stays.
	stop()
	s.setNodeStatus(t, "old", `{"capacity":null,"allocatable":null}`)
	must(t, s.Delete(t.Context(), &v1alpha1.RBLNNode{ObjectMeta: named("old")}))
	must(t, s.Delete(t.Context(), p))
	notes := s.helm(t, "upgrade")
	wantNotes(t, notes, "from the device plugin", true)
	wantNotes(t, notes, "will not run", false)
	s.startController(t)
	s.addNode(t, "new")
	s.awaitAPI(t, "new", v1alpha1.APIDevicePlugin, reason)
	s.awaitAPI(t, "old", v1alpha1.APIDevicePlugin, reason)

	s.setAPILabel(t, "new", `"DRA"`)
	s.awaitCondition(t, v1beta1.PolicyLimitsThroughDRA, "ExtendedResourceNameStored", "")
	s.await(t, class, func() bool { return !unmapped() })
	s.setAPILabel(t, "new", "null")
	class = &resourcev1.DeviceClass{ObjectMeta: named(class.Name)}
	s.await(t, class, unmapped)

	record := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "rbln-api-choice"}}
	must(t, s.Delete(t.Context(), record))
	s.awaitAPI(t, "old", v1alpha1.APIDevicePlugin, "already used it")
	s.patch(t, record, `{"data":{"api":"dar"}}`)
	s.awaitCondition(t, v1beta1.PolicyReady, "ComponentApplyFailed", "names no API")
	s.awaitAPI(t, "old", v1alpha1.APIDevicePlugin, "already used it")
	s.patch(t, record, `{"data":{"api":"dra"}}`)
	s.awaitAPI(t, "old", v1alpha1.APIDRA, "set in ConfigMap")
}
