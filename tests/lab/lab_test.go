package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/tests/lab/internal/cgroup"
	"rbln-npu-operator/tests/lab/probe"
	"rbln-npu-operator/tests/lab/tools"
	"rbln-npu-operator/tests/sim"
)

// The first pod is privileged and sees its node's /dev; the second has no devices.
const pods = `
apiVersion: v1
kind: Pod
metadata: {name: first}
spec:
  nodeSelector: {example.com/rack: a}
  containers:
  - name: probe
    image: example.com/rbln/npu-probe:1
    securityContext: {privileged: true}
    volumeMounts: [{name: libraries, mountPath: /host-libraries}]
    env: [{name: LD_LIBRARY_PATH, value: /host-libraries}]
  volumes:
  - {name: libraries, hostPath: {path: %s, type: Directory}}
---
apiVersion: v1
kind: Pod
metadata: {name: second}
spec:
  nodeSelector: {kubernetes.io/hostname: plain}
  tolerations: [{key: example.com/reserved, operator: Exists}]
  securityContext: {seccompProfile: {type: RuntimeDefault}}
  containers:
  - name: probe
    image: example.com/rbln/npu-probe:1
    resources: {limits: {cpu: 500m, memory: 64Mi}}
`

// TestCluster runs on the release in LAB_KUBERNETES, if that is set.
func TestCluster(t *testing.T) {
	const name = "self-test"
	needLab(t, name)
	release := cmp.Or(os.Getenv("LAB_KUBERNETES"), tools.DefaultKubernetes)
	config := Config{
		Name: name, Kubernetes: release,
		FeatureGates:  map[string]bool{"StorageVersionAPI": true, "APIServerIdentity": true},
		RuntimeConfig: map[string]bool{"internal.apiserver.k8s.io/v1alpha1": true},
		Nodes: []NodeConfig{
			{Hardware: new(sim.CR13x4()), Labels: map[string]string{"example.com/rack": "a"}},
			{Name: "plain", KubeletRootDir: "/data/kubelet", Taints: []corev1.Taint{{Key: "example.com/reserved", Effect: corev1.TaintEffectNoSchedule}}},
		},
	}
	must(Up(t.Context(), config))(t)
	if _, err := Up(t.Context(), config); err == nil || !strings.Contains(err.Error(), "exists already") {
		t.Fatalf("second Up: %v, want a refusal", err)
	}
	c := must(Open(name))(t)
	check(t, c.Apply(t.Context(), "default", fmt.Sprintf(pods, sim.LibraryDir(sim.Ubuntu))))
	awaitReport(t, c, "first")
	awaitReport(t, c, "second")

	t.Run("configuration", func(t *testing.T) { testConfiguration(t, c, release) })
	t.Run("probe", func(t *testing.T) { testProbe(t, c) })
	t.Run("network", func(t *testing.T) { testNetwork(t, c) })
	t.Run("hardware-commands", func(t *testing.T) { testHardwareCommands(t, c) })
	t.Run("restarts", func(t *testing.T) { testRestarts(t, c) })
	t.Run("reboot", func(t *testing.T) { testReboot(t, c) })

	left, address := leftovers(t, c), strings.TrimPrefix(c.RESTConfig().Host, "https://")
	check(t, Down(name))
	left()
	if conn, err := net.Dial("tcp", address); err == nil {
		_ = conn.Close()
		t.Errorf("%s is still open", address)
	}
}

func testConfiguration(t *testing.T, c *Cluster, release string) {
	node := must(c.Client().CoreV1().Nodes().Get(t.Context(), "plain", metav1.GetOptions{}))(t)
	if got := node.Status.NodeInfo.KubeletVersion; !strings.HasPrefix(got, "v"+release) {
		t.Errorf("kubelet version = %s, want %s", got, release)
	}
	if got := node.Spec.Taints; len(got) != 1 || got[0].Key != "example.com/reserved" {
		t.Errorf("taints = %v, want only example.com/reserved", got)
	}
	must(c.Node("plain").Run(t.Context(), "ls", "/data/kubelet/pods/"+string(getPod(t, c, "second").UID)))(t)
	// This API is served only with both the gates and the runtime configuration.
	must(c.Kubectl(t.Context(), "get", "storageversions"))(t)
	if out := must(c.Helm(t.Context(), "list", "--output=json"))(t); strings.TrimSpace(out) != "[]" {
		t.Errorf("helm list = %q, want no releases", out)
	}
	if _, err := c.Node("plain").Run(t.Context(), "cat", "/absent"); err == nil || !strings.Contains(err.Error(), "No such file") {
		t.Errorf("a failed command gave %v, want its standard error", err)
	}
}

