package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/deviceclasses"
	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

func TestStatus(t *testing.T) {
	for _, tc := range []struct {
		name            string
		change          func(*observation)
		workload        v1beta1.WorkloadState
		reason, message string
	}{
		{"ready", func(*observation) {}, "ready", reasonReady, ""},
		{"no nodes", func(o *observation) { o.nodes = nodeCounts{} }, "empty", reasonNoNodes, "tolerations"},
		{"no API", func(o *observation) {
			o.nodes.apis, o.nodes.noAPIReason = map[v1alpha1.API]int32{v1alpha1.APINone: 2}, "why"
		}, "uncovered", reasonUncovered, "why"},
		{"node waits", func(o *observation) { o.nodes.waiting, o.nodes.examples = 1, []string{"n3 (NoDriver)"} }, "progressing", reasonProgressing, "1 of 3 nodes: n3 (NoDriver)"},
		{"dead agent", func(o *observation) { o.agent.Status.NumberReady = 1 }, "progressing", reasonProgressing, "1 of 2 rbln-node pods"},
		{"node tainted later", func(o *observation) { o.agent.Status.NumberReady, o.agent.Status.NumberMisscheduled = 1, 1 }, "ready", reasonReady, ""},
		{"new template", func(o *observation) { o.agent.Generation++ }, "progressing", reasonProgressing, "rolling out"},
		{"cache behind the new template", func(o *observation) { o.appliedGeneration = 2 }, "progressing", reasonProgressing, "rolling out"},
		{"outgoing controller", func(o *observation) { o.image, o.wantedImage = "npu:1", "npu:2" }, "progressing", reasonProgressing, "image npu:2"},
		{"old pods", func(o *observation) { o.agent.Status.UpdatedNumberScheduled = 1 }, "progressing", reasonProgressing, "rolling out"},
		{"bad spec", func(o *observation) { o.invalid = errors.New("bad") }, "ready", reasonInvalid, "bad"},
		{"failed apply", func(o *observation) { o.applyErr = errors.New("refused") }, "ready", reasonApplyFailed, "refused"},
	} {
		seen := observation{rules: config.Rules{Spec: customSpec()}, nodes: nodeCounts{ready: 2}, agent: &appsv1.DaemonSet{
			ObjectMeta: metav1.ObjectMeta{Generation: 1},
			Status:     appsv1.DaemonSetStatus{ObservedGeneration: 1, DesiredNumberScheduled: 2, UpdatedNumberScheduled: 2, NumberReady: 2},
		}}
		tc.change(&seen)
		got := activeStatus(&v1beta1.RBLNClusterPolicy{}, seen)
		ready := got.Conditions[0]
		if got.Workloads[0].State != tc.workload || ready.Reason != tc.reason || !strings.Contains(ready.Message, tc.message) ||
			(got.State == v1beta1.StateReady) != (tc.reason == reasonReady) || (ready.Status == metav1.ConditionTrue) != (tc.reason == reasonReady) {
			t.Errorf("%s: %+v", tc.name, got)
		}
	}
}

func TestStatusOfVMNodes(t *testing.T) {
	node := func(name string, wanted, served v1alpha1.Workload, api v1alpha1.API) *v1alpha1.RBLNNode {
		return &v1alpha1.RBLNNode{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.RBLNNodeSpec{Workload: wanted, API: api},
			Status: v1alpha1.RBLNNodeStatus{NPUs: 1, Workload: served, API: api, Conditions: []metav1.Condition{{Type: v1alpha1.NodeReady, Status: metav1.ConditionTrue}}},
		}
	}
	const pods, vms = v1alpha1.WorkloadContainer, v1alpha1.WorkloadVMPassthrough
	c := newNodeSummaries()
	for _, step := range []struct {
		node *v1alpha1.RBLNNode
		want string
	}{
		{node("a", vms, vms, "dra"), "empty 0 0/0, ready 1 1/1, " + reasonReady},
		{node("b", pods, "", "dra"), "ready 1 1/1, ready 1 1/1, " + reasonReady},
		{node("a", vms, vms, "none"), "ready 1 1/1, uncovered 1 0/0, " + reasonUncovered},
		{node("b", vms, pods, "dra"), "empty 0 0/0, progressing 2 0/1, " + reasonProgressing},
		{node("b", pods, vms, "dra"), "progressing 1 0/1, uncovered 1 0/0, " + reasonUncovered},
	} {
		if !c.observe(step.node) {
			t.Errorf("%s: no change", step.want)
		}
		seen := observation{rules: config.Rules{Spec: specOf(t, "vfioManager: {enabled: true}")}, agent: &appsv1.DaemonSet{
			ObjectMeta: metav1.ObjectMeta{Generation: 1}, Status: appsv1.DaemonSetStatus{ObservedGeneration: 1, NumberReady: 2},
		}}
		seen.nodes, seen.vms = c.count()
		status, got := activeStatus(&v1beta1.RBLNClusterPolicy{}, seen), ""
		for i, w := range status.Workloads {
			got += fmt.Sprintf("%s %d %d/%d, ", w.State, w.NodeCount, w.ReadyCount, w.ComponentCount)
			if component := status.Components[i]; component.WorkloadType != w.Type || component.Desired != w.NodeCount {
				t.Errorf("%s: component %+v", step.want, component)
			}
		}
		if got += status.Conditions[0].Reason; got != step.want {
			t.Errorf("got %s, want %s", got, step.want)
		}
	}
}

