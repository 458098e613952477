package doctor

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo/clusterinfotest"
	"rbln-npu-operator/pkg/internal/quota"
	"rbln-npu-operator/pkg/internal/shape"
)

var now = time.Unix(1_800_000_000, 0)

type world struct {
	*clusterinfotest.Cluster
	dra, plugin     *clusterinfotest.Node
	server, version string
}

func newWorld() *world {
	c := clusterinfotest.New()
	return &world{c, c.AddNode("dra", v1alpha1.APIDRA, 16), c.AddNode("plugin", v1alpha1.APIDevicePlugin, 4), "v1.35.1", "v0.2.7"}
}

func (w *world) examine(t *testing.T) Report {
	in := clusterinfo.Read(t.Context(), w.Reader())
	in.ServerVersion = w.server
	return Examine(in, w.version, now)
}

func (w *world) template(claim resourcev1.DeviceClaim) {
	template := &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "big"}}
	template.Spec.Spec.Devices = claim
	w.Others = append(w.Others, template)
}

func (w *world) quota(keys ...corev1.ResourceName) {
	q := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "npus"}, Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{}}}
	for _, key := range keys {
		q.Spec.Hard[key] = resource.MustParse("8")
	}
	w.Others = append(w.Others, q)
	w.Controller.Spec.Template.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "admission"}}
}

func counts(class string, numbers ...int64) (claim resourcev1.DeviceClaim) {
	for _, count := range numbers {
		claim.Requests = append(claim.Requests, resourcev1.DeviceRequest{Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: class, Count: count}})
	}
	return claim
}

func (w *world) vendorPlugin(selector map[string]string) {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "npus"}, Status: appsv1.DaemonSetStatus{CurrentNumberScheduled: 1}}
	set.Spec.Template.Spec = corev1.PodSpec{NodeSelector: selector, Containers: []corev1.Container{{Image: "mirror:5000/rebellions/k8s-device-plugin:v0.4.2"}}}
	w.Others = append(w.Others, set)
}

func (w *world) upgrade(state string, age time.Duration) {
	w.dra.KubeNode.Labels[config.UpgradeStateLabel] = state
	w.dra.KubeNode.Annotations[config.UpgradePrefix+"-state-start-time"] = fmt.Sprint(now.Add(-age).Unix())
	w.dra.KubeNode.Annotations[config.UpgradeMessageAnnotation] = "pod team/job"
}

func notTrue(kind, reason string) []metav1.Condition {
	return []metav1.Condition{{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: "the cause"}}
}

