package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/sim"
)

// The nodes, versions and workloads of TestDrivers.
const (
	claimsNode     = "bare-atom"
	limitsNode     = "bare-rebel"
	hostDriverNode = "host-driver"
	fleetKernel    = "6.8.0-90-generic"

	hostVersion   = "3.0.0"
	firstVersion  = "3.2.2"
	secondVersion = "3.3.0"
	thirdVersion  = "3.4.0"
	badVersion    = "3.4.1"

	claimName = "model"
	claimPod  = "with-claim"
	limitsPod = "with-limits"
	heldNPUs  = 2

	upgradeState = "rebellions.ai/npu-driver-upgrade-state"
)

var managedNodes = []string{claimsNode, limitsNode}

// automatic are the values that let an upgrade evict the pods of runHolders.
var automatic = []string{
	"driver.upgradePolicy.autoUpgrade=true",
	"driver.upgradePolicy.npuPodDeletion.force=true",
	"driver.upgradePolicy.npuPodDeletion.deleteEmptyDirData=true",
}

// fleet is the cluster of TestDrivers.
type fleet struct{ *harness.Cluster }

// driverValues returns Helm's arguments. The controller stays off the nodes that reboot.
func driverValues(version string, more ...string) (args []string) {
	const term = "operator.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0].matchExpressions[0]."
	for _, value := range append([]string{
		"driver.enabled=true", "driver.image.tag=" + version,
		"driver.image.registry=example.com", "driver.smd.image.registry=example.com", "operator.driverImageCheck=false",
		"agent.env[0].name=HEALTH_HOLD_DOWN", "agent.env[0].value=1s",
		term + "key=" + corev1.LabelHostname, term + "operator=In", term + "values[0]=" + hostDriverNode,
	}, more...) {
		args = append(args, "--set", value)
	}
	return args
}

func (f *fleet) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	out, err := f.Kubectl(t.Context(), args...)
	harness.Check(t, err)
	return out
}

func (f *fleet) node(t *testing.T, name string) *corev1.Node {
	t.Helper()
	var node corev1.Node
	harness.Check(t, f.API.Get(t.Context(), client.ObjectKey{Name: name}, &node))
	return &node
}

// isClosed reports whether anything but the node's own condition, or a restart of its agent, keeps new pods away.
func isClosed(node *corev1.Node) bool {
	return node.Spec.Unschedulable || hasUpgradeTaint(node)
}

func hasUpgradeTaint(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return strings.HasPrefix(taint.Key, "rebellions.ai/") && taint.Key != "rebellions.ai/npu-agent-restart"
	})
}

func (f *fleet) moduleLoads(t *testing.T) map[string]int {
	t.Helper()
	loads := map[string]int{}
	for _, node := range managedNodes {
		loads[node] = f.Hardware(t, node).ModuleLoads()
	}
	return loads
}

func (f *fleet) moduleIs(version string, nodes ...string) error {
	for _, node := range nodes {
		text, err := os.ReadFile(f.Node(node).Root() + "/sys/module/rebellions/version")
		if got := strings.TrimSpace(string(text)); err != nil || got != version {
			return errors.Join(fmt.Errorf("the module on %s has version %q, want %s", node, got, version), err)
		}
	}
	return nil
}

// runs returns nil if the node is open, with the module, its pod and RSMD up at that version.
func (f *fleet) runs(ctx context.Context, name, version string) error {
	if err := f.moduleIs(version, name); err != nil {
		return err
	}
	if _, err := f.ReadyPod(ctx, harness.DriverComponent, name); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if got, err := f.Node(name).SMDVersion(ctx); err != nil || got != version {
		return errors.Join(fmt.Errorf("RSMD on %s has version %q", name, got), err)
	}
	var node corev1.Node
	if err := f.API.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
		return err
	}
	if state := node.Labels[upgradeState]; hasUpgradeTaint(&node) || state != "" && state != "upgrade-done" {
		return fmt.Errorf("%s has the state %q and the taints %v", name, state, node.Spec.Taints)
	}
	return nil
}

