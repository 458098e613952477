package agent_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/agent"
	"rbln-npu-operator/pkg/internal/node/timeouts"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/sim"
)

const driverName = "npu.rebellions.ai"

// rig is one node: the real agent between simulated hardware, a real API server and a test that
// plays the scheduler, the controller and the kubelet. Chips are numbered in order of address.
type rig struct {
	client.Client
	t testing.TB
	// name is the node's, and that of the namespace for its pods.
	name    string
	host    *sim.Host
	config  agent.Config
	cluster *rest.Config
	manager *deviceManager
	stop    func()
	serial  atomic.Int32

	logMu sync.Mutex
	log   strings.Builder
}

var rigs atomic.Int32

// newRig returns a node whose RBLNNode asks for DRA. Its agent has not started.
func newRig(t testing.TB, server *apiServer, hardware sim.Spec) *rig {
	t.Helper()
	r := &rig{t: t, name: fmt.Sprintf("node%d", rigs.Add(1)), host: sim.NewHost(t, hardware), config: agent.Defaults(), stop: func() {}}
	server.await(t)
	r.Client, r.cluster = server.client, server.config

	dir, err := os.MkdirTemp("", "rig") // t.TempDir() is too long for a socket's path
	must(t, err)
	c := &r.config
	c.NodeName, c.HostRoot = r.name, r.host.Root()
	c.StateDir, c.RunDir, c.CDIDir = filepath.Join(dir, "state"), filepath.Join(dir, "run"), filepath.Join(dir, "cdi")
	c.RegistrarDir, c.PluginsDir = filepath.Join(dir, "registry"), filepath.Join(dir, "plugins")
	c.ScanInterval, c.RepairInterval, c.Timeouts = 50*time.Millisecond, 100*time.Millisecond, timeouts.Scaled(0.1)
	c.RefreshInterval, c.ValidationsDir = c.RepairInterval, filepath.Join(dir, "validations")
	c.HookProgram = filepath.Join(dir, "hook") // package runtimetest runs the hook's code in this process
	must(t, os.WriteFile(c.HookProgram, []byte("a program"), 0o755))
	c.HoldDown = 200 * time.Millisecond
	c.DevicePluginsDir, c.PodResourcesDir = filepath.Join(dir, "device-plugins"), filepath.Join(dir, "pod-resources")
	for _, kubeletDir := range []string{c.ValidationsDir, c.RegistrarDir, c.DevicePluginsDir, c.PodResourcesDir} {
		must(t, os.Mkdir(kubeletDir, 0o755))
	}

	ctx, cancel := context.WithCancel(context.Background())
	var kubelet sync.WaitGroup
	kubelet.Go(func() { registerPlugins(ctx, filepath.Join(dir, "registry")) })
	r.startKubelet()
	t.Cleanup(func() {
		r.stop()
		r.manager.stop()
		cancel()
		kubelet.Wait()
		must(t, os.RemoveAll(dir))
		if t.Failed() {
			t.Logf("agent log:\n%s", r.logged())
		}
	})
	named := metav1.ObjectMeta{Name: r.name}
	for _, object := range []client.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.name, Labels: map[string]string{"resource.kubernetes.io/admin-access": "true"}}},
		&corev1.Node{ObjectMeta: named},
		&v1alpha1.RBLNNode{ObjectMeta: named, Spec: v1alpha1.RBLNNodeSpec{API: v1alpha1.APIDRA}},
	} {
		must(t, r.Create(t.Context(), object))
	}
	return r
}

// readyRig is a running node on a default cluster. It runs in parallel with the others.
func readyRig(t *testing.T, hardware sim.Spec) *rig {
	t.Helper()
	t.Parallel()
	r := newRig(t, defaultServer, hardware)
	r.start()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	return r
}

// start runs the agent, after stopping the one before.
func (r *rig) start() {
	r.stop()
	logger := funcr.New(func(_, line string) {
		r.logMu.Lock()
		defer r.logMu.Unlock()
		fmt.Fprintln(&r.log, time.Now().Format("05.000"), line)
	}, funcr.Options{})
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), logger))
	done := make(chan error, 1)
	config, cluster := r.config, r.cluster
	go func() { done <- agent.Run(ctx, config, cluster) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.t.Errorf("agent: %v", err)
		}
	})
}

// restart runs a new agent and waits until it has reported.
func (r *rig) restart() {
	r.t.Helper()
	r.stop()
	must(r.t, r.Status().Patch(r.t.Context(), r.object(), client.RawPatch(types.MergePatchType, []byte(`{"status":null}`))))
	r.start()
	r.awaitStatus("a report", func(s v1alpha1.RBLNNodeStatus) bool { return s.BootID != "" })
}

// reboot restarts the machine under the agent, which keeps only its state directory.
func (r *rig) reboot() {
	r.t.Helper()
	r.stop()
	must(r.t, r.host.Reboot())
	r.clearRunDirs()
	r.startKubelet()
	r.restart()
}

