package control_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/lab/tools"
)

// TestController follows one installation: each step builds on those before it.
func TestController(t *testing.T) {
	t.Parallel()
	s := newSite(t, tools.DefaultKubernetes)
	stop := s.startController(t)
	restart := func(step *testing.T) {
		stop()
		lease := &coordinationv1.Lease{}
		must(step, s.Get(step.Context(), client.ObjectKey{Namespace: namespace, Name: "91ec02eb.rebellions.ai"}, lease))
		if holder := *lease.Spec.HolderIdentity; holder != "" {
			step.Errorf("the stopped controller %s kept the lease", holder)
		}
		s.takeWrites()
		s.startController(t)
		s.awaitQuiet(step)
		for _, write := range s.takeWrites() {
			if !strings.Contains(write, "/daemonsets/") && !strings.Contains(write, "/deviceclasses/") && !strings.Contains(write, "/services/") {
				step.Errorf("a restart wrote %s", write)
			}
		}
	}
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"install", s.testInstall},
		{"NPU node", s.testNPUNode},
		{"node without NPUs", s.testEmptyNode},
		{"holders keep the agent", s.testHolders},
		{"deploy labels", s.testDeployLabels},
		{"the agent leaves a node", s.testLeaving},
		{"no writes at rest", s.testRest},
		{"restart", restart},
		{"drift", s.testDrift},
		{"the exporter's Service", s.testExporter},
		{"family classes", s.testFamilyClasses},
		{"VM node", s.testVMNode},
		{"tainted node", s.testTaints},
		{"both APIs off", s.testAPIsOff},
		{"limits without the gate", s.testLimitsDropped},
		{"API label", s.testAPILabel},
		{"refused spec", s.testRefusedSpec},
		{"kubelet upgrade", s.testKubeletUpgrade},
		{"bad specs", s.testBadSpecs},
		{"agent's token", s.testAgentToken},
		{"second policy", s.testSecondPolicy},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (s *site) testInstall(t *testing.T) {
	policy := s.awaitPolicy(t, policyName, "NoRBLNNodesDiscovered")
	agent, class := agentSet(), &resourcev1.DeviceClass{ObjectMeta: named("npu.rebellions.ai")}
	s.await(t, agent, func() bool { return metav1.IsControlledBy(agent, policy) })
	s.await(t, class, func() bool { return metav1.IsControlledBy(class, policy) })

	container := agent.Spec.Template.Spec.Containers[0]
	env := map[string]string{}
	for _, variable := range container.Env {
		env[variable.Name] = variable.Value
	}
	if diff := cmp.Diff(map[string]string{
		"NODE_NAME": "", "DRIVER_NAME": "npu.rebellions.ai", "HOST_ROOT": "/host", "STATE_DIR": "/var/lib/rbln-npu", "CONTAINER_TOOLKIT": "true", "RBLN_CTK_DAEMON_REFRESH_INTERVAL": "5s", "VALIDATIONS_DIR": "/run/rbln/validations",
		"CDI_ROOT":                         "/var/run/cdi",
		"KUBELET_REGISTRAR_DIRECTORY_PATH": "/var/lib/kubelet/plugins_registry", "KUBELET_PLUGINS_DIRECTORY_PATH": "/var/lib/kubelet/plugins",
		"KUBELET_DEVICE_PLUGINS_DIRECTORY_PATH": "/var/lib/kubelet/device-plugins", "KUBELET_POD_RESOURCES_DIRECTORY_PATH": "/var/lib/kubelet/pod-resources",
		"USE_GENERIC_RESOURCE_NAME": "true", "HEALTHCHECK_PORT": "51515", "METRICS_PORT": "9090", "RUN_DIR": "/run/rbln-npu",
		"SHUTDOWN_TIMEOUT": "20s",
	}, env); diff != "" {
		t.Errorf("agent's environment (-want +got):\n%s", diff)
	}
	if container.Image != image || agent.Spec.UpdateStrategy.RollingUpdate.MaxSurge.IntValue() != 0 {
		t.Errorf("image %s, strategy %v", container.Image, agent.Spec.UpdateStrategy)
	}
	s.run(t, s.kubectl, "apply", "--dry-run=server", "-f", "../../../deviceclasses")
}