func (f *fleet) driver(ctx context.Context) (*v1alpha1.RBLNDriver, error) {
	var driver v1alpha1.RBLNDriver
	return &driver, f.API.Get(ctx, client.ObjectKey{Name: "rbln-driver"}, &driver)
}

// awaitVersion waits until both nodes run a version and the RBLNDriver says so.
func (f *fleet) awaitVersion(t *testing.T, version string) {
	t.Helper()
	for _, node := range managedNodes {
		harness.Eventually(t, "driver "+version+" on "+node, func(ctx context.Context) error { return f.runs(ctx, node, version) })
	}
	harness.Eventually(t, "the RBLNDriver to be ready", func(ctx context.Context) error {
		driver, err := f.driver(ctx)
		if s := driver.Status; err == nil && (s.State != v1alpha1.DriverReady || s.ReadyNodes != 2 || s.DesiredNodes != 2) {
			err = fmt.Errorf("its status is %+v", s)
		}
		return err
	})
}

// awaitWaiting waits until the RBLNDriver is not ready, and what it says of a node has the text.
func (f *fleet) awaitWaiting(t *testing.T, node, text string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the RBLNDriver to say %q of %s", text, node), func(ctx context.Context) error {
		driver, err := f.driver(ctx)
		if err != nil {
			return err
		}
		for _, waiting := range driver.Status.WaitingNodes {
			if driver.Status.State == v1alpha1.DriverNotReady && waiting.Name == node && strings.Contains(waiting.State+": "+waiting.Message, text) {
				t.Logf("%+v", waiting)
				return nil
			}
		}
		return fmt.Errorf("it is %s, with the waiting nodes %+v", driver.Status.State, driver.Status.WaitingNodes)
	})
}

// awaitTemplates waits until a new driver pod would have that version.
func (f *fleet) awaitTemplates(t *testing.T, version string) {
	t.Helper()
	harness.Eventually(t, "the DaemonSets to have version "+version, func(ctx context.Context) error {
		var sets appsv1.DaemonSetList
		err := f.API.List(ctx, &sets, client.MatchingLabels{"app.kubernetes.io/component": harness.DriverComponent})
		for _, set := range sets.Items {
			if image := set.Spec.Template.Spec.Containers[0].Image; !strings.Contains(image, ":"+version) || set.Status.ObservedGeneration != set.Generation {
				return fmt.Errorf("%s has the image %s", set.Name, image)
			}
		}
		return err
	})
}

// deleteDriverPods returns once the pods have gone.
func (f *fleet) deleteDriverPods(t *testing.T) {
	t.Helper()
	pods, err := f.ComponentPods(t.Context(), harness.DriverComponent, "")
	harness.Check(t, err)
	if len(pods) != len(managedNodes) {
		t.Fatalf("there are %d driver pods", len(pods))
	}
	f.kubectl(t, "delete", "pod", "--namespace="+harness.SystemNamespace, "--timeout=90s", pods[0].Name, pods[1].Name)
}

// crashDriver kills the driver's container, and waits until the next one in the same pod is ready.
func (f *fleet) crashDriver(t *testing.T, node string) {
	t.Helper()
	pod, err := f.ReadyPod(t.Context(), harness.DriverComponent, node)
	harness.Check(t, err)
	f.Kill(t, pod)
	harness.Eventually(t, "the driver's container to restart", func(ctx context.Context) error {
		pod, err := f.ReadyPod(ctx, harness.DriverComponent, node)
		if err == nil && pod.Status.ContainerStatuses[0].RestartCount == 0 {
			err = errors.New("the kubelet has not noticed")
		}
		return err
	})
}

func (f *fleet) driverMounts(t *testing.T, node string) int {
	t.Helper()
	mounts, err := os.ReadFile(f.Node(node).Root() + "/proc/1/mounts")
	harness.Check(t, err)
	return strings.Count(string(mounts), " "+sim.DriverRoot)
}

