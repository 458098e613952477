package driverpool

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

func newDaemonSetBuilder(name string) daemonSetBuilder {
	return daemonSetBuilder{Options{Install: config.Install{Namespace: "ns", Image: "operator:v1", PullSecrets: []string{"ours"}}}, new(newDriver(name)), &v1beta1.PodDefaults{}}
}

func kernelPool(kernel string) pool {
	p := platform{"atom", "os", "1", kernel, ""}
	return pool{p.poolName(), p}
}

func TestPlan(t *testing.T) {
	b, one, two := newDaemonSetBuilder("d"), kernelPool("1"), kernelPool("2")
	mine := func(p pool) *appsv1.DaemonSet { return b.driverSet(p.name, p.platform) }
	foreign, vendors := mine(one), mine(one)
	foreign.Labels, vendors.Spec.Template.Annotations = pairs(InstanceLabel+"=other"), nil
	for _, tc := range []struct {
		name        string
		pools       []pool
		live        []*appsv1.DaemonSet
		imageStatus imageStatus // on the image of pool one
		want        string
	}{
		{name: "new", pools: []pool{one, two, {}}, want: "+d-atom-os1-1 +d-atom-os1-2 +d-smd"},
		{name: "404", pools: []pool{one, two}, live: []*appsv1.DaemonSet{mine(one)}, imageStatus: imageStatus{missing: true}, want: "+d-atom-os1-2 +d-smd DriverImageNotFound"},
		{name: "404 freezes RSMD too", pools: []pool{one}, live: []*appsv1.DaemonSet{mine(one), b.smdSet()}, imageStatus: imageStatus{missing: true}, want: "DriverImageNotFound"},
		{name: "slow registry", pools: []pool{one, two}, imageStatus: imageStatus{pending: true}, want: "+d-atom-os1-2 +d-smd DriverPoolNotReady"},
		{name: "no nodes left", live: []*appsv1.DaemonSet{mine(one), b.smdSet(), newDaemonSetBuilder("e").smdSet()}, want: "-d-atom-os1-1 -d-smd"},
		{name: "someone else's", pools: []pool{one}, live: []*appsv1.DaemonSet{foreign}, want: "Error"},
		{name: "the vendor's", pools: []pool{one}, live: []*appsv1.DaemonSet{vendors}, want: "+d-atom-os1-1 +d-smd"},
		{name: "tag too long", pools: []pool{{"long", platform{"atom", strings.Repeat("o", 63), "1", strings.Repeat("1", 63), ""}}}, want: "DriverPoolNotReady"},
	} {
		nodes, live := map[pool]count{}, map[string]*appsv1.DaemonSet{}
		for _, p := range tc.pools {
			nodes[p] = count{desired: 1}
		}
		for _, set := range tc.live {
			live[set.Name] = set
		}
		result := b.plan(nodes, live, func([]string) map[string]imageStatus {
			return map[string]imageStatus{driverImage(&b.driver.Spec, one.platform).String(): tc.imageStatus}
		})
		var got []string
		for _, set := range result.apply {
			got = append(got, "+"+set.Name)
		}
		for _, set := range result.remove {
			got = append(got, "-"+set.Name)
		}
		for _, blocked := range result.blocked {
			got = append(got, blocked.reason)
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%s: %q, want %q", tc.name, got, tc.want)
		}
	}
}

func TestPoolsAreCappedAndThoseThatRunStay(t *testing.T) {
	b, old, nodes := newDaemonSetBuilder("d"), kernelPool("old"), map[pool]count{}
	for i := range maxPools + 5 {
		nodes[kernelPool(strconv.Itoa(i))] = count{desired: 2}
	}
	nodes[old] = count{desired: 1}
	set := b.driverSet(old.name, old.platform)
	result := b.admit(nodes, map[string]*appsv1.DaemonSet{set.Name: set})
	if len(result.pools) != maxPools || len(result.blocked) != 6 || !slices.Contains(result.pools, old) {
		t.Errorf("admitted %v, blocked %v", result.pools, result.blocked)
	}
}