func (s *site) testNPUNode(t *testing.T) {
	node := s.addNode(t, "npu1")
	report := &v1alpha1.RBLNNode{ObjectMeta: named("npu1")}
	s.await(t, report, func() bool { return report.Spec.API == v1alpha1.APIDRA && report.OwnerReferences[0].UID == node.UID })
	s.awaitPolicy(t, policyName, "WorkloadProgressing")

	s.report(t, "npu1", readyStatus())
	if diff := cmp.Diff(map[string]string{
		"team": "ml", "rebellions.ai/npu.present": "true", "rebellions.ai/npu.count": "8",
		"rebellions.ai/npu.product": "RBLN-CA25", "rebellions.ai/npu.family": "atom", "rebellions.ai/npu.packing-tier": "0",
		"rebellions.ai/driver-version.full": "3.0.0", "rebellions.ai/driver-version.revision": "rc1",
		"rebellions.ai/driver-version.major": "3", "rebellions.ai/driver-version.minor": "0", "rebellions.ai/driver-version.patch": "0",
		"rebellions.ai/npu.agent": "true", "rebellions.ai/npu.deploy.device-plugin": "true", "rebellions.ai/npu.deploy.dra-kubelet-plugin": "true",
		"rebellions.ai/npu.deploy.container-toolkit": "true", "rebellions.ai/npu.deploy.npu-feature-discovery": "true",
		"rebellions.ai/npu.deploy.operator-validator": "true", "rebellions.ai/npu.deploy.metrics-exporter": "true",
	}, s.awaitLabel(t, "npu1", "npu.present", "true").Labels); diff != "" {
		t.Errorf("labels (-want +got):\n%s", diff)
	}

	agent := agentSet()
	s.await(t, agent, exists)
	agent.Status.ObservedGeneration = agent.Generation
	agent.Status.DesiredNumberScheduled, agent.Status.UpdatedNumberScheduled, agent.Status.NumberReady = 1, 1, 1
	must(t, s.Status().Update(t.Context(), agent))
	s.awaitPolicy(t, policyName, "AllActiveWorkloadsReady")

	for _, tc := range []struct {
		args []string
		want string
	}{
		{[]string{"rblnclusterpolicies.rebellions.ai"}, "NAME STATUS CONTAINER VM-PASSTHROUGH AGE UPGRADE UPGRADE-STATE rbln-cluster-policy ready ready empty"},
		{[]string{"rblnnodes"}, "NAME PRODUCT NPUS HEALTHY FREE API DRIVER STATUS AGE npu1 RBLN-CA25 8 7 6 dra 3.0.0-rc1 Ready"},
		{
			[]string{"rblnclusterpolicy", policyName, "-o", `jsonpath={range .status.workloads[*]}{.type} {.state} {.readyCount}/{.componentCount} {end}`},
			"container ready 1/1 vm-passthrough empty 0/0",
		},
	} {
		got := strings.Join(strings.Fields(s.run(t, s.kubectl, append([]string{"get"}, tc.args...)...)), " ")
		if !strings.HasPrefix(got, tc.want) {
			t.Errorf("kubectl get %v = %q, want %q", tc.args, got, tc.want)
		}
	}
}

func (s *site) testEmptyNode(t *testing.T) {
	node, report := s.addNode(t, "cpu1"), &v1alpha1.RBLNNode{ObjectMeta: named("cpu1")}
	s.report(t, "cpu1", v1alpha1.RBLNNodeStatus{BootID: "boot-1"})
	s.awaitLabel(t, "cpu1", "npu.present", "false")
	s.awaitGone(t, report)

	must(t, s.Status().Patch(t.Context(), node, client.RawPatch(types.MergePatchType, []byte(`{"status":{"nodeInfo":{"bootID":"boot-2"}}}`))))
	if node = s.awaitLabel(t, "cpu1", "npu.present", ""); node.Labels["team"] != "ml" {
		t.Errorf("removing our last label left %v", node.Labels)
	}
	s.report(t, "cpu1", v1alpha1.RBLNNodeStatus{BootID: "boot-2"})
	s.awaitGone(t, report)

	s.patch(t, node, `{"metadata":{"labels":{"feature.node.kubernetes.io/pci-1200_1eff.present":"true"}}}`)
	s.awaitLabel(t, "cpu1", "npu.present", "true")
	s.report(t, "cpu1", v1alpha1.RBLNNodeStatus{BootID: "boot-2"})
	s.patch(t, node, `{"metadata":{"labels":{"feature.node.kubernetes.io/pci-1200_1eff.present":null}}}`)
	s.awaitGone(t, report)
	s.awaitPolicy(t, policyName, "AllActiveWorkloadsReady")
}

