package policy

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

func specOf(t *testing.T, text string) *v1beta1.RBLNClusterPolicySpec {
	t.Helper()
	spec := &v1beta1.RBLNClusterPolicySpec{}
	if err := yaml.UnmarshalStrict([]byte(text), spec); err != nil {
		t.Fatal(err)
	}
	return spec
}

func TestTheStrongerSettingWins(t *testing.T) {
	spec := specOf(t, `
podDefaults: {labels: {a: default, b: default}}
validator: {env: [{name: A, value: validator}, {name: B, value: validator}]}
containerToolkit: {labels: {b: toolkit, c: toolkit}, refreshInterval: 5s, env: [{name: RBLN_CTK_DAEMON_REFRESH_INTERVAL, value: 1s}], resources: {requests: {cpu: 2, memory: 1Mi}}}
devicePlugin: {labels: {c: plugin}, logging: {level: debug}}
agent: {env: [{name: B, value: agent}], resources: {limits: {cpu: 1}}}`)
	var env []string
	for _, variable := range settingsEnv(spec) {
		env = append(env, variable.Name+"="+variable.Value)
	}
	requests := resources(spec).Requests
	got := fmt.Sprint(podMetadata(spec, nil).Labels, env, requests.Cpu(), requests.Memory())
	if want := "map[a:default b:toolkit c:plugin] [RBLN_DEVICE_PLUGIN_LOG_LEVEL=debug A=validator RBLN_CTK_DAEMON_REFRESH_INTERVAL=1s B=agent] 1 64Mi"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestEveryAffinityMustHold(t *testing.T) {
	anyOf := func(a, b string) string {
		return fmt.Sprintf("{affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: "+
			"[{matchExpressions: [{key: %s, operator: Exists}]}, {matchExpressions: [{key: %s, operator: Exists}]}]}}}}", a, b)
	}
	spec := specOf(t, "agent: {nodeSelector: {pool: npu}}\ndevicePlugin: "+anyOf("a", "b")+"\ncontainerToolkit: "+anyOf("c", "d")+"\nnpuFeatureDiscovery: "+anyOf("e", "f"))
	for set, want := range map[string]bool{"pool=npu,a=,d=": true, "pool=npu,b=,c=": true, "pool=npu,a=,b=": false, "a=,c=": false} {
		nodeLabels, err := labels.ConvertSelectorToLabelsMap(set)
		if got := config.InScope(spec, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: nodeLabels}}); err != nil || got != want {
			t.Errorf("%s: in scope = %t, error %v", set, got, err)
		}
	}
}

func TestUnsafeSettingsAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"agent: {updateStrategy: {rollingUpdate: {maxSurge: 10%}}}":                                        "maxSurge must be 0",
		"{workloadType: vm-passthrough, sandboxDevicePlugin: {enabled: true}}":                             "needs vfioManager",
		"{workloadType: vm-passthrough, vfioManager: {enabled: true}, draKubeletPlugin: {enabled: false}}": "or DRA",
		"devicePlugin: {updateStrategy: {rollingUpdate: {maxSurge: 1}}}":                                   "devicePlugin.updateStrategy.rollingUpdate.maxSurge must be 0",
		"agent: {updateStrategy: {type: Recreate}}":                                                        "RollingUpdate or OnDelete",
		"agent: {nodeSelector: {'not a key': x}}":                                                          "agent.nodeSelector",
		"containerToolkit: {refreshInterval: 10ms}":                                                        "100ms or more",
		"containerToolkit: {refreshInterval: often}":                                                       "100ms or more",
	} {
		if err := config.Validate(specOf(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error %v", text, err)
		}
	}
}

func TestThePluginsFillInTheAgentsUpdateStrategy(t *testing.T) {
	const onDelete, three = "updateStrategy: {type: OnDelete}", "updateStrategy: {rollingUpdate: {maxUnavailable: 3}}"
	for _, tc := range []struct{ spec, want string }{
		{"", "RollingUpdate 10%"},
		{"devicePlugin: {" + three + "}", "RollingUpdate 3"},
		{"draKubeletPlugin: {" + onDelete + "}", "OnDelete"},
		{"draKubeletPlugin: {enabled: false, " + onDelete + "}", "RollingUpdate 10%"},
		{"agent: {updateStrategy: {type: RollingUpdate}}\ndevicePlugin: {" + onDelete + "}\ndraKubeletPlugin: {" + three + "}", "RollingUpdate 3"},
		{"metricsExporter: {" + three + "}\nvalidator: {" + onDelete + "}", "RollingUpdate 10%"},
	} {
		strategy := config.AgentUpdateStrategy(specOf(t, tc.spec))
		got := string(strategy.Type)
		if strategy.RollingUpdate != nil {
			got += " " + strategy.RollingUpdate.MaxUnavailable.String()
		}
		if got != tc.want {
			t.Errorf("%q: got %s, want %s", tc.spec, got, tc.want)
		}
	}
}

