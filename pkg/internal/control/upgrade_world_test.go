package control_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	jobsNamespace = "jobs"
	upgradePrefix = "rebellions.ai/npu-driver-upgrade"
	// holdsLabel tells the played agent that a pod has an NPU.
	holdsLabel = "holds"
)

// machine is what a played node has in its kernel.
type machine struct {
	boots  int
	loaded v1alpha1.NodeDriver
}

// fleet plays the agents, kubelets and DaemonSet controller of a site, one tick at a time.
type fleet struct {
	*site
	root     *testing.T
	stop     func()
	machines map[string]*machine
	// Versions whose pods crash, and versions that lose a chip.
	crashing, lossy string
	// stuck keeps evicted pods terminating.
	stuck bool

	// fragile has the controller die with each state that it records, and lag delays what it watches.
	fragile, dead, lag atomic.Bool
	seenMu             sync.Mutex
	podRequests        []string
	states             []string
	mostAtOnce         int
}

func newFleet(t *testing.T, s *site) *fleet {
	f := &fleet{site: s, root: t, machines: map[string]*machine{}}
	s.restConfig = rest.CopyConfig(s.restConfig)
	s.restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) { return f.relay(next, request) })
	})
	f.stop = s.startController(t)
	return f
}

type laggingBody struct {
	io.ReadCloser
	lag *atomic.Bool
}

func (b laggingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.lag.Load() {
		time.Sleep(40 * time.Millisecond)
	}
	return n, err
}

func (f *fleet) relay(next http.RoundTripper, request *http.Request) (*http.Response, error) {
	path := request.URL.Path
	if f.dead.Load() && request.Method != http.MethodGet && !strings.Contains(path, "/leases") {
		return nil, errors.New("the controller is dead")
	}
	var body []byte
	if request.Method == http.MethodPatch && strings.HasPrefix(path, "/api/v1/nodes/") {
		body, _ = io.ReadAll(request.Body) // it is in memory
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	response, err := next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if path == "/api/v1/nodes" && request.URL.Query().Has("watch") {
		response.Body = laggingBody{response.Body, &f.lag}
	}
	f.seenMu.Lock()
	defer f.seenMu.Unlock()
	if strings.HasSuffix(path, "/pods") && request.Method == http.MethodGet {
		f.podRequests = append(f.podRequests, request.URL.RequestURI())
	}
	if _, rest, ok := strings.Cut(string(body), config.UpgradeStateLabel+`":"`); ok && response.StatusCode == http.StatusOK {
		state, _, _ := strings.Cut(rest, `"`)
		f.states = append(f.states, state)
		f.dead.Store(f.fragile.Load())
		var nodes corev1.NodeList
		if f.List(request.Context(), &nodes) == nil {
			f.mostAtOnce = max(f.mostAtOnce, len(slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool {
				return slices.Contains([]string{"", "upgrade-done", "upgrade-required", "upgrade-skipped"}, node.Labels[config.UpgradeStateLabel])
			})))
		}
	}
	return response, nil
}

// takeStates returns the states recorded since the last call, and the most nodes that were under way.
func (f *fleet) takeStates() (states []string, most int) {
	f.seenMu.Lock()
	defer f.seenMu.Unlock()
	states, most, f.states, f.mostAtOnce = f.states, f.mostAtOnce, nil, 0
	return states, most
}

func (f *fleet) restart() {
	f.stop()
	f.dead.Store(false)
	f.stop = f.startController(f.root)
}

func (f *fleet) join(t *testing.T, name string) {
	node := &corev1.Node{ObjectMeta: named(name)}
	node.Status.NodeInfo = corev1.NodeSystemInfo{BootID: "boot-0", KernelVersion: "6.8.0-90-generic"}
	must(t, f.Create(t.Context(), node))
	f.patch(t, node, `{"spec":{"taints":[{"key":"theirs","effect":"PreferNoSchedule"}]}}`)
	f.machines[name] = &machine{}
}

func (f *fleet) reboot(t *testing.T, name string) {
	m := f.machines[name]
	*m = machine{boots: m.boots + 1}
	patch := fmt.Appendf(nil, `{"status":{"nodeInfo":{"bootID":"boot-%d"}}}`, m.boots)
	must(t, f.Status().Patch(t.Context(), &corev1.Node{ObjectMeta: named(name)}, client.RawPatch("application/merge-patch+json", patch)))
}