func TestNoClassWithoutAUse(t *testing.T) {
	const both = "vfioManager: {enabled: true}\nsandboxDevicePlugin: {enabled: true}"
	for _, tc := range []struct {
		spec     string
		workload v1alpha1.Workload
		api      v1alpha1.API
		mode     string
		want     string
	}{
		{"", "container", "dra", "", "npu"},
		{"", "container", "dra", "vf4", "npu npu-vf4"},
		{both, "vm-passthrough", "device-plugin", "vf1", "npu"},
		{both, "vm-passthrough", "dra", "vf1", "npu vfio-npu vfio-npu-vf1"},
		{"vfioManager: {enabled: true}", "container", "dra", "vf1", "npu npu-vf1 vfio-npu"},
		{"vfioManager: {enabled: true}\ndevicePlugin: {enabled: true}", "container", "device-plugin", "", "npu"},
	} {
		c := newNodeSummaries()
		c.observe(&v1alpha1.RBLNNode{Status: v1alpha1.RBLNNodeStatus{Devices: []v1alpha1.Device{{PartitionMode: "vf1"}, {PartitionMode: "vf4"}}}})
		c.observe(&v1alpha1.RBLNNode{Spec: v1alpha1.RBLNNodeSpec{Workload: tc.workload, API: tc.api}, Status: v1alpha1.RBLNNodeStatus{Devices: []v1alpha1.Device{{PartitionMode: tc.mode}}}})
		seen := observation{rules: config.Rules{Spec: specOf(t, tc.spec), Capabilities: config.Capabilities{DRA: true}, Recorded: config.Choice{API: v1alpha1.APIDRA}}}
		seen.nodes, seen.vms = c.count()
		if got := strings.ReplaceAll(strings.Join(classFiles(seen), " "), ".yaml", ""); got != tc.want {
			t.Errorf("%+v: got %s", tc, got)
		}
	}
}

func TestNodeSummaries(t *testing.T) {
	node := func(i int, ready metav1.ConditionStatus) *v1alpha1.RBLNNode {
		return &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", i)}, Status: v1alpha1.RBLNNodeStatus{
			NPUs: 1, Conditions: []metav1.Condition{{Type: v1alpha1.NodeReady, Status: ready, Reason: "NoDriver", Message: strings.Repeat("é", 30000)}},
		}}
	}
	c := newNodeSummaries()
	for i := range 6 {
		c.observe(node(i, metav1.ConditionFalse))
	}
	if !c.observe(node(0, metav1.ConditionTrue)) || c.observe(node(0, metav1.ConditionTrue)) || c.observe(node(2, metav1.ConditionFalse)) {
		t.Error("observe should report changes, and only changes")
	}
	c.forget("n1")
	got, _ := c.count()
	if got.ready != 1 || got.waiting != 4 || len(got.examples) != namedNodes || !strings.HasPrefix(got.examples[0], "n2 (NoDriver: é") || len(got.examples[0]) > 500 {
		t.Errorf("count = %+v", got)
	}
}

func customSpec() *v1beta1.RBLNClusterPolicySpec {
	return &v1beta1.RBLNClusterPolicySpec{
		DeviceClasses: v1beta1.DeviceClasses{PerFamily: true},
		PodDefaults: v1beta1.PodDefaults{
			Labels: map[string]string{"team": "ml", "app.kubernetes.io/component": "mine"}, Annotations: map[string]string{"note": "x"}, PriorityClassName: "high",
		},
		DRAKubeletPlugin: v1beta1.DRAKubeletPlugin{
			DriverName: "npu.example.com", KubeletRegistrarDirectoryPath: "/k/registry/", KubeletPluginsDirectoryPath: "/k/plugins", HealthcheckPort: new(int32(0)),
		},
	}
}