func TestPods(t *testing.T) {
	b := newDaemonSetBuilder("d")
	b.defaults = &v1beta1.PodDefaults{
		Labels: pairs("team=ml", rbln.ComponentLabel+"=x"), Annotations: pairs("a=default", "b=default"), Tolerations: []corev1.Toleration{{Key: "default"}}, PriorityClassName: "high",
	}
	spec := &b.driver.Spec
	spec.Version, spec.PriorityClassName, spec.ImagePullSecrets = "latest", defaultPriority, []string{"cred", "ours"}
	spec.Annotations, spec.Tolerations = pairs("a=driver", IDAnnotation+"=x"), []corev1.Toleration{{Key: "driver"}}
	spec.Env = []corev1.EnvVar{{Name: "RBLN_DRIVER_READY_FILE", Value: "x"}, {Name: "A", Value: "1"}}
	spec.Resources.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}
	rhel := platform{"atom", "rhel", "9", "5", ""}
	driver, smd := b.driverSet("p", rhel).Spec.Template, b.smdSet().Spec.Template

	for _, pod := range []corev1.PodTemplateSpec{driver, smd} {
		var tolerated []string
		for _, toleration := range pod.Spec.Tolerations {
			tolerated = append(tolerated, toleration.Key)
		}
		slices.Sort(tolerated)
		got := fmt.Sprintln(pod.Labels["team"], pod.Annotations["b"], pod.Spec.PriorityClassName, tolerated, pod.Spec.ImagePullSecrets,
			pod.Spec.Containers[0].ImagePullPolicy, *pod.Spec.AutomountServiceAccountToken, pod.Labels[rbln.ComponentLabel] == pod.Spec.ServiceAccountName)
		if want := "ml default high [default driver rebellions.ai/npu-driver-upgrade rebellions.ai/npu-not-ready] [{cred} {ours}] Always false true\n"; got != want {
			t.Errorf("%s:\n%swant\n%s", pod.Spec.ServiceAccountName, got, want)
		}
	}
	container := driver.Spec.Containers[0]
	if diff := cmp.Diff([]corev1.EnvVar{{Name: "A", Value: "1"}, {Name: "RBLN_DRIVER_READY_DIR", Value: stateDir}, {Name: "RBLN_DRIVER_READY_FILE", Value: "ready"},
		{Name: "DRIVER_CONFIG_DIGEST", Value: driverID(spec, rhel)}}, container.Env); diff != "" {
		t.Errorf("environment (-want +got):\n%s", diff)
	}
	if requests := container.Resources.Requests; requests.Cpu().String() != "100m" || requests.Memory().String() != "40Mi" || spec.Resources.Requests != nil {
		t.Errorf("requests %v", requests)
	}
	if driver.Annotations["a"] != "driver" || driver.Annotations[IDAnnotation] != driverID(spec, rhel) {
		t.Errorf("annotations %v", driver.Annotations)
	}
	if !smd.Spec.HostNetwork || smd.Spec.Containers[0].Ports[0].HostPort != 50051 || smd.Spec.Containers[0].Image != "registry.test/rebellions/rbln-smd:latest" {
		t.Errorf("RSMD %+v", smd.Spec)
	}
	for os, want := range map[string]string{
		"ubuntu": "", "rhel": "/etc/pki/entitlement /etc/rhsm /etc/yum.repos.d",
		"rhcos": "/var/run/secrets/etc-pki-entitlement /var/run/secrets/rhsm /etc/yum.repos.d",
	} {
		var readOnly []string
		for _, mount := range b.driverSet("p", platform{OS: os}).Spec.Template.Spec.Containers[0].VolumeMounts {
			if mount.ReadOnly {
				readOnly = append(readOnly, mount.MountPath)
			}
		}
		if strings.Join(readOnly, " ") != want {
			t.Errorf("%s mounts %v", os, readOnly)
		}
	}
}

func TestWaits(t *testing.T) {
	unready := func(s *nodeState) { s.pods[0].Status.Conditions = nil }
	for _, tc := range []struct {
		name           string
		change         func(*nodeState)
		ready          bool
		state, message string
	}{
		{"all up", func(*nodeState) {}, true, "", ""},
		{"new version", func(s *nodeState) { s.owner.Spec.Version = "4" }, false, stateOutdated, "version 3.2.2"},
		{"old module", func(s *nodeState) { s.status.Driver.ID = "old" }, false, stateInstalling, "has yet to see"},
		{"last boot's report", func(s *nodeState) { s.status.BootID = "b0" }, false, stateInstalling, "has not reported"},
		{"another pool's pod", func(s *nodeState) { s.pods[0].Labels[PoolLabel] = "x" }, false, stateInstalling, "no driver pod"},
		{"busy module", func(s *nodeState) { unready(s); s.status.Driver.Waiting = "pid 7" }, false, stateInstalling, "pid 7"},
		{"taint", func(s *nodeState) {
			s.pods, s.node.Spec.Taints = nil, []corev1.Taint{{Key: v1beta1.StartupTaint, Effect: "NoSchedule"}, {Key: corev1.TaintNodeUnschedulable, Effect: "NoSchedule"}, {Key: "gpu", Effect: "NoSchedule"}}
		}, false, stateUnschedulable, "the taint gpu:NoSchedule"},
		{"no room", func(s *nodeState) {
			s.pods[0].Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "Insufficient cpu"}}
		}, false, stateUnschedulable, "Insufficient cpu"},
		{"pull fails", func(s *nodeState) {
			unready(s)
			s.pods[0].Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}}}
		}, false, stateInstalling, "ErrImagePull"},
		{"upgrading", func(s *nodeState) {
			s.node.Labels[config.UpgradeStateLabel], s.node.Annotations[config.UpgradeMessageAnnotation] = "validation-required", "no healthy NPU"
		}, false, "validation-required", "no healthy NPU"},
		{"upgraded", func(s *nodeState) { s.node.Labels[config.UpgradeStateLabel] = "upgrade-done" }, true, "", ""},
		{"old RSMD", func(s *nodeState) { s.pods[1].Annotations[VersionAnnotation] = "2" }, true, stateSMD, "has version 2"},
		{"RSMD off", func(s *nodeState) { s.pods = s.pods[:1]; delete(s.labels, DeploySMDLabel) }, true, "", ""},
	} {
		w, b := newWorld(), newDaemonSetBuilder("default")
		s := nodeState{assignment: w.settle(), node: &w.node, status: &w.status, defaults: b.defaults}
		w.status.Driver.ID = driverID(&b.driver.Spec, ubuntu)
		for _, set := range []*appsv1.DaemonSet{b.driverSet(ubuntuPool, ubuntu), b.smdSet()} {
			s.pods = append(s.pods, corev1.Pod{
				ObjectMeta: set.Spec.Template.ObjectMeta,
				Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
			})
		}
		tc.change(&s)
		if got := s.summarize(); got.ready != tc.ready || got.wait.state != tc.state || !strings.Contains(got.wait.message, tc.message) {
			t.Errorf("%s: %+v", tc.name, got)
		}
	}
}