func (s *site) testHolders(t *testing.T) {
	status := readyStatus()
	status.NPUs, status.Holders = 0, []v1alpha1.Holder{{Kind: v1alpha1.HolderClaim, Name: "job"}}
	s.report(t, "npu1", status)
	node := s.awaitLabel(t, "npu1", "npu.count", "0")
	s.patch(t, node, `{"metadata":{"labels":{"rebellions.ai/npu.present":"false"}}}`)
	s.awaitLabel(t, "npu1", "npu.present", "true")
	s.awaitPolicy(t, policyName, "WorkloadProgressing")
	s.report(t, "npu1", readyStatus())
	s.awaitPolicy(t, policyName, "AllActiveWorkloadsReady")
}

func (s *site) testRest(t *testing.T) {
	s.awaitQuiet(t)
	s.takeWrites()
	// Each of these wakes a reconciler, and none gives it anything to do.
	const touch = `{"metadata":{"annotations":{"touched":"yes"}}}`
	s.patch(t, &corev1.Node{ObjectMeta: named("npu1")}, touch)
	s.patch(t, &corev1.Node{ObjectMeta: named("cpu1")}, touch)
	s.patch(t, &v1beta1.RBLNClusterPolicy{ObjectMeta: named(policyName)}, touch)
	status := readyStatus()
	status.Free = 0
	s.report(t, "npu1", status)
	s.awaitQuiet(t)
	if writes := s.takeWrites(); len(writes) > 0 {
		t.Errorf("the controller wrote %v", writes)
	}
}

func (s *site) testDrift(t *testing.T) {
	agent, class := agentSet(), &resourcev1.DeviceClass{ObjectMeta: named("npu.rebellions.ai")}
	s.patch(t, agent, `{"spec":{"template":{"spec":{"priorityClassName":"low"}}}}`)
	s.await(t, agent, func() bool { return agent.Spec.Template.Spec.PriorityClassName == "system-node-critical" })
	s.patch(t, class, `{"spec":{"selectors":[{"cel":{"expression":"true"}}]}}`)
	s.await(t, class, func() bool { return strings.Contains(class.Spec.Selectors[0].CEL.Expression, `.type == "npu"`) })
	for _, object := range []client.Object{agent, class, &v1alpha1.RBLNNode{ObjectMeta: named("npu1")}} {
		must(t, s.Delete(t.Context(), object))
		s.await(t, object, exists)
	}
	s.report(t, "npu1", readyStatus())
}

func (s *site) testFamilyClasses(t *testing.T) {
	foreign := &resourcev1.DeviceClass{ObjectMeta: named("mine.npu.rebellions.ai")}
	must(t, s.Create(t.Context(), foreign))
	atom, rebel := &resourcev1.DeviceClass{ObjectMeta: named("atom.npu.rebellions.ai")}, &resourcev1.DeviceClass{ObjectMeta: named("rebel100.npu.rebellions.ai")}
	s.awaitGone(t, atom)
	s.setSpec(t, `{"deviceClasses":{"perFamily":true}}`)
	s.await(t, atom, exists)
	s.await(t, rebel, exists)
	s.setSpec(t, `{"deviceClasses":{"perFamily":false}}`)
	s.awaitGone(t, atom)
	s.awaitGone(t, rebel)
	s.await(t, foreign, exists)
}

