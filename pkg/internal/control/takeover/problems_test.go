package takeover

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/rbln"
)

// scene is a safe takeover of one node, with the vendor's driver pod and a holder.
type scene struct {
	plannedUpgrade
	node      *corev1.Node
	held      []kube.Holder
	driverPod *corev1.Pod
}

func (s *scene) claim(device string) {
	s.rules.Spec.DevicePlugin.Enabled = new(false)
	s.held[0].Holds[0] = kube.Hold{Devices: []string{device}}
}

// fill has the driver pod request some of the node's one CPU.
func (s *scene) fill(cpu, maxPods string) {
	s.node.Status.Allocatable = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourcePods: resource.MustParse(maxPods)}
	s.driverPod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}
}

func TestJudge(t *testing.T) {
	const nfd = "feature.node.kubernetes.io/"
	driverPod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "driver", Labels: map[string]string{
			rbln.ComponentLabel: rbln.Driver, driverpool.InstanceLabel: "d", driverpool.PoolLabel: "atom-os1-6",
		}},
		Spec:   corev1.PodSpec{Containers: []corev1.Container{{Image: "registry.test/r/atom/driver:3-6-os1"}}},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
	label := func(key, value string) func(*scene) { return func(s *scene) { s.node.Labels[key] = value } }
	for _, tc := range []struct {
		name           string
		plannedUpgrade func(*scene)
		want           string
	}{
		{"device plugin", func(*scene) {}, ""},
		{"DRA", func(s *scene) { s.claim("rbln12") }, ""},
		{"to DRA", label(config.APILabel, "dra"), "pod ml/job on npu uses the API device-plugin, and the node would get dra"},
		{"from DRA", func(s *scene) { s.claim("rbln0"); s.rules.Spec.DevicePlugin.Enabled = new(true) }, "uses the API dra"},
		{"turned off", label(rbln.DeployPrefix+"device-plugin", "false"), "would get none"},
		{"another DRA driver", func(s *scene) { s.claim("rbln0"); s.draDriver = "old" }, "driver old"},
		{"to family names", func(s *scene) { s.rules.Spec.DevicePlugin.UseGenericResourceName = new(false) }, "holds rebellions.ai/npu, which"},
		{"from family names", func(s *scene) { s.held[0].Holds[0].Name = "rebellions.ai/ATOM" }, "holds rebellions.ai/ATOM, which"},
		{"VM", func(s *scene) { s.held[0].Holds[0].Name = "rebellions.ai/RBLN-CA25_PF" }, "VFIO"},
		{"claimed function", func(s *scene) { s.claim("rbln0-0-vf4") }, "holds rbln0-0-vf4"},
		{"partitioned node", label(partitionLabel, "vf1"), "a virtual function cannot be taken over"},
		{"idle partitioned node", func(s *scene) { s.node.Labels[partitionLabel], s.held = "vf4", nil }, "node npu has the label " + partitionLabel + "=vf4"},
		{"whole chips", label(partitionLabel, "pf"), ""},
		{"to VMs", label(config.WorkloadLabel, "vm-passthrough"), "virtual machines"},
		{"skipped", label(config.SkipLabel, "true"), "no agent"},
		{"out of scope", func(s *scene) { s.rules.Spec.Agent.NodeSelector = map[string]string{"a": "b"} }, "agent.nodeSelector"},
		{"tainted", func(s *scene) { s.node.Spec.Taints = []corev1.Taint{{Key: "a", Effect: corev1.TaintEffectNoSchedule}} }, "tolerations"},
		{"room", func(s *scene) { s.fill("950m", "110") }, ""},
		{"no room", func(s *scene) { s.fill("951m", "110") }, "pod ml/job on npu could be preempted, because the agent's pod needs cpu=50m, and the node has 49m left"},
		{"no room needed", func(s *scene) {
			s.fill("1", "110")
			s.rules.Spec.Agent.Resources = &corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("0")}}
		}, ""},
		{"pod limit", func(s *scene) { s.fill("0", "1") }, "needs pods=1"},
		{"upgraded", label(config.UpgradeStateLabel, "upgrade-done"), ""},
		{"passed over", label(config.UpgradeStateLabel, "upgrade-skipped"), ""},
		{"upgrading", label(config.UpgradeStateLabel, "drain-required"), "node npu is in a driver upgrade"},
		{"left paused", label(rbln.DeployPrefix+"rbln-smd", config.Paused), ""},
		{"paused", func(s *scene) {
			s.node.Labels[rbln.DeployPrefix+"rbln-smd"], s.driverPod.Status.Conditions = config.Paused, nil
		}, "node npu is in a driver upgrade (rebellions.ai/npu.deploy.rbln-smd=paused-for-driver-upgrade)"},
		{"driver pod restarts", func(s *scene) { s.driverPod.Status.Conditions = nil }, ""},
		{"new driver", func(s *scene) { s.drivers[0].Spec.Version = "4" }, "would be evicted"},
		{"new driver by hand", func(s *scene) { s.drivers[0].Spec.Version, s.rules.Spec.Driver.UpgradePolicy = "4", nil }, ""},
		{"new driver on an idle node", func(s *scene) { s.drivers[0].Spec.Version, s.held = "4", nil }, "node npu would be upgraded at once"},
		{"no driver", func(s *scene) { s.drivers = nil }, "would lose driver pod"},
		{"no owner", func(s *scene) { s.drivers[0].Spec.NodeSelector = map[string]string{"a": "b"} }, "would lose driver pod"},
	} {
		spec := &v1beta1.RBLNClusterPolicySpec{}
		spec.DevicePlugin.Enabled, spec.DRAKubeletPlugin.DriverName = new(true), "npu"
		spec.Driver.UpgradePolicy = &v1beta1.UpgradePolicy{AutoUpgrade: true}
		s := &scene{
			driverPod: driverPod.DeepCopy(),
			plannedUpgrade: plannedUpgrade{
				rules: config.Rules{Spec: spec, Capabilities: config.Capabilities{DRA: true}}, draDriver: "npu",
				drivers: []v1alpha1.RBLNDriver{{ObjectMeta: metav1.ObjectMeta{Name: "d"}, Spec: v1alpha1.RBLNDriverSpec{Registry: "mirror.test", Image: "r/driver", Version: "3"}}},
			},
			node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "npu", Labels: map[string]string{
				"rebellions.ai/npu.family": "atom", nfd + "system-os_release.ID": "os", nfd + "system-os_release.VERSION_ID": "1", nfd + "kernel-version.full": "6",
			}}},
			held: []kube.Holder{{
				Pod:   &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "job"}},
				Holds: []kube.Hold{{ByPlugin: true, Name: rbln.Resource}},
			}},
		}
		tc.plannedUpgrade(s)
		if got := strings.Join(s.problemsOn(s.node, s.held, []corev1.Pod{*s.driverPod}), "\n"); !strings.Contains(got, tc.want) || tc.want == "" && got != "" {
			t.Errorf("%s: %q, want %q", tc.name, got, tc.want)
		}
	}
}
