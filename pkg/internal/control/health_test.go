package control_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/tests/lab/tools"
)

const (
	jobs      = "jobs"
	npuDriver = "npu.rebellions.ai"
	deadNPU   = "npu-0000-05-00-0"
	soundNPU  = "npu-0000-06-00-0"
)

func TestHealth(t *testing.T) {
	t.Parallel()
	for _, version := range []string{tools.DefaultKubernetes, tools.OldestKubernetes} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			var gates []string
			if version == tools.DefaultKubernetes {
				gates = []string{"DRAExtendedResource=true"}
			}
			s := newSite(t, version, gates...)
			stop := s.startController(t)
			must(t, s.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: jobs, Labels: map[string]string{resourcev1.DRAAdminNamespaceLabelKey: "true"}}}))
			t.Run("out of service", s.testOutOfService)
			t.Run("on call", s.testOnCallMetrics)
			t.Run("node condition", s.testDeadCondition)
			t.Run("startup taint", s.testStartupTaint)
			t.Run("eviction", s.testEviction)
			if version == tools.DefaultKubernetes {
				t.Run("claims", s.testClaimHolders)
				t.Run("adopted claim", s.testAdoptedClaim)
				t.Run("named claim", func(t *testing.T) { s.testNamedClaim(t, stop) })
				s.startController(t)
			}
			t.Run("refused start", s.testRefusedStart)
			t.Run("namesake", s.testNamesake)
			t.Run("pause", s.testEvictionPause)
		})
	}
}

func (s *site) awaitEvent(t *testing.T, object, reason, text string) {
	t.Helper()
	eventually(t, func() error {
		var events corev1.EventList
		must(t, s.List(t.Context(), &events, client.MatchingFields{"involvedObject.name": object, "reason": reason}))
		if !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, text) }) {
			return fmt.Errorf("%s has no Event %s with %q among %v", object, reason, text, events.Items)
		}
		return nil
	})
}

func (s *site) testOutOfService(t *testing.T) {
	node, report := s.addNode(t, "serviced"), &v1alpha1.RBLNNode{ObjectMeta: named("serviced")}
	annotate := func(value string) {
		s.patch(t, node, `{"metadata":{"annotations":{"`+v1alpha1.OutOfServiceAnnotation+`":`+value+`}}}`)
	}
	for _, list := range []string{strings.Repeat("é", 4096), deadNPU} {
		annotate(`"` + list + `"`)
		s.await(t, report, func() bool { return report.Spec.OutOfService == list })
	}
	annotate(`"` + strings.Repeat("x", 4097) + `"`)
	s.awaitEvent(t, node.Name, "InvalidAnnotation", "longer than 4096")
	s.setAPILabel(t, node.Name, `"device-plugin"`)
	s.awaitAPI(t, node.Name, v1alpha1.APIDevicePlugin, "has the label")
	s.await(t, report, func() bool { return report.Spec.OutOfService == "(ignored:over-4096-characters),"+deadNPU })
	annotate("null")
	s.await(t, report, func() bool { return report.Spec.OutOfService == "" })

	s.patch(t, node, `{"spec":{"unschedulable":true}}`)
	s.await(t, report, func() bool { return report.Spec.Cordoned })
	s.patch(t, node, `{"spec":{"unschedulable":false}}`)
	s.await(t, report, func() bool { return !report.Spec.Cordoned })
}