func TestStatusIsBoundedAndListsFailuresFirst(t *testing.T) {
	c, p := newNodeSummaries(), kernelPool("1")
	for i := range 100 {
		c.observe(fmt.Sprintf("n%02d", i), "f", nodeSummary{owner: "d", pool: p, wait: wait{"upgrade-required", strings.Repeat("x", 900)}})
	}
	c.observe("n00", "f", nodeSummary{owner: "d", pool: p, ready: true, wantsSMD: true, smdReady: true})
	c.observe("n01", "", nodeSummary{})
	c.observe("n02", "f", nodeSummary{owner: "e", pool: p, tied: "d,e", wait: wait{stateInstalling, "x"}})
	c.observe("n99", "f", nodeSummary{owner: "d", pool: p, wait: wait{"upgrade-failed", "why"}})
	seen := observation{counts: c.countFor("d").ownedBy("d"), plan: plan{pools: []pool{p}}}
	obstacles := seen.obstacles()
	status := statusOf(new(newDriver("d")), seen, obstacles)
	if status.DesiredNodes != 98 || status.ReadyNodes != 1 || *status.SMD != (v1alpha1.Rollout{Desired: 1, Ready: 1, State: v1alpha1.PoolReady}) ||
		len(status.WaitingNodes) != listedNodes || status.WaitingNodes[0].Name != "n99" || status.WaitingNodes[1].Name != "n03" ||
		len(status.WaitingNodes[1].Message) != maxMessageLength || len(status.Conditions[0].Message) > maxConditionLength {
		t.Errorf("status %+v", status)
	}
	if len(obstacles) != 2 || obstacles[0].reason != reasonPoolNotReady || obstacles[1].reason != reasonConflict {
		t.Errorf("obstacles %v", obstacles)
	}
}

// BenchmarkOneNodeChanges measures the way from one node's change to its driver's status.
func BenchmarkOneNodeChanges(b *testing.B) {
	for _, size := range []int{500, 5000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			c, driver := newNodeSummaries(), newDriver("d")
			for i := range size {
				c.observe(strconv.Itoa(i), "f", nodeSummary{owner: "d", pool: kernelPool(strconv.Itoa(i % 20)), ready: true})
			}
			node := nodeSummary{owner: "d", pool: kernelPool("0"), wait: wait{stateInstalling, "x"}}
			for b.Loop() {
				node.ready = !node.ready
				c.observe("0", "f", node)
				seen := observation{counts: c.countFor("d")}
				statusOf(&driver, seen, seen.obstacles())
			}
		})
	}
}

func TestTemplateHash(t *testing.T) {
	hashes := func(spec v1alpha1.RBLNDriverSpec) [2]string {
		b := daemonSetBuilder{driver: &v1alpha1.RBLNDriver{Spec: spec}, defaults: &v1beta1.PodDefaults{}}
		return [2]string{b.driverSet("pool", platform{}).Spec.Template.Annotations[TemplateAnnotation], b.smdSet().Spec.Template.Annotations[TemplateAnnotation]}
	}
	var spec v1alpha1.RBLNDriverSpec
	first, again := hashes(spec), hashes(spec)
	spec.ImagePullSecrets = []string{"corrected"}
	if edited := hashes(spec); again != first || edited[0] == first[0] || edited[1] == first[1] {
		t.Errorf("hashes %q, then %q, and after an edit %q", first, again, edited)
	}
}