func testProbe(t *testing.T, c *Cluster) {
	first := must(c.Probe(t.Context(), "default", "first", ""))(t)
	if len(first.NPUs) != 4 || first.Group == nil || first.NPUs[0].Open != probe.Allowed || first.LibraryVersion == "" {
		t.Fatalf("the privileged pod sees:\n%swant 4 open NPUs, a group and the library", first)
	}
	second := must(c.Probe(t.Context(), "default", "second", "probe"))(t)
	if len(second.NPUs) != 0 || second.Group != nil || !strings.Contains(second.LibraryError, "librbln-ml.so.1") {
		t.Errorf("the plain pod sees:\n%swant nothing", second)
	}
	for pod, want := range map[string]probe.Access{"first": probe.Allowed, "second": probe.Denied} {
		got := must(c.Exec(t.Context(), "default", pod, "", "npu-probe", "open", first.NPUs[0].Number()))(t)
		if strings.TrimSpace(got) != string(want) {
			t.Errorf("pod %s opens an NPU: %q, want %q", pod, got, want)
		}
	}
	must(c.Node("node1").Hardware())(t)
}

func testNetwork(t *testing.T, c *Cluster) {
	// Nothing listens in the pod, and only its own network stack can say so.
	if _, err := c.DialContext(t.Context(), "tcp", getPod(t, c, "second").Status.PodIP+":80"); err == nil || !strings.Contains(err.Error(), "refused") {
		t.Errorf("dial a pod: %v, want a refusal", err)
	}
	client := http.Client{Transport: &http.Transport{DialContext: c.Node("plain").machine.dial, DisableKeepAlives: true}}
	listener := must(c.Listen())(t)
	defer func() { _ = listener.Close() }()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) }))
	}()
	response := must(client.Get("http://" + listener.Addr().String()))(t)
	defer func() { _ = response.Body.Close() }()
	if got := string(must(io.ReadAll(response.Body))(t)); !strings.HasPrefix(got, c.Node("plain").IP()+":") {
		t.Errorf("the listener saw %s, want the node's address", got)
	}
	if _, err := c.Node("plain").machine.dial(t.Context(), "tcp", getPod(t, c, "first").Status.PodIP+":80"); err == nil || !strings.Contains(err.Error(), "refused") {
		t.Errorf("dial a pod from another node: %v, want a refusal", err)
	}
}

func testRestarts(t *testing.T, c *Cluster) {
	node := c.Node("plain")
	const socket = "/var/lib/kubelet/device-plugins/kubelet.sock"
	before := must(os.Stat(node.Root() + socket))(t)
	check(t, node.RestartKubelet(t.Context()))
	check(t, await(t.Context(), "a new kubelet socket", func(context.Context) error {
		if after, err := os.Stat(node.Root() + socket); err != nil || after.ModTime().Equal(before.ModTime()) {
			return errors.Join(err, errors.New("it is not new"))
		}
		return nil
	}))
	check(t, c.StopAPIServer(t.Context()))
	if _, err := c.Client().Discovery().RESTClient().Get().AbsPath("/version").MaxRetries(0).DoRaw(t.Context()); err == nil {
		t.Error("a stopped API server answers")
	}
	check(t, c.StartAPIServer(t.Context()))
	awaitReport(t, c, "second")
	if got := getPod(t, c, "second").Status.ContainerStatuses[0].RestartCount; got != 0 {
		t.Errorf("the container restarted %d times, want 0", got)
	}
}

func testReboot(t *testing.T, c *Cluster) {
	node := c.Node("node1")
	bootID := func() string { return must(node.Run(t.Context(), "cat", "/proc/sys/kernel/random/boot_id"))(t) }
	before := bootID()
	survives := map[string]bool{"/var/lib/mark": true, "/run/mark": false, "/dev/mark": false, "/sys/mark": false}
	for path := range survives {
		check(t, os.WriteFile(node.Root()+path, nil, 0o644))
	}
	check(t, node.Reboot(t.Context()))
	if bootID() == before {
		t.Error("the boot ID has not changed")
	}
	for path, want := range survives {
		if _, err := os.Stat(node.Root() + path); (err == nil) != want {
			t.Errorf("%s survived = %t, want %t", path, err == nil, want)
		}
	}
	if report := awaitReport(t, c, "first"); len(report.NPUs) != 4 {
		t.Errorf("after the reboot the pod sees:\n%swant 4 NPUs", report)
	}
}