func (s *site) testStartupTaint(t *testing.T) {
	node := s.addNode(t, "joining",
		corev1.Taint{Key: v1beta1.StartupTaint, Effect: corev1.TaintEffectNoSchedule},
		corev1.Taint{Key: v1beta1.StartupTaint, Value: "true", Effect: corev1.TaintEffectNoExecute})
	want, report, agent := slices.Clone(node.Spec.Taints[2:]), &v1alpha1.RBLNNode{ObjectMeta: named(node.Name)}, agentSet()
	s.await(t, report, exists)
	s.await(t, agent, func() bool {
		return slices.Contains(agent.Spec.Template.Spec.Tolerations, corev1.Toleration{Key: v1beta1.StartupTaint, Operator: corev1.TolerationOpExists})
	})
	stays := func(why string) {
		t.Helper()
		s.awaitQuiet(t)
		if s.await(t, node, exists); len(node.Spec.Taints) != len(want)+2 {
			t.Fatalf("%s, the taints became %v", why, node.Spec.Taints)
		}
	}
	status := readyStatus()
	status.ObservedGeneration = report.Generation
	s.report(t, node.Name, status)
	stays("by default")
	s.setNodeStatus(t, node.Name, `{"nodeInfo":{"bootID":"boot-2"}}`)
	s.awaitQuiet(t)
	s.setSpec(t, `{"health":{"removeStartupTaint":true}}`)
	stays("with a report from an earlier boot")

	// Someone adds a taint after the controller has read the Node and before its patch arrives.
	other := corev1.Taint{Key: "maintenance", Effect: corev1.TaintEffectNoSchedule}
	s.beforeNext("PATCH /api/v1/nodes/"+node.Name, func() {
		patch := client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/spec/taints/-","value":{"key":"maintenance","effect":"NoSchedule"}}]`))
		if err := s.Patch(t.Context(), &corev1.Node{ObjectMeta: named("joining")}, patch); err != nil {
			t.Error(err)
		}
	})
	status.BootID = "boot-2"
	s.report(t, node.Name, status)
	s.await(t, node, func() bool { return node.Spec.Taints[0].Key != v1beta1.StartupTaint })
	if diff := cmp.Diff(append(want, other), node.Spec.Taints); diff != "" {
		t.Errorf("taints (-want +got):\n%s", diff)
	}
}

func containersWithLimit(name corev1.ResourceName, count string) []corev1.Container {
	return []corev1.Container{{Name: "npu", Image: "job", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{name: resource.MustParse(count)}}}}
}

// addPod makes a running pod, or one in the phase that status names.
func (s *site) addPod(t *testing.T, node, name string, spec corev1.PodSpec, status corev1.PodStatus) {
	t.Helper()
	s.addOwnedPod(t, nil, node, name, spec, status)
}

// addReplica is addPod for a ReplicaSet's pod.
func (s *site) addReplica(t *testing.T, node, name string, spec corev1.PodSpec, status corev1.PodStatus) *corev1.Pod {
	t.Helper()
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "set", UID: "set", Controller: new(true)}
	return s.addOwnedPod(t, []metav1.OwnerReference{owner}, node, name, spec, status)
}

func (s *site) addOwnedPod(
	t *testing.T, owners []metav1.OwnerReference, node, name string, spec corev1.PodSpec, status corev1.PodStatus,
) *corev1.Pod {
	t.Helper()
	spec.NodeName, spec.Containers = node, append(spec.Containers, corev1.Container{Name: "main", Image: "job"})
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: jobs, Name: name, Labels: map[string]string{"app": name}}, Spec: spec}
	pod.OwnerReferences = owners
	must(t, s.Create(t.Context(), pod))
	if status.Phase == "" {
		status.Phase = corev1.PodRunning
	}
	status.QOSClass, status.Conditions = pod.Status.QOSClass, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	pod.Status = status
	must(t, s.Status().Update(t.Context(), pod))
	return pod
}

// awaitEvicted waits until exactly these pods of the nodes are terminating, as they stay without a kubelet.
func (s *site) awaitEvicted(t *testing.T, nodes []string, want ...string) {
	t.Helper()
	eventually(t, func() error {
		var pods corev1.PodList
		must(t, s.List(t.Context(), &pods))
		var got []string
		for _, pod := range pods.Items {
			if pod.DeletionTimestamp != nil && slices.Contains(nodes, pod.Spec.NodeName) {
				got = append(got, pod.Name)
			}
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("evicted %v, want %v", got, want)
		}
		return nil
	})
}