func (r *rig) clearRunDirs() {
	r.t.Helper()
	must(r.t, os.RemoveAll(r.config.RunDir))
	must(r.t, os.RemoveAll(r.config.CDIDir))
}

func (r *rig) logged() string {
	r.logMu.Lock()
	defer r.logMu.Unlock()
	return r.log.String()
}

func (r *rig) addresses(chips ...int) []string {
	addresses := make([]string, len(chips))
	for i, chip := range chips {
		addresses[i] = r.host.Spec().Chips[chip].Address
	}
	return addresses
}

func (r *rig) address(chip int) string { return r.addresses(chip)[0] }

func (r *rig) deviceName(chip int) string { return npu.Address(r.address(chip)).Name() }

func (r *rig) deviceNames(chips ...int) []string {
	names := make([]string, len(chips))
	for i, chip := range chips {
		names[i] = r.deviceName(chip)
	}
	return names
}

func (r *rig) object() *v1alpha1.RBLNNode {
	r.t.Helper()
	node := &v1alpha1.RBLNNode{}
	must(r.t, r.Get(r.t.Context(), client.ObjectKey{Name: r.name}, node))
	return node
}

func (r *rig) awaitStatus(what string, ok func(v1alpha1.RBLNNodeStatus) bool) (status v1alpha1.RBLNNodeStatus) {
	r.t.Helper()
	eventually(r.t, func() error {
		if status = r.object().Status; !ok(status) {
			return fmt.Errorf("want %s; the status is %+v", what, status)
		}
		return nil
	})
	return status
}

// awaitReason returns the condition's message.
func (r *rig) awaitReason(conditionType, reason string) (message string) {
	r.t.Helper()
	r.awaitStatus(conditionType+" with the reason "+reason, func(s v1alpha1.RBLNNodeStatus) bool {
		condition := meta.FindStatusCondition(s.Conditions, conditionType)
		if condition != nil {
			message = condition.Message
		}
		return condition != nil && condition.Reason == reason
	})
	return message
}

func (r *rig) slices() []resourceapi.ResourceSlice {
	r.t.Helper()
	var list resourceapi.ResourceSliceList
	must(r.t, r.List(r.t.Context(), &list, client.MatchingFields{"spec.nodeName": r.name}))
	return list.Items
}

// awaitOffered waits for one slice whose untainted devices are exactly these chips, in this order.
func (r *rig) awaitOffered(chips ...int) (slice resourceapi.ResourceSlice) {
	r.t.Helper()
	eventually(r.t, func() error {
		all := r.slices()
		if len(all) != 1 {
			return fmt.Errorf("the node has %d slices, want 1", len(all))
		}
		var offered []string
		for _, device := range all[0].Spec.Devices {
			if len(device.Taints) == 0 {
				offered = append(offered, device.Name)
			}
		}
		if slice = all[0]; !slices.Equal(offered, r.deviceNames(chips...)) {
			return fmt.Errorf("the slice offers %v, want %v", offered, r.deviceNames(chips...))
		}
		return nil
	})
	return slice
}

func (r *rig) awaitEvent(objectName, reason string) (message string) {
	r.t.Helper()
	return r.awaitEventWith(objectName, reason, "")
}

// awaitEventWith passes over the events whose messages lack the text.
func (r *rig) awaitEventWith(objectName, reason, text string) (message string) {
	r.t.Helper()
	eventually(r.t, func() error {
		var events corev1.EventList
		must(r.t, r.List(r.t.Context(), &events, client.MatchingFields{"involvedObject.name": objectName, "reason": reason}))
		for _, event := range events.Items {
			if event.Source.Host == r.name && strings.Contains(event.Message, text) {
				message = event.Message
				return nil
			}
		}
		return fmt.Errorf("%s has no event %s with %q", objectName, reason, text)
	})
	return message
}

// awaitClean waits until nothing is left of any holder.
func (r *rig) awaitClean() {
	r.t.Helper()
	eventually(r.t, func() error {
		var left []string
		for _, pattern := range []string{r.config.CDIDir + "/*.json", r.config.StateDir + "/ledger/*", r.config.RunDir + "/ledger/*", r.config.RunDir + "/devices/*", r.config.RunDir + "/claims/*"} {
			files, _ := filepath.Glob(pattern)
			left = append(left, files...)
		}
		if groups := r.host.Groups(); len(groups)+len(left) > 0 {
			return fmt.Errorf("left behind: groups %v, files %v", groups, left)
		}
		return nil
	})
}

// groupChanges returns the group commands since the simulator's calls were last reset.
func (r *rig) groupChanges() []string {
	return slices.DeleteFunc(r.host.Calls(), func(call string) bool {
		return !strings.HasPrefix(call, "group -c") && !strings.HasPrefix(call, "group -d")
	})
}

func upTo(n int) []int {
	chips := make([]int, n)
	for i := range chips {
		chips[i] = i
	}
	return chips
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("error = %v, want one with %q", err, part)
		}
	}
}