// holders are a pod with a claim on one node and a pod with limits on the other.
type holders struct {
	*harness.Namespace
	t                *testing.T
	claimed, limited harness.NPUs
	containers       map[string]string
}

// runHolders starts them in a new namespace. The edits apply to the pod with the claim.
func (f *fleet) runHolders(t *testing.T, edits ...func(*corev1.Pod)) *holders {
	t.Helper()
	h := &holders{Namespace: f.Namespace(t), t: t, containers: map[string]string{}}
	h.Claim(claimName, harness.Request("npu", heldNPUs))
	withClaim := harness.Pod(claimPod, claimsNode, harness.Container("main", claimName))
	for _, edit := range edits {
		edit(withClaim)
	}
	withLimits := harness.Pod(limitsPod, limitsNode, harness.Limited("main", harness.Resource, heldNPUs))
	withLimits.Spec.Volumes = []corev1.Volume{{Name: "shm", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}}}
	withLimits.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "shm", MountPath: "/dev/shm"}}
	h.Run(withClaim, withLimits)
	h.claimed, h.limited = h.Allocated(claimName), h.FromPlugin(limitsPod, "main")
	for _, pod := range []string{claimPod, limitsPod} {
		h.containers[pod] = harness.StatusOf(h.Pod(pod), "main").ContainerID
	}
	return h
}

// expectServed checks that the first containers still run, with their NPUs and that driver's files.
func (h *holders) expectServed(version string) {
	h.t.Helper()
	h.expectPodServed(claimPod, h.claimed, version)
	h.expectPodServed(limitsPod, h.limited, version)
}

func (h *holders) expectPodServed(name string, npus harness.NPUs, version string) {
	h.t.Helper()
	if pod := h.Pod(name); pod.DeletionTimestamp != nil || harness.StatusOf(pod, "main").ContainerID != h.containers[name] {
		h.t.Fatalf("pod %s was evicted or restarted: %+v", name, pod.Status)
	}
	h.ExpectNPUs(name, "main", npus)
	if got := h.Exec(name, "main", "rbln-smi", "--version"); strings.TrimSpace(got) != "rbln-smi "+version {
		h.t.Errorf("pod %s has %q, want version %s", name, got, version)
	}
	if got := h.Exec(name, "main", "npu-dlopen", "librbln-ml.so.1", "rbln_ml_version"); strings.TrimSpace(got) != sim.MLVersion {
		h.t.Errorf("in pod %s, librbln-ml.so.1 gives %q", name, got)
	}
}

// nodeHistory has every version of the Nodes, since polling would miss a brief cordon.
type nodeHistory struct {
	t      *testing.T
	mu     sync.Mutex
	broken bool
	most   int
	states map[string][]string
}

func (f *fleet) record(t *testing.T) *nodeHistory {
	t.Helper()
	nodes := f.Client().CoreV1().Nodes()
	list, err := nodes.List(t.Context(), metav1.ListOptions{})
	harness.Check(t, err)
	watch, err := nodes.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	harness.Check(t, err)
	h := &nodeHistory{t: t, states: map[string][]string{}}
	go func() {
		closed := map[string]bool{}
		for event := range watch.ResultChan() {
			node, ok := event.Object.(*corev1.Node)
			if !ok {
				break
			}
			if delete(closed, node.Name); isClosed(node) {
				closed[node.Name] = true
			}
			h.mu.Lock()
			h.most = max(h.most, len(closed))
			h.states[node.Name] = slices.Compact(append(h.states[node.Name], node.Labels[upgradeState]))
			h.mu.Unlock()
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.broken = true
	}()
	return h
}

// mostClosed returns the most nodes that were closed at one time.
func (h *nodeHistory) mostClosed() int {
	h.t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.broken {
		h.t.Fatal("the watch of the Nodes has ended early")
	}
	return h.most
}

func (h *nodeHistory) statesOf(node string) []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.states[node])
}