func TestDownAfterKilledStart(t *testing.T) {
	const name = "self-test-killed"
	needLab(t, name)
	program := buildLabCommand(t)
	must(fetchPrograms(t.Context(), tools.DefaultKubernetes))(t)
	up := exec.CommandContext(t.Context(), program, "--name", name, "up", "--nodes=none")
	check(t, up.Start())
	c := &Cluster{dir: must(clusterDir(name))(t), config: Config{Nodes: []NodeConfig{{Name: "node1"}}}}
	check(t, await(t.Context(), "the node to boot", func(context.Context) error {
		_, err := os.Stat(c.Nodes()[0].Root())
		return err
	}))
	check(t, up.Process.Kill())
	_ = up.Wait()

	left := leftovers(t, c)
	check(t, Down(name))
	left()
	check(t, Down(name))
}

func TestBadConfig(t *testing.T) {
	for want, config := range map[string]Config{
		"cluster name":            {Name: "../other"},
		"node name":               {Nodes: []NodeConfig{{Name: "a/b"}}},
		"two nodes are called":    {Nodes: []NodeConfig{{}, {Name: "node1"}}},
		"must be an absolute":     {Nodes: []NodeConfig{{KubeletRootDir: "kubelet"}}},
		"more than the lab's lim": {Nodes: make([]NodeConfig, maxNodes+1)},
	} {
		if _, err := Up(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Up: %v, want %q", err, want)
		}
	}
}

// leftovers notes what a running cluster has, and returns a check that it is all gone.
func leftovers(t *testing.T, c *Cluster) func() {
	t.Helper()
	paths, machines := []string{c.Dir()}, []machine{c.controlPlane()}
	for _, node := range c.Nodes() {
		var groups []cgroup.Group
		check(t, readJSON(node.machine.path("cgroups.json"), &groups))
		for _, group := range groups {
			paths = append(paths, group.Dir)
		}
		machines = append(machines, node.machine)
	}
	for _, path := range paths {
		must(os.Stat(path))(t)
	}
	// Holding a namespace open keeps its number from going to another.
	namespaces := map[string]bool{}
	for _, m := range machines {
		link := fmt.Sprintf("/proc/%d/ns/pid", must(m.process())(t).PID)
		held := must(os.Open(link))(t)
		t.Cleanup(func() { _ = held.Close() })
		namespaces[must(os.Readlink(link))(t)] = true
	}
	return func() {
		t.Helper()
		for _, path := range paths {
			if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%s is left", path)
			}
		}
		for _, process := range must(filepath.Glob("/proc/[0-9]*"))(t) {
			namespace, _ := os.Readlink(process + "/ns/pid")
			// A zombie has no program.
			if program, err := os.Readlink(process + "/exe"); err == nil && namespaces[namespace] {
				t.Errorf("%s (%s) is left", process, program)
			}
		}
		if strings.Contains(string(must(os.ReadFile("/proc/self/mountinfo"))(t)), c.Dir()) {
			t.Errorf("mounts are left below %s", c.Dir())
		}
	}
}

func needLab(t *testing.T, name string) {
	t.Helper()
	if err := Check(); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	check(t, Down(name))
	t.Cleanup(func() { check(t, Down(name)) })
}

// awaitReport waits until a pod runs and has logged its report.
func awaitReport(t *testing.T, c *Cluster, pod string) (report probe.Report) {
	t.Helper()
	err := await(t.Context(), "pod "+pod, func(ctx context.Context) error {
		log, err := c.Logs(ctx, "default", pod, "")
		if err != nil || !strings.Contains(log, "NPUs:") {
			return errors.Join(err, fmt.Errorf("its log is %q", log))
		}
		report, err = c.Probe(ctx, "default", pod, "")
		return err
	})
	if err != nil {
		events, _ := c.Kubectl(t.Context(), "get", "events")
		t.Fatalf("%v\n%s", err, events)
	}
	return report
}

func getPod(t *testing.T, c *Cluster, name string) *corev1.Pod {
	t.Helper()
	return must(c.Client().CoreV1().Pods("default").Get(t.Context(), name, metav1.GetOptions{}))(t)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}