func (s *site) testTaints(t *testing.T) {
	s.addNode(t, "tainted", corev1.Taint{Key: "npu", Effect: corev1.TaintEffectNoSchedule})
	report, agent := &v1alpha1.RBLNNode{ObjectMeta: named("tainted")}, agentSet()
	s.awaitQuiet(t)
	s.awaitGone(t, report)
	s.setSpec(t, `{"podDefaults":{"tolerations":[{"key":"npu","operator":"Exists"}]}}`)
	s.await(t, report, exists)
	s.await(t, agent, func() bool {
		return slices.ContainsFunc(agent.Spec.Template.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == "npu" })
	})
}

func (s *site) testAPIsOff(t *testing.T) {
	s.setSpec(t, `{"draKubeletPlugin":{"enabled":false},"devicePlugin":{"enabled":false}}`)
	report := &v1alpha1.RBLNNode{ObjectMeta: named("npu1")}
	s.await(t, report, func() bool { return report.Spec.API == v1alpha1.APINone && report.Status.NPUs == 8 })
	s.awaitPolicy(t, policyName, "WorkloadUncovered")
	s.await(t, agentSet(), exists)
	s.setSpec(t, `{"draKubeletPlugin":{"enabled":null},"devicePlugin":{"enabled":null}}`)
	s.await(t, report, func() bool { return report.Spec.API == v1alpha1.APIDRA })
}

func (s *site) testBadSpecs(t *testing.T) {
	s.setSpec(t, `{"workloadType":"vm-passthrough"}`)
	s.awaitPolicy(t, policyName, "InvalidSpec")
	s.await(t, agentSet(), exists)
	s.setSpec(t, `{"workloadType":"container","podDefaults":{"labels":{"team":"not a label"}}}`)
	if message := s.awaitPolicy(t, policyName, "ComponentApplyFailed").Status.Conditions[0].Message; !strings.Contains(message, "not a label") {
		t.Errorf("message %q does not name the value", message)
	}
	s.setSpec(t, `{"podDefaults":{"labels":null}}`)
	s.awaitPolicy(t, policyName, "WorkloadProgressing")
}

func (s *site) testSecondPolicy(t *testing.T) {
	second, agent := &v1beta1.RBLNClusterPolicy{ObjectMeta: named("a-later-one")}, agentSet()
	must(t, s.Create(t.Context(), second))
	if state := s.awaitPolicy(t, second.Name, "PolicyIgnored").Status.State; state != v1beta1.StateIgnored {
		t.Errorf("state = %s", state)
	}
	must(t, s.Delete(t.Context(), &v1beta1.RBLNClusterPolicy{ObjectMeta: named(policyName)}))
	s.awaitPolicy(t, second.Name, "WorkloadProgressing")
	s.await(t, agent, func() bool { return metav1.IsControlledBy(agent, second) && len(agent.OwnerReferences) == 1 })
}

// TestOldestCluster shows that the CRDs, the chart and the controller send nothing that Kubernetes 1.20 refuses.
func TestOldestCluster(t *testing.T) {
	t.Parallel()
	s := newSite(t, "1.20.3")
	stop := s.startController(t)
	s.addNode(t, "npu1")
	status := readyStatus()
	status.Free, status.Devices = 0, []v1alpha1.Device{{Name: "npu-0000-05-00-0"}}
	s.report(t, "npu1", status)
	s.awaitLabel(t, "npu1", "npu.product", "RBLN-CA25")
	s.await(t, agentSet(), exists)
	s.awaitAPI(t, "npu1", v1alpha1.APIDevicePlugin, "did not serve resource.k8s.io/v1")
	s.awaitCondition(t, v1beta1.PolicyDRAAvailable, "NotServed", "1.34")
	s.setAPILabel(t, "npu1", `"dra"`)
	s.awaitAPI(t, "npu1", v1alpha1.APIDevicePlugin, "cannot follow the label")
	s.testAgentSettings(t)

	s.helm(t, "upgrade", "--force-conflicts", "-f", "../../../tests/chart/testdata/every-key.yaml", "--set", "admissionPolicy.enabled=false,claimTemplates=null")
	set := agentSet()
	s.await(t, set, func() bool { return set.Spec.Template.Labels["example.com/team"] == "ml" })

	stop()
	s.testQuotaWithoutMatchConditions(t)
}