// until ticks until check passes.
func (f *fleet) until(t *testing.T, check func() error) {
	t.Helper()
	eventually(t, func() error {
		if f.dead.Load() {
			f.restart()
		}
		var sets appsv1.DaemonSetList
		must(t, f.List(t.Context(), &sets, client.HasLabels{driverpool.InstanceLabel}))
		for name := range f.machines {
			f.tick(t, name, sets.Items)
		}
		return check()
	})
}

func (f *fleet) podsOn(t *testing.T, namespace, node string) []corev1.Pod {
	var pods corev1.PodList
	must(t, f.List(t.Context(), &pods, client.InNamespace(namespace), client.MatchingFields{"spec.nodeName": node}))
	return pods.Items
}

func (f *fleet) component(t *testing.T, node, component string) *corev1.Pod {
	for _, pod := range f.podsOn(t, namespace, node) {
		if pod.Labels[rbln.ComponentLabel] == component {
			return &pod
		}
	}
	return nil
}

func (f *fleet) kill(t *testing.T, pod *corev1.Pod) {
	must(t, client.IgnoreNotFound(f.Delete(t.Context(), pod, client.GracePeriodSeconds(0))))
}

func (f *fleet) setStatus(t *testing.T, pod *corev1.Pod, status corev1.PodStatus) {
	if status.QOSClass = pod.Status.QOSClass; !equality.Semantic.DeepEqual(pod.Status, status) {
		before := client.MergeFrom(pod.DeepCopy())
		pod.Status = status
		must(t, client.IgnoreNotFound(f.Status().Patch(t.Context(), pod, before)))
	}
}

var podIsUp = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}

func (f *fleet) tick(t *testing.T, name string, sets []appsv1.DaemonSet) {
	m, node, report := f.machines[name], &corev1.Node{}, &v1alpha1.RBLNNode{}
	// The pods first: whatever has been done to them, the objects read later show the cause.
	ours, jobs := f.podsOn(t, namespace, name), f.podsOn(t, jobsNamespace, name)
	must(t, f.Get(t.Context(), client.ObjectKey{Name: name}, node))
	if f.Get(t.Context(), client.ObjectKey{Name: name}, report) != nil {
		return
	}
	var holders []string
	for _, pod := range jobs {
		if pod.Labels[holdsLabel] != "" {
			holders = append(holders, pod.Name)
		}
		if pod.DeletionTimestamp != nil && !f.stuck {
			f.kill(t, &pod)
		}
	}
	withdrawn := report.Spec.Withdrawal != "" && len(holders) == 0

	pods := map[string]*corev1.Pod{}
	for _, pod := range ours {
		pods[pod.Labels[rbln.ComponentLabel]] = &pod
		if pod.DeletionTimestamp == nil {
			continue
		}
		if pod.Annotations[driverpool.IDAnnotation] == m.loaded.ID && m.loaded.ID != "" && len(holders) > 0 {
			t.Errorf("%s lost its driver pod while %v held NPUs", name, holders)
		}
		f.kill(t, &pod)
	}
	for _, set := range sets {
		f.keepPod(t, &set, node, pods[set.Labels[rbln.ComponentLabel]])
	}
	driver, smd := pods[rbln.Driver], pods[rbln.SMD]
	up := driver != nil && driver.DeletionTimestamp == nil &&
		f.runDriver(t, m, driver, withdrawn && (smd == nil || smd.Status.Phase != corev1.PodRunning), report.Spec.PermittedDriver)
	if up && smd != nil && smd.Annotations[driverpool.VersionAnnotation] == m.loaded.Version {
		f.setStatus(t, smd, podIsUp)
	}
	// A machine takes longer to reboot than the controller does to see its pod.
	if pod := pods["rbln-reboot"]; pod != nil && pod.Spec.Containers[0].Env[0].Value == node.Status.NodeInfo.BootID &&
		node.Labels[config.UpgradeStateLabel] != "reboot-required" {
		f.reboot(t, name)
		return
	}

	status := v1alpha1.RBLNNodeStatus{
		ObservedGeneration: report.Generation, BootID: node.Status.NodeInfo.BootID, Family: "atom", NPUs: 8,
		OS: v1alpha1.NodeOS{ID: "ubuntu", VersionID: "22.04"}, Driver: m.loaded, Conditions: slices.Clone(report.Status.Conditions),
	}
	if status.Driver.Source = v1alpha1.DriverFromNowhere; m.loaded.ID != "" {
		status.Driver.Source, status.Healthy = v1alpha1.DriverFromContainer, 8
		if m.loaded.Version == f.lossy {
			status.Healthy--
		}
	}
	truth := map[bool]metav1.ConditionStatus{true: metav1.ConditionTrue, false: metav1.ConditionFalse}
	for _, condition := range []metav1.Condition{
		{Type: v1alpha1.NodeWithdrawn, Status: truth[withdrawn], Message: "held by " + strings.Join(holders, ", ")},
		{Type: v1alpha1.NodeValidated, Status: truth[up]},
	} {
		condition.Reason, condition.ObservedGeneration = "Played", report.Generation
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	if !equality.Semantic.DeepEqual(status, report.Status) {
		report.Status = status
		_ = f.Status().Update(t.Context(), report) // after a conflict, the next tick reports
	}
}

// keepPod does for one node what the DaemonSet controller does under OnDelete.
func (f *fleet) keepPod(t *testing.T, set *appsv1.DaemonSet, node *corev1.Node, pod *corev1.Pod) {
	template := set.Spec.Template.DeepCopy()
	wanted := labels.SelectorFromSet(template.Spec.NodeSelector).Matches(labels.Merge(node.Labels, labels.Set{corev1.LabelOSStable: "linux"}))
	if pod != nil && !wanted && metav1.IsControlledBy(pod, set) {
		f.kill(t, pod)
	}
	if pod != nil || !wanted || hasUpgradeTaint(node) && !slices.Contains(template.Spec.Tolerations, config.UpgradeToleration) {
		return
	}
	pod = &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.GenerateName, pod.Spec.NodeName = namespace, set.Name+"-", node.Name
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	must(t, f.Create(t.Context(), pod))
}

// runDriver plays the init step and the driver's container, and says whether the pod is Ready.
func (f *fleet) runDriver(t *testing.T, m *machine, pod *corev1.Pod, idle bool, permit string) bool {
	own := v1alpha1.NodeDriver{ID: pod.Annotations[driverpool.IDAnnotation], Version: pod.Annotations[driverpool.VersionAnnotation]}
	if m.loaded.ID != "" && m.loaded.ID != own.ID {
		if idle && permit == own.ID {
			m.loaded = v1alpha1.NodeDriver{}
		}
		return false
	}
	if own.Version == f.crashing {
		f.setStatus(t, pod, corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{{
			Name: pod.Spec.Containers[0].Name, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
		}}})
		return false
	}
	m.loaded = own
	f.setStatus(t, pod, podIsUp)
	return true
}