// faultStatus reports deadNPU as dead from now on, and held by the pods.
func faultStatus(pods ...string) v1alpha1.RBLNNodeStatus {
	status := readyStatus()
	status.Devices = []v1alpha1.Device{{Name: deadNPU, DeadSince: new(metav1.Now())}, {Name: soundNPU, Healthy: true}}
	for _, name := range pods {
		status.Holders = append(status.Holders, v1alpha1.Holder{Kind: v1alpha1.HolderPod, Namespace: jobs, Name: name, Devices: []string{deadNPU}})
	}
	return status
}

func (s *site) wantRest(t *testing.T, when string) {
	t.Helper()
	s.awaitQuiet(t)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.podCalls) > 0 {
		t.Errorf("%s, the controller sent %v", when, s.podCalls)
	}
}

func (s *site) testEviction(t *testing.T) {
	nodes := []string{"sick", "forger", "other"}
	for _, node := range nodes {
		s.addNode(t, node)
	}
	npu := corev1.PodSpec{Containers: containersWithLimit("rebellions.ai/npu", "1")}
	s.addReplica(t, "sick", "guarded", npu, corev1.PodStatus{})
	s.addReplica(t, "sick", "plain", npu, corev1.PodStatus{})
	s.addReplica(t, "sick", "sound", npu, corev1.PodStatus{})
	s.addReplica(t, "other", "elsewhere", npu, corev1.PodStatus{})
	s.addPod(t, "sick", "bare", npu, corev1.PodStatus{})
	s.addOwnedPod(t, s.addJob(t, "retried", 1), "sick", "retried", npu, corev1.PodStatus{})
	s.addOwnedPod(t, s.addJob(t, "once", 0), "sick", "once", npu, corev1.PodStatus{})
	s.addReplica(t, "forger", "no-npus", corev1.PodSpec{}, corev1.PodStatus{})
	budget := &unstructured.Unstructured{}
	must(t, yaml.Unmarshal([]byte(`{kind: PodDisruptionBudget, metadata: {namespace: jobs, name: guarded}, spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}}`), &budget.Object))
	mapping, err := s.RESTMapper().RESTMapping(schema.GroupKind{Group: "policy", Kind: budget.GetKind()})
	must(t, err)
	budget.SetAPIVersion(mapping.GroupVersionKind.GroupVersion().String())
	must(t, s.Create(t.Context(), budget))
	allow := func(count int) {
		status := fmt.Sprintf(`{"status":{"observedGeneration":1,"disruptionsAllowed":%d,"currentHealthy":%d,"desiredHealthy":1,"expectedPods":2}}`, count, count+1)
		must(t, s.Status().Patch(t.Context(), budget, client.RawPatch(types.MergePatchType, []byte(status))))
	}
	allow(0)

	status := faultStatus("guarded", "plain", "bare", "retried", "once")
	status.Holders = append(status.Holders, v1alpha1.Holder{Kind: v1alpha1.HolderPod, Namespace: jobs, Name: "sound", Devices: []string{soundNPU}})
	s.report(t, "sick", status)
	s.report(t, "forger", faultStatus("elsewhere", "no-npus"))
	s.setSpec(t, `{"health":{"eviction":{"enabled":false,"after":"0s"}}}`)
	s.wantRest(t, "with eviction off")
	s.setSpec(t, `{"health":null}`)
	s.wantRest(t, "before the default five minutes had passed")

	s.setSpec(t, `{"health":{"eviction":{"after":"1s"}}}`)
	s.awaitEvent(t, "plain", "NPUEvicted", deadNPU)
	s.awaitEvent(t, "guarded", "NPUEvictionBlocked", "disruption budget")
	s.awaitEvent(t, "bare", "NPUEvictionSkipped", "health.eviction.force")
	s.awaitEvent(t, "once", "NPUEvictionSkipped", "backoffLimit")
	s.awaitEvicted(t, nodes, "plain", "retried")
	token := s.tokenOf(t, "evictions")
	s.run(t, s.kubectl, "create", "clusterrolebinding", "evictions", "--clusterrole=rbln-metrics-reader",
		"--serviceaccount="+namespace+":evictions")
	s.awaitSeries(t, token, `node_agent_running{hostname="sick"} 0`,
		`eviction_blocked{event="NPUEvictionBlocked",hostname="sick",workload_namespace="jobs",workload_pod="guarded"} 1`,
		`eviction_blocked{event="NPUEvictionSkipped",hostname="sick",workload_namespace="jobs",workload_pod="bare"} 1`)
	allow(1)
	s.setSpec(t, `{"health":{"eviction":{"force":true}}}`)
	s.awaitEvicted(t, nodes, "bare", "guarded", "once", "plain", "retried")
	s.setSpec(t, `{"health":{"eviction":{"force":null}}}`)
	s.awaitSeries(t, token, "!rbln_operator_eviction_blocked")

	// The device stays dead and its holders go.
	status.Holders = status.Holders[5:]
	s.report(t, "sick", status)
	s.report(t, "forger", readyStatus())
	s.awaitQuiet(t)
	s.awaitEvicted(t, nodes, "bare", "guarded", "once", "plain", "retried")
	s.mu.Lock()
	s.podCalls = nil
	s.mu.Unlock()
	status.Free = 1
	s.report(t, "sick", status)
	s.patch(t, &corev1.Node{ObjectMeta: named("sick")}, `{"metadata":{"annotations":{"touched":"yes"}}}`)
	s.wantRest(t, "at rest")
	s.report(t, "sick", readyStatus())

	for _, after := range []string{"5", "-5m", "1d", "9999999999h"} {
		patch := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"health":{"eviction":{"after":"`+after+`"}}}}`))
		if err := s.Patch(t.Context(), &v1beta1.RBLNClusterPolicy{ObjectMeta: named(policyName)}, patch); err == nil || !strings.Contains(err.Error(), "health.eviction.after") {
			t.Errorf("after: %s gave %v", after, err)
		}
	}
}

func (s *site) addClaim(t *testing.T, name, driver, pool, device string, admin *bool) {
	t.Helper()
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: jobs, Name: name}}
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: "npu", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: driver, AdminAccess: admin}}}
	must(t, s.Create(t.Context(), claim))
	claim.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{
		Results: []resourcev1.DeviceRequestAllocationResult{{Request: "npu", Driver: driver, Pool: pool, Device: device, AdminAccess: admin}},
	}}
	must(t, s.Status().Update(t.Context(), claim))
}

func (s *site) testClaimHolders(t *testing.T) {
	const node = "busy"
	s.addNode(t, node)
	s.addClaim(t, "dead", npuDriver, node, deadNPU, nil)
	s.addClaim(t, "sound", npuDriver, node, soundNPU, nil)
	s.addClaim(t, "admin", npuDriver, node, deadNPU, new(true))
	s.addClaim(t, "gpu", "gpu.example.com", node, deadNPU, nil)
	s.addClaim(t, "far", npuDriver, "far", deadNPU, nil)
	naming := func(claim string) corev1.PodSpec {
		return corev1.PodSpec{ResourceClaims: []corev1.PodResourceClaim{{Name: "npu", ResourceClaimName: &claim}}}
	}
	for _, claim := range []string{"dead", "sound", "admin", "gpu", "far", "missing"} {
		s.addReplica(t, node, "named-"+claim, naming(claim), corev1.PodStatus{})
	}
	s.addReplica(t, node, "template", corev1.PodSpec{ResourceClaims: []corev1.PodResourceClaim{{Name: "npu", ResourceClaimTemplateName: new("one")}}},
		corev1.PodStatus{ResourceClaimStatuses: []corev1.PodResourceClaimStatus{{Name: "npu", ResourceClaimName: new("dead")}}})
	npu := corev1.PodSpec{Containers: containersWithLimit("rebellions.ai/npu", "1")}
	for _, claim := range []string{"dead", "sound"} {
		s.addReplica(t, node, "extended-"+claim, npu, corev1.PodStatus{ExtendedResourceClaimStatus: &corev1.PodExtendedResourceClaimStatus{
			ResourceClaimName: claim,
			RequestMappings:   []corev1.ContainerExtendedResourceRequest{{ContainerName: "npu", ResourceName: "rebellions.ai/npu", RequestName: "npu"}},
		}})
	}
	s.addReplica(t, node, "limits", npu, corev1.PodStatus{})
	s.addReplica(t, node, "init", corev1.PodSpec{InitContainers: containersWithLimit("rebellions.ai/ATOM", "1")}, corev1.PodStatus{Phase: corev1.PodPending})
	s.addReplica(t, node, "zero", corev1.PodSpec{Containers: containersWithLimit("rebellions.ai/npu", "0")}, corev1.PodStatus{})
	s.addReplica(t, node, "gpu", corev1.PodSpec{Containers: containersWithLimit("example.com/gpu", "1")}, corev1.PodStatus{})
	s.addReplica(t, node, "succeeded", naming("dead"), corev1.PodStatus{Phase: corev1.PodSucceeded})
	s.addReplica(t, node, "failed", npu, corev1.PodStatus{Phase: corev1.PodFailed})
	s.addReplica(t, "far", "far", naming("dead"), corev1.PodStatus{})
	// A tenant can bind a pod by hand, and the kubelet ignores a limit on a resource that the node lacks.
	s.addReplica(t, node, "pretender", corev1.PodSpec{Containers: containersWithLimit("rebellions.ai/REBEL", "1")}, corev1.PodStatus{})
	capacity := `{"status":{"capacity":{"pods":"110","rebellions.ai/npu":"8","rebellions.ai/ATOM":"0"}}}`
	must(t, s.Status().Patch(t.Context(), &corev1.Node{ObjectMeta: named(node)}, client.RawPatch(types.MergePatchType, []byte(capacity))))

	found, err := kube.FindHolders(t.Context(), s, node, npuDriver)
	must(t, err)
	got := map[string][]kube.Hold{}
	for _, holder := range found {
		got[holder.Pod.Name] = holder.Holds
	}
	dead, sound := []string{deadNPU}, []string{soundNPU}
	if diff := cmp.Diff(map[string][]kube.Hold{
		"named-dead":     {{Name: "dead", Devices: dead}},
		"named-sound":    {{Name: "sound", Devices: sound}},
		"named-admin":    {{Name: "admin", AdminDevices: dead}},
		"template":       {{Name: "dead", Devices: dead}},
		"extended-dead":  {{Name: "dead", Devices: dead}},
		"extended-sound": {{Name: "sound", Devices: sound}},
		"limits":         {{ByPlugin: true, Name: "rebellions.ai/npu"}},
		"init":           {{ByPlugin: true, Name: "rebellions.ai/ATOM"}},
	}, got); diff != "" {
		t.Errorf("holders (-want +got):\n%s", diff)
	}

	must(t, s.reserve(t, "dead", "extended-dead", "named-dead", "template"))
	// Nothing but the passing of time starts these evictions.
	s.setSpec(t, `{"health":{"eviction":{"after":"3s"}}}`)
	s.report(t, node, faultStatus("init", "named-sound", "named-admin", "named-gpu", "extended-sound", "zero", "gpu", "far"))
	s.awaitEvent(t, "template", "NPUEvicted", deadNPU)
	s.awaitQuiet(t)
	s.awaitEvicted(t, []string{node, "far"}, "extended-dead", "init", "named-dead", "template")
	s.report(t, node, readyStatus())
}