func TestNewerFieldsWithoutEffectAreNamed(t *testing.T) {
	spec := specOf(t, `
devicePlugin: {updateStrategy: {type: OnDelete}}
metricsExporter: {updateStrategy: {}}
validator: {updateStrategy: {type: OnDelete}}
deviceConfigManager: {enabled: true, version: v0.1.0, env: [{name: A}], logging: {level: debug}}`)
	got := strings.Join(unusedSettings(&v1beta1.RBLNClusterPolicy{Spec: *spec}), " ")
	if want := "deviceConfigManager.env deviceConfigManager.image deviceConfigManager.logging validator.updateStrategy"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestVMComponentsCountOnlyWhenEnabled(t *testing.T) {
	const settings = "tolerations: [{key: vms}], logging: {level: debug}, " +
		"affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: vms, operator: Exists}]}]}}}"
	for _, enabled := range []bool{false, true} {
		spec := specOf(t, fmt.Sprintf("sandboxDevicePlugin: {enabled: %t, %s}", enabled, settings))
		tolerates := config.AgentTolerations(spec)[0].Key == "vms"
		env := settingsEnv(spec)
		logs := len(env) > 0 && env[0].Value == "debug"
		if inScope := config.InScope(spec, &corev1.Node{}); tolerates != enabled || logs != enabled || !inScope {
			t.Errorf("enabled %t: tolerates %t, logs %t, container node in scope %t", enabled, tolerates, logs, inScope)
		}
	}
}

func TestWorkloadOfANode(t *testing.T) {
	const vfio, sandbox, vm = "vfioManager: {enabled: true}\n", "sandboxDevicePlugin: {enabled: true}\n", "npu.workload.config=vm-passthrough"
	for _, tc := range []struct {
		spec, labels string
		kept         bool
		want         string
	}{
		{"", "", false, "container dra false"},
		{"", "", true, "container dra true"},
		{vfio, "", true, "container dra false"},
		{"", vm, false, "vm-passthrough none true"},
		{sandbox, vm, false, "vm-passthrough device-plugin true"},
		{vfio, "npu.workload.config=VM-Passthrough", false, "vm-passthrough dra false"},
		{vfio, vm + ",npu.api=device-plugin", false, "vm-passthrough none false"},
		{vfio, vm + ",npu.deploy.dra-kubelet-plugin=false", false, "vm-passthrough none false"},
		{vfio + sandbox, vm + ",npu.api=dra,npu.deploy.device-plugin=false", false, "vm-passthrough device-plugin false"},
		{vfio + sandbox, vm + ",npu.deploy.sandbox-device-plugin=false", false, "vm-passthrough dra false"},
		{vfio + sandbox, vm + ",npu.deploy.vfio-manager=false", false, "vm-passthrough device-plugin true"},
		{"deviceConfigManager: {enabled: true}\nworkloadType: vm-passthrough", "", false, "vm-passthrough dra false"},
		{"deviceConfigManager: {enabled: true}", vm + ",npu.deploy.device-config-manager=false", false, "vm-passthrough dra true"},
		{"deviceConfigManager: {}", vm, false, "vm-passthrough none true"},
		{vfio + "workloadType: vm-passthrough", "npu.workload.config=typo", false, "vm-passthrough dra false"},
		{vfio + sandbox + "workloadType: vm-passthrough", "npu.workload.config=container", false, "container dra false"},
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{}}}
		for pair := range strings.SplitSeq(tc.labels, ",") {
			key, value, _ := strings.Cut(pair, "=")
			node.Labels[rbln.Prefix+key] = value
		}
		rules := config.Rules{Spec: specOf(t, tc.spec), Capabilities: config.Capabilities{DRA: true}, Recorded: config.Choice{API: v1alpha1.APIDRA}}
		got := fmt.Sprintf("%s %s %t", rules.Workload(node), rules.ForNode(node, "").API, rules.KeepBinding(node, tc.kept))
		if err := config.Validate(rules.Spec); got != tc.want || err != nil {
			t.Errorf("%+v: got %s, error %v", tc, got, err)
		}
	}
}

func TestLabelsThatTakeTheAPIAway(t *testing.T) {
	rules := config.Rules{Spec: specOf(t, "devicePlugin: {enabled: true}")}
	for _, tc := range []struct {
		key, value string
		api        v1alpha1.API
		waits      bool
	}{
		{"npu.deploy.device-plugin", "false", v1alpha1.APINone, false},
		{"npu.deploy.dra-kubelet-plugin", "false", v1alpha1.APIDevicePlugin, true},
		{"npu.workload.config", "vm-passthrough", v1alpha1.APINone, true},
	} {
		choice := rules.ForNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"rebellions.ai/" + tc.key: tc.value}}}, v1alpha1.APIDevicePlugin)
		idle := &v1alpha1.RBLNNode{Spec: v1alpha1.RBLNNodeSpec{API: choice.API, APIReason: choice.Reason}, Status: v1alpha1.RBLNNodeStatus{API: v1alpha1.APINone}}
		if waits := waitingFor(idle) != ""; choice.API != tc.api || waits != tc.waits {
			t.Errorf("%+v: %+v, the policy waits for it: %t", tc, choice, waits)
		}
	}
}