func TestEachProblemGivesOneFinding(t *testing.T) {
	const driver = clusterinfotest.Driver
	for _, tc := range []struct {
		name, want, text string
		change           func(*world)
	}{
		{"healthy", "", "2 NPU nodes on Kubernetes v1.35.1: 0 faults, 0 warnings", func(*world) {}},
		{"not installed", "fault crds", "not installed", func(w *world) {
			w.Errors = map[string]error{"RBLNNode": clusterinfotest.ErrNoKind, "RBLNDriver": clusterinfotest.ErrNoKind, "RBLNClusterPolicy": clusterinfotest.ErrNoKind}
		}},
		{"one CRD", "fault crds", "crd/rblndrivers", func(w *world) { w.Errors["RBLNDriver"] = clusterinfotest.ErrNoKind }},
		{"few rights", "warning access", "daemonsets", func(w *world) {
			for _, kind := range []string{"Pod", "Node", "Deployment", "DaemonSet", "DeviceClass", "ResourceSlice", "RBLNClusterPolicy"} {
				w.Errors[kind] = clusterinfotest.ErrForbidden
			}
		}},
		{"no rights", "fault access", "rblnnodes", func(w *world) { w.Errors["RBLNNode"] = clusterinfotest.ErrForbidden }},
		{"failed list", "fault access", "timeout", func(w *world) { w.Errors["Pod"] = errors.New("timeout") }},
		{"cluster without DRA", "", "", func(w *world) {
			w.Nodes, w.server = w.Nodes[1:], "v1.20.3"
			for _, kind := range []string{"DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate"} {
				w.Errors[kind] = clusterinfotest.ErrNoKind
			}
		}},
		{"no policy", "fault policy", "no RBLNClusterPolicy", func(w *world) { w.Policy = nil }},
		{"invalid policy", "fault policy", "the cause", func(w *world) { w.Policy.Status.Conditions = notTrue("Ready", "InvalidSpec") }},
		{"unused values", "warning policy", "the cause", func(w *world) { w.Policy.Status.Conditions = notTrue("SettingsInEffect", "Unused") }},
		{"webhooks out of reach", "fault admission", "the cause", func(w *world) {
			w.Policy.Status.Conditions = append(notTrue("Ready", "AdmissionNotReady"), notTrue("LimitsThroughDRA", "AdmissionNotReady")...)
		}},
		{"one quota key", "", "", func(w *world) { w.quota(quota.TotalKey) }},
		{"quota without admission", "warning quota-route", "admissionWebhook.enabled=true", func(w *world) {
			w.quota(quota.TotalKey)
			w.Controller.Spec.Template.Spec.Containers[0].Ports = nil
		}},
		{"quota on the class alone", "warning quota-route", "device plugin", func(w *world) { w.quota(quota.ClassKey(driver)) }},
		{"quota on a family alone", "warning quota-route", "resourcequota/team/npus", func(w *world) { w.quota("requests.rebellions.ai/ATOM") }},
		{"a class past the quota", "warning quota-route", "anything.deviceclass.resource.k8s.io/devices", func(w *world) {
			w.quota(quota.TotalKey, quota.ClassKey("counted"))
			for _, name := range []string{"anything", "counted"} {
				w.Others = append(w.Others, &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: name}})
			}
		}},
		{"eviction paused", "fault policy", "is paused", func(w *world) {
			w.Policy.Status.Conditions = []metav1.Condition{{Type: v1beta1.PolicyEvictionPaused, Status: metav1.ConditionTrue}}
		}},
		{"second policy", "warning policy", "rblnclusterpolicy/second", func(w *world) {
			w.Others = append(w.Others, &v1beta1.RBLNClusterPolicy{ObjectMeta: metav1.ObjectMeta{Name: "second"}})
		}},
		{"no controller", "fault controller", "missing", func(w *world) { w.Controller = nil }},
		{"controller down", "fault controller", "-n rbln-system", func(w *world) { w.Controller.Status.AvailableReplicas = 0 }},
		{"no DaemonSet", "fault agent", "missing", func(w *world) { w.Agents = nil }},
		{"no class", "fault device-class", driver, func(w *world) { w.Class = nil }},
		{"driver image", "fault driver", "the cause", func(w *world) {
			w.Others = append(w.Others, &v1alpha1.RBLNDriver{ObjectMeta: metav1.ObjectMeta{Name: "d"}, Status: v1alpha1.RBLNDriverStatus{Conditions: notTrue("Ready", "DriverImageNotFound")}})
		}},
		{"old plugin", "warning version-skew", "Install kubectl-rbln v0.2.0", func(w *world) { w.version = "v0.1.0" }},
		{"development plugin", "", "", func(w *world) { w.version = "dev" }},
		{"other agent image", "warning version-skew", "npu:old", func(w *world) { w.Agents.Spec.Template.Spec.Containers[0].Image = "npu:old" }},
		{"old agents", "warning version-skew", "1 of 2", func(w *world) {
			w.Agents.Status = appsv1.DaemonSetStatus{DesiredNumberScheduled: 2, NumberAvailable: 2, UpdatedNumberScheduled: 1}
		}},
		{"old CRD", "warning version-skew", "no blocks", func(w *world) { w.dra.RBLNNode.Status.Blocks = nil }},
		{"vendor's plugin", "fault vendor", "daemonset/kube-system/npus", func(w *world) { w.vendorPlugin(nil) }},
		{"vendor's plugin elsewhere", "warning vendor", "", func(w *world) { w.vendorPlugin(map[string]string{"pool": "old"}) }},
		{"others that mount the host", "fault controller, fault vendor, fault vendor", "daemonset/vendor/", func(w *world) {
			w.AddLookalikes("vendor", "dra")
			pod := w.dra.Agent.DeepCopy() // It mounts a host path.
			pod.Namespace, pod.Labels = "vendor", nil
			w.Others = append(w.Others, pod)
		}},
		{"a tenant's look-alikes", "", "", func(w *world) { w.AddLookalikes("a-team", "dra") }},
		{"a tenant's pod for a missing agent", "fault node-report", "describe daemonset", func(w *world) {
			w.dra.Agent = nil
			w.AddLookalikes("a-team", "dra")
		}},
		{"no RBLNNode", "fault node-report", "node/plugin", func(w *world) { w.plugin.RBLNNode = nil }},
		{"skipped node", "", "", func(w *world) {
			w.plugin.RBLNNode, w.plugin.KubeNode.Labels["rebellions.ai/npu.deploy.skip"] = nil, "true"
		}},
		{"no report", "fault node-report", "not reported", func(w *world) { w.dra.RBLNNode.Status = v1alpha1.RBLNNodeStatus{} }},
		{"rebooted", "fault node-report", "last boot", func(w *world) { w.dra.KubeNode.Status.NodeInfo.BootID = "next" }},
		{"no agent", "fault node-report", "describe daemonset", func(w *world) { w.dra.Agent = nil }},
		{"no agent on a tainted node", "fault node-report", "the taint team=a:NoSchedule", func(w *world) {
			w.dra.Agent, w.dra.KubeNode.Spec.Taints = nil, []corev1.Taint{{Key: "team", Value: "a", Effect: corev1.TaintEffectNoSchedule}}
		}},
		{"the agent's pod is refused", "fault pod-refused", "the cause", func(w *world) {
			w.dra.Agent, w.Policy.Status.Conditions = nil, notTrue("Ready", "PodRefused")
		}},
		{"the controller's pod is refused", "fault pod-refused", "Fix: Raise or remove that quota", func(w *world) {
			w.Controller.Status = appsv1.DeploymentStatus{Conditions: []appsv1.DeploymentCondition{{
				Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: "exceeded quota: pods",
			}}}
		}},
		{"crashing agent", "fault node-report", "CrashLoopBackOff", func(w *world) {
			w.dra.Agent.Status.ContainerStatuses[0].State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
		}},
		{"no driver", "fault node-not-ready", "driver.enabled=true", func(w *world) {
			for i := range 16 {
				w.dra.Break(i, "not bound")
			}
			w.dra.Condition("Ready", metav1.ConditionFalse, "DriverMissing", "")
		}},
		{"repair", "fault node-degraded", "group 3", func(w *world) { w.dra.Condition("Degraded", metav1.ConditionTrue, "RepairPending", "group 3") }},
		{"faulty chip", "fault faulty-npu", "npu-0000-03-00-0 (dead\ufffd[2J )", func(w *world) { w.dra.Break(3, "dead\x1b[2J\n") }},
		{"drained and pulled", "warning withheld-npu", "rbln return", func(w *world) {
			w.plugin.RBLNNode.Spec.OutOfService = "card0"
			w.plugin.RBLNNode.Status.Devices[0].Healthy = false
			w.plugin.RBLNNode.Status.Devices[0].Reason = "it has left the PCI bus"
			w.plugin.Allocatable(len(w.plugin.RBLNNode.Status.Devices) - 1)
		}},
		{"out of service", "warning withheld-npu", "annotation", func(w *world) {
			w.plugin.RBLNNode.Status.Devices[0].Reason = "out of service"
			w.plugin.Allocatable(3)
		}},
		{"no slice", "fault node-offer", "the slice offers 0 and the report 16", func(w *world) { w.dra.Slice = nil }},
		{"adopted claim", "", "", func(w *world) {
			w.dra.RBLNNode.Status.Devices[0].Free, w.dra.Slice.Spec.Devices = false, w.dra.Slice.Spec.Devices[1:]
		}},
		{"taking over", "warning node-withdrawn", "vendor's plugins", func(w *world) { w.dra.Condition("Ready", metav1.ConditionFalse, "TakingOver", "") }},
		{"standing by", "fault vendor", "off the node", func(w *world) { w.dra.Condition("Ready", metav1.ConditionFalse, "VendorPluginRunning", "") }},
		{"wrong capacity", "fault node-offer", "the Node has 3", func(w *world) { w.plugin.Allocatable(3) }},
		{"another plugin's VMs", "", "", func(w *world) {
			w.plugin.KubeNode.Status.Allocatable["rebellions.ai/ATOM_PT"] = resource.MustParse("1")
		}},
		{"VMs and virtual functions", "", "", func(w *world) {
			w.plugin.RBLNNode.Status.Workload = v1alpha1.WorkloadVMPassthrough
			w.plugin.KubeNode.Status.Allocatable = corev1.ResourceList{
				"rebellions.ai/RBLN-CA25_PF": resource.MustParse("2"), "rebellions.ai/RBLN-CA25_VF": resource.MustParse("1"),
				"rebellions.ai/npu-vf1": resource.MustParse("1"), "example.com/NIC_VF": resource.MustParse("8"),
			}
		}},
		{"no class for VMs", "fault device-class", "vfio-" + driver, func(w *world) { w.dra.RBLNNode.Spec.Workload = v1alpha1.WorkloadVMPassthrough }},
		{"no IOMMU", "fault node-not-ready", "firmware", func(w *world) { w.dra.Condition("Ready", metav1.ConditionFalse, "NoIOMMU", "") }},
		{"rebinding", "warning node-withdrawn", "another driver", func(w *world) {
			w.dra.Break(3, "not bound")
			w.dra.Condition("Ready", metav1.ConditionFalse, "Rebinding", "")
		}},
		{"both APIs", "fault node-offer", "the Node has 16", func(w *world) { w.dra.Allocatable(16) }},
		{"skipped upgrade", "warning upgrade", "pod team/job", func(w *world) { w.upgrade("upgrade-skipped", 0) }},
		{"failed upgrade", "fault upgrade", "pod team/job", func(w *world) { w.upgrade("upgrade-failed", 0) }},
		{"stuck upgrade", "warning upgrade", "drain-required for 5h", func(w *world) { w.upgrade("drain-required", 5*time.Hour) }},
		{"moving upgrade", "", "", func(w *world) { w.upgrade("drain-required", time.Minute) }},
		{"1.34.3", "warning kubernetes-release", "1.34.4", func(w *world) { w.server = "v1.34.3-eks-1" }},
		{"1.34.4", "", "", func(w *world) { w.server = "v1.34.4-gke.1" }},
		{"1.37.0", "warning kubernetes-release", "1.37.1", func(w *world) { w.server = "v1.37.0" }},
		{"1.34.3 with no DRA node", "", "", func(w *world) { w.server, w.Nodes = "v1.34.3", w.Nodes[1:] }},
		{"kubelet 1.34.1", "warning kubernetes-release", "node/dra: v1.34.1+k3s1", func(w *world) { w.dra.KubeNode.Status.NodeInfo.KubeletVersion = "v1.34.1+k3s1" }},
		{"count 9", "warning large-count", "resourceclaimtemplate/team/big", func(w *world) { w.template(counts(driver, 9)) }},
		{"counts add up", "warning large-count", "count of 12", func(w *world) { w.AddClaim("c", "").Spec.Devices = counts(driver, 6, 6) }},
		{"count 8", "", "", func(w *world) { w.template(counts(driver, 8)) }},
		{"count on 1.36", "", "", func(w *world) { w.server = "v1.36.0"; w.template(counts(driver, 16)) }},
		{"count of GPUs", "", "", func(w *world) { w.template(counts("gpu.example.com", 16)) }},
		{"shape", "", "", func(w *world) { w.template(shape.Shape{NPUs: 16}.Claim()) }},
	} {
		t.Run(tc.name, func(t *testing.T) {
			w := newWorld()
			tc.change(w)
			report := w.examine(t)
			var got []string
			for _, finding := range report.Findings {
				got = append(got, string(finding.Severity)+" "+finding.Check)
			}
			text := report.Text(false, false)
			if strings.Join(got, ", ") != tc.want || !strings.Contains(text, tc.text) || (report.Faults > 0) != strings.HasPrefix(tc.want, "fault") {
				t.Errorf("want %q with %q, got\n%s", tc.want, tc.text, text)
			}
		})
	}
}

func TestThousandNodesGiveOneFinding(t *testing.T) {
	w := newWorld()
	for i := range 1000 {
		w.AddNode(fmt.Sprint("n", i), v1alpha1.APIDRA, 1).Break(0, "dead")
	}
	report := w.examine(t)
	if text := report.Text(false, false); len(report.Findings) != 1 || !strings.Contains(text, "and 995 more") || strings.Count(text, "\n") > 10 {
		t.Errorf("got\n%s", text)
	}
	if got := strings.Count(report.Text(false, true), "node/n"); got != 1000 {
		t.Errorf("the wide form names %d nodes", got)
	}
	if got := w.Requests.Load(); got > 20 {
		t.Errorf("%d requests", got)
	}
}