func hasUpgradeTaint(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == config.UpgradeTaint })
}

func (f *fleet) node(t *testing.T, name string) *corev1.Node {
	node := &corev1.Node{}
	must(t, f.Get(t.Context(), client.ObjectKey{Name: name}, node))
	return node
}

// awaitState waits for a node's state, with a message that has all the given parts.
func (f *fleet) awaitState(t *testing.T, name, state string, parts ...string) {
	t.Helper()
	f.until(t, func() error {
		node := f.node(t, name)
		got, message := node.Labels[config.UpgradeStateLabel], node.Annotations[config.UpgradeMessageAnnotation]
		if got != state || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(message, part) }) {
			return fmt.Errorf("%s is in state %q with message %q, want %q with %q", name, got, message, state, parts)
		}
		return nil
	})
}

// awaitOpen waits until every node has a version loaded, a Ready pod for it, and nothing left of an upgrade.
func (f *fleet) awaitOpen(t *testing.T, version, state string) {
	t.Helper()
	f.until(t, func() error {
		for name, m := range f.machines {
			node, report := f.node(t, name), &v1alpha1.RBLNNode{}
			if err := f.Get(t.Context(), client.ObjectKey{Name: name}, report); err != nil {
				return err
			}
			pod := f.component(t, name, rbln.Driver)
			if m.loaded.Version != version || pod == nil || len(pod.Status.Conditions) == 0 || node.Labels[config.UpgradeStateLabel] != state ||
				len(node.Spec.Taints) != 1 || hasUpgradeTaint(node) || report.Spec.Withdrawal+report.Spec.PermittedDriver+node.Annotations[upgradePrefix+"-target"] != "" {
				return fmt.Errorf("%s runs %+v: labels %v, annotations %v, taints %v, spec %+v", name, m.loaded, node.Labels, node.Annotations, node.Spec.Taints, report.Spec)
			}
		}
		return nil
	})
}