func TestDaemonSetFollowsTheSpec(t *testing.T) {
	pod := daemonSet(config.Install{PullSecrets: []string{"regcred"}}, customSpec()).Spec.Template
	if pod.Labels["team"] != "ml" || pod.Labels["app.kubernetes.io/component"] != rbln.Agent || pod.Annotations["note"] != "x" {
		t.Errorf("metadata = %+v", pod.ObjectMeta)
	}
	if pod.Spec.PriorityClassName != "high" || pod.Spec.ImagePullSecrets[0].Name != "regcred" {
		t.Errorf("priority class %s, pull secrets %v", pod.Spec.PriorityClassName, pod.Spec.ImagePullSecrets)
	}
	container := pod.Spec.Containers[0]
	if container.LivenessProbe != nil || container.ReadinessProbe != nil {
		t.Error("port 0 has probes")
	}
	var mounts []string
	for i, mount := range container.VolumeMounts {
		mounts = append(mounts, fmt.Sprint(pod.Spec.Volumes[i].HostPath.Path, " ", mount.MountPath, " ", mount.ReadOnly))
	}
	if diff := cmp.Diff([]string{
		"/ /host true", "/var/lib/rbln-npu /var/lib/rbln-npu false", "/run/rbln-npu /run/rbln-npu false", "/var/run/cdi /var/run/cdi false",
		"/run/rbln/validations /run/rbln/validations false",
		"/k/registry /k/registry false", "/k/plugins /k/plugins false",
		"/var/lib/kubelet/device-plugins /var/lib/kubelet/device-plugins false", "/k/pod-resources /k/pod-resources false",
	}, mounts); diff != "" {
		t.Errorf("mounts (-want +got):\n%s", diff)
	}
}

func TestAgentSeesTheHostsProcesses(t *testing.T) {
	// The API server refuses a pod that has both settings.
	pod := daemonSet(config.Install{}, customSpec()).Spec.Template.Spec
	if !pod.HostPID || pod.ShareProcessNamespace != nil {
		t.Errorf("hostPID = %t, shareProcessNamespace = %v", pod.HostPID, pod.ShareProcessNamespace)
	}
}

func TestOnlyACanaryStopsWithoutWaitingForTheTaint(t *testing.T) {
	waits := func(set *appsv1.DaemonSet) bool {
		return slices.Contains(set.Spec.Template.Spec.Containers[0].Env, shutdownTimeoutEnv)
	}
	if !waits(daemonSet(config.Install{}, customSpec())) {
		t.Error("the agent does not wait for the taint")
	}
	if waits(DaemonSetOn(config.Install{}, "canary", customSpec())) {
		t.Error("a canary's agent waits for a taint that nobody sets")
	}
}

func TestEnvironmentFollowsTheSpec(t *testing.T) {
	spec := customSpec()
	spec.DevicePlugin = v1beta1.DevicePlugin{
		UseGenericResourceName: new(false), OTLPEndpoint: " https://u:$(x)@collector ",
		KubeletDevicePluginsDirectoryPath: "/d/", KubeletPodResourcesDirectoryPath: "/p",
	}
	env := map[string]string{}
	for _, variable := range agentContainer(config.Install{}, spec).Env {
		env[variable.Name] = variable.Value
		spec.Agent.Env = []corev1.EnvVar{variable}
		if config.Validate(&v1beta1.RBLNClusterPolicySpec{Agent: spec.Agent}) == nil {
			t.Errorf("agent.env may repeat %s", variable.Name)
		}
	}
	for name, want := range map[string]string{
		"USE_GENERIC_RESOURCE_NAME": "false", "OTLP_ENDPOINT": "https://u:$$(x)@collector",
		"KUBELET_DEVICE_PLUGINS_DIRECTORY_PATH": "/d", "KUBELET_POD_RESOURCES_DIRECTORY_PATH": "/p",
	} {
		if env[name] != want {
			t.Errorf("%s = %q, want %q", name, env[name], want)
		}
	}
}

func TestClassesFollowTheDriverName(t *testing.T) {
	classes, err := deviceClasses(observation{
		rules: config.Rules{Spec: customSpec()}, nodes: nodeCounts{vf1: true, vf4: true},
		vms: nodeCounts{vf1: true, vf4: true, apis: map[v1alpha1.API]int32{v1alpha1.APIDRA: 1}},
	})
	if err != nil {
		t.Fatal(err)
	}
	if files, err := fs.ReadDir(deviceclasses.Files, "."); err != nil || len(files) != len(classes) {
		t.Errorf("%d classes from %d files (error %v)", len(classes), len(files), err)
	}
	for _, class := range classes {
		if selector := class.Spec.Selectors[0].CEL.Expression; strings.Contains(class.Name, rbln.DRADriver) || strings.Contains(selector, rbln.DRADriver) {
			t.Errorf("class %s selects %s", class.Name, selector)
		}
		// Of two classes with one extended resource name, the newer would win.
		if (class.Spec.ExtendedResourceName != nil) != (class.Name == "npu.example.com" || strings.HasPrefix(class.Name, "npu-vf")) {
			t.Errorf("class %s has extended resource name %v", class.Name, class.Spec.ExtendedResourceName)
		}
	}
}
