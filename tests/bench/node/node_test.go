package node

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

const (
	driverName     = "npu.rebellions.ai"
	runtimeRelease = "2.2.0"
)

// node is a running agent, for which the benchmark plays the controller, the scheduler and the kubelet.
type node struct {
	*cluster
	b *testing.B
	// name is also that of the namespace for its pods.
	name string
	host *sim.Host
	pid  int
	dra  drapb.DRAPluginClient
}

// startNode returns once the agent has reported, and is ready if the host has chips.
func (c *cluster) startNode(b *testing.B, name string, host *sim.Host, flags ...string) *node {
	n := &node{cluster: c, b: b, name: name, host: host}
	named := metav1.ObjectMeta{Name: name}
	for _, object := range []client.Object{
		&corev1.Namespace{ObjectMeta: named},
		&corev1.Node{ObjectMeta: named, Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{ContainerRuntimeVersion: "containerd://" + runtimeRelease}}},
		&v1alpha1.RBLNNode{ObjectMeta: named, Spec: v1alpha1.RBLNNodeSpec{API: v1alpha1.APIDRA}},
	} {
		must(b, c.Create(b.Context(), object))
	}

	// As on a node, the ledger is on a disk and /run is in memory.
	disk := b.TempDir()
	run, err := os.MkdirTemp("/dev/shm", "rbln-bench")
	must(b, err)
	b.Cleanup(func() { must(b, os.RemoveAll(run)) })
	must(b, os.WriteFile(disk+"/kubeconfig", c.kubeconfig(b, name), 0o600))
	flags = append(flags, "--node-name", name, "--host-root", host.Root(), "--state-dir", disk+"/state", "--kubeconfig", disk+"/kubeconfig")
	for flag, dir := range map[string]string{
		"--run-dir": "run", "--cdi-root": "cdi", "--validations-dir": "validations",
		"--kubelet-registrar-directory-path": "registry", "--kubelet-plugins-directory-path": "plugins",
		"--kubelet-device-plugins-directory-path": "device-plugins", "--kubelet-pod-resources-directory-path": "pod-resources",
	} {
		must(b, os.Mkdir(filepath.Join(run, dir), 0o755))
		flags = append(flags, flag, filepath.Join(run, dir))
	}
	serveRuntime(b, host, filepath.Join(run, "cdi"))
	n.run(flags, disk+"/log")

	hasChips := len(host.Spec().Chips) > 0
	if hasChips {
		_, err = registration.NewRegistrationClient(n.dial(filepath.Join(run, "registry", driverName+"-reg.sock"))).
			NotifyRegistrationStatus(b.Context(), &registration.RegistrationStatus{PluginRegistered: true})
		must(b, err)
		n.dra = drapb.NewDRAPluginClient(n.dial(filepath.Join(run, "plugins", driverName, "dra.sock")))
	}
	n.awaitStatus(func(s v1alpha1.RBLNNodeStatus) bool {
		return s.BootID != "" && meta.IsStatusConditionTrue(s.Conditions, v1alpha1.NodeReady) == hasChips
	})
	return n
}

func (n *node) run(flags []string, logFile string) {
	log, err := os.Create(logFile)
	must(n.b, err)
	agent := exec.Command(n.program, append([]string{"run", "--hook-program=" + filepath.Join(filepath.Dir(n.program), "rbln-hook")}, flags...)...)
	agent.Env, agent.Stdout, agent.Stderr = []string{}, log, log
	agent.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(n.b, agent.Start())
	n.pid = agent.Process.Pid
	n.b.Cleanup(func() {
		if err := errors.Join(agent.Process.Signal(syscall.SIGTERM), agent.Wait(), log.Close()); err != nil || n.b.Failed() {
			text, _ := os.ReadFile(logFile)
			n.b.Errorf("the agent of %s ended with %v, and logged:\n%s", n.name, err, text)
		}
	})
}

func (n *node) dial(socket string) *grpc.ClientConn {
	eventually(n.b, func() error {
		_, err := os.Stat(socket)
		return err
	})
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	must(n.b, err)
	n.b.Cleanup(func() { must(n.b, conn.Close()) })
	return conn
}

func (n *node) awaitStatus(ok func(v1alpha1.RBLNNodeStatus) bool) {
	n.b.Helper()
	eventually(n.b, func() error {
		var object v1alpha1.RBLNNode
		if err := n.Get(n.b.Context(), client.ObjectKey{Name: n.name}, &object); err != nil || ok(object.Status) {
			return err
		}
		return fmt.Errorf("the status of %s is still %+v", n.name, object.Status)
	})
}

func (n *node) awaitHolders(count int) {
	n.b.Helper()
	n.awaitStatus(func(s v1alpha1.RBLNNodeStatus) bool { return len(s.Holders) == count })
}

// schedule binds a pod with a claim of its own to each of the node's chips.
func (n *node) schedule() (claims []*drapb.Claim) {
	ctx := n.b.Context()
	var slices resourceapi.ResourceSliceList
	must(n.b, n.List(ctx, &slices, client.MatchingFields{"spec.nodeName": n.name}))
	for i, device := range slices.Items[0].Spec.Devices {
		name := "job" + strconv.Itoa(i)
		named := metav1.ObjectMeta{Namespace: n.name, Name: name}
		claim := &resourceapi.ResourceClaim{ObjectMeta: named}
		claim.Spec.Devices.Requests = []resourceapi.DeviceRequest{{Name: "npu", Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: driverName}}}
		must(n.b, n.Create(ctx, claim))
		pod := &corev1.Pod{ObjectMeta: named, Spec: corev1.PodSpec{
			NodeName: n.name, ResourceClaims: []corev1.PodResourceClaim{{Name: "npu", ResourceClaimName: &name}},
			Containers: []corev1.Container{{Name: "job", Image: "none", Resources: corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "npu"}}}}},
		}}
		must(n.b, n.Create(ctx, pod))
		claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: name, UID: pod.UID}}
		claim.Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{
			Results: []resourceapi.DeviceRequestAllocationResult{{Request: "npu", Driver: driverName, Pool: n.name, Device: device.Name}},
		}}
		must(n.b, n.Status().Update(ctx, claim))
		claims = append(claims, &drapb.Claim{Namespace: n.name, Name: name, Uid: string(claim.UID)})
	}
	return claims
}

// prepare makes one call.
func (n *node) prepare(claims ...*drapb.Claim) error {
	response, err := n.dra.NodePrepareResources(n.b.Context(), &drapb.NodePrepareResourcesRequest{Claims: claims})
	for _, claim := range claims {
		if result := response.GetClaims()[claim.Uid]; err == nil && len(result.GetDevices()) != 1 {
			err = fmt.Errorf("prepare %s: %v", claim.Name, result)
		}
	}
	return err
}

func (n *node) unprepare(claims ...*drapb.Claim) {
	_, err := n.dra.NodeUnprepareResources(n.b.Context(), &drapb.NodeUnprepareResourcesRequest{Claims: claims})
	must(n.b, err)
	wantGroups(n.b, n.host, 0)
}

// calls counts the runs of rbln-smi since the last reset, and those of them that change a group.
func (n *node) calls() (all, changes int) {
	calls := n.host.Calls()
	for _, call := range calls {
		if strings.HasPrefix(call, "group -c") || strings.HasPrefix(call, "group -d") {
			changes++
		}
	}
	return len(calls), changes
}

func wantGroups(b *testing.B, host *sim.Host, count int) {
	b.Helper()
	if groups := host.Groups(); len(groups) != count {
		b.Fatalf("the host has the groups %v, want %d", groups, count)
	}
}
