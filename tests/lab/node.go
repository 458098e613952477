package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"rbln-npu-operator/tests/lab/internal/boot"
	"rbln-npu-operator/tests/lab/internal/cgroup"
	"rbln-npu-operator/tests/lab/internal/proc"
	"rbln-npu-operator/tests/sim"
)

// Node is one of a cluster's nodes.
type Node struct {
	cluster *Cluster
	config  NodeConfig
	number  int
	machine machine
}

// Name returns the name of the Node object.
func (n *Node) Name() string { return n.config.Name }

// Root returns the node's root as its processes see it, with /sys, /dev and /run.
// It is /proc/PID/root, so ask again after a reboot, and never resolve it with
// filepath.EvalSymlinks, which would give this machine's own root. While the node
// is off it is a path that does not exist.
func (n *Node) Root() string {
	if n.config.ThisMachine {
		return "/"
	}
	if root, err := os.Readlink(n.rootLink()); err == nil && n.machine.running() {
		return root
	}
	return filepath.Join(os.DevNull, n.Name()+"-is-off")
}

func (n *Node) rootLink() string { return n.machine.path("root") }

// Hardware returns the node's simulated hardware, until its next reboot.
func (n *Node) Hardware() (*sim.Host, error) { return sim.Open(n.Root()) }

// HasNPUs reports whether the node has simulated hardware.
func (n *Node) HasNPUs() bool { return n.config.Hardware != nil }

// join registers the node and boots it for the first time.
func (n *Node) join(ctx context.Context) error {
	// A kubelet may not give itself every label, so the object is there before it.
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name(), Labels: n.config.Labels},
		Spec:       corev1.NodeSpec{Taints: n.config.Taints},
	}
	if _, err := n.cluster.client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("create node %s: %w", n.Name(), err)
	}
	if err := n.boot(ctx); err != nil {
		return err
	}
	if err := n.importImage(ctx, n.cluster.path(imagesFile)); err != nil {
		return err
	}
	return n.StartKubelet(ctx)
}

// PowerOff cuts the node's power: its processes end at once, and only its disk stays.
func (n *Node) PowerOff() error {
	// The link goes first, or it could come to lead to another process's root.
	return errors.Join(os.RemoveAll(n.rootLink()), n.machine.powerOff())
}

// Reboot cuts the node's power if it is on, boots it with a new /run, /dev, /sys
// and boot ID, and waits until it is Ready.
func (n *Node) Reboot(ctx context.Context) error {
	if err := n.PowerOff(); err != nil {
		return err
	}
	if err := n.boot(ctx); err != nil {
		return err
	}
	return n.StartKubelet(ctx)
}

// boot starts the node as far as containerd.
func (n *Node) boot(ctx context.Context) error {
	c := n.cluster
	if n.config.ThisMachine {
		return n.bootThisMachine(ctx)
	}
	// The inode tells apart clusters of one name in different cache directories.
	var dir unix.Stat_t
	if err := unix.Stat(n.machine.dir, &dir); err != nil {
		return err
	}
	groups, err := cgroup.Plan(fmt.Sprintf("rbln-lab-%s-%d-%d", c.config.Name, n.number, dir.Ino))
	if err != nil {
		return err
	}
	if err := writeJSON(n.machine.path("cgroups.json"), groups); err != nil {
		return err
	}
	description := boot.Machine{LogDir: "/var/log", Services: n.services(), Node: &boot.Node{
		Name: n.Name(), Root: n.disk("/"), Cgroups: groups, Simulated: n.config.Hardware != nil,
		Programs: c.programs.onNode(),
	}}
	var pid int
	err = n.machine.powerOn(ctx, exec.Command(c.path("bin", "lab-init")), description, func(p proc.Process) error {
		pid = p.PID
		for _, group := range groups {
			if err := group.Join(pid); err != nil {
				return fmt.Errorf("create the control groups of %s: %w", n.Name(), err)
			}
		}
		return n.plugIn(pid)
	})
	if err != nil {
		return err
	}
	// Not before now: until the node has booted, that root is the machine's.
	if err := renameio.Symlink(fmt.Sprintf("/proc/%d/root", pid), n.rootLink()); err != nil {
		return err
	}
	return n.awaitContainerd(ctx)
}

func (n *Node) awaitContainerd(ctx context.Context) error {
	return withLogs(n.machine.await(ctx, "containerd on "+n.Name(), func(context.Context) error {
		_, err := os.Stat(n.Root() + containerdSocket)
		return err
	}), n.disk("/var/log/containerd.log"))
}

func (n *Node) services() []boot.Service {
	config := n.cluster.config
	kubelet := []string{
		"/opt/kubernetes/bin/kubelet", "--config=" + kubeletConfig, "--kubeconfig=" + kubeletKubeconfig,
		"--root-dir=" + n.config.KubeletRootDir, "--node-ip=" + n.IP(),
		"--container-runtime-endpoint=unix://" + containerdSocket, "--feature-gates=" + switches(config.FeatureGates),
	}
	if version.MustParseSemantic(config.Kubernetes).LessThan(version.MajorMinor(1, 24)) {
		kubelet = append(kubelet, "--container-runtime=remote") // The default was Docker.
	}
	if version.MustParseSemantic(config.Kubernetes).AtLeast(version.MajorMinor(1, 35)) {
		kubelet = append(kubelet, "--fail-cgroupv1=false") // The machine may still have cgroup v1.
	}
	return []boot.Service{
		{Name: "containerd", Command: []string{"/opt/containerd/bin/containerd"}},
		{Name: "kubelet", Manual: true, Command: append(kubelet, n.config.KubeletFlags...)},
	}
}

// StopKubelet kills the kubelet. Containers run on.
func (n *Node) StopKubelet(ctx context.Context) error {
	return n.machine.setRunning(ctx, "kubelet", false)
}

// StartKubelet starts a stopped kubelet, and waits until it serves and the node is Ready.
func (n *Node) StartKubelet(ctx context.Context) error {
	if err := n.machine.setRunning(ctx, "kubelet", true); err != nil {
		return err
	}
	return withLogs(n.machine.await(ctx, n.Name()+" to be Ready", n.ready), n.disk("/var/log/containerd.log"), n.disk("/var/log/kubelet.log"))
}

// RestartKubelet is StopKubelet and then StartKubelet.
func (n *Node) RestartKubelet(ctx context.Context) error {
	if err := n.StopKubelet(ctx); err != nil {
		return err
	}
	return n.StartKubelet(ctx)
}

func (n *Node) ready(ctx context.Context) error {
	conn, err := n.machine.dial(ctx, "tcp", n.IP()+":10250")
	if err != nil {
		return err
	}
	_ = conn.Close()
	bootID, err := os.ReadFile(n.Root() + "/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	node, err := n.cluster.client.CoreV1().Nodes().Get(ctx, n.Name(), metav1.GetOptions{})
	if err != nil {
		return err
	}
	if node.Status.NodeInfo.BootID != strings.TrimSpace(string(bootID)) {
		return errors.New("the kubelet has not reported since the boot")
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
			return errors.New(condition.Message)
		}
	}
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable {
			return fmt.Errorf("it still has the taint %s", taint.Key)
		}
	}
	return nil
}

// Run runs a command on the node as root, and returns its standard output.
func (n *Node) Run(ctx context.Context, command ...string) (string, error) {
	return capture(command, func(stdout, stderr io.Writer) error {
		return n.Stream(ctx, nil, stdout, stderr, command...)
	})
}

// Stream is Run with the command's input and output connected to the caller's.
func (n *Node) Stream(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer, command ...string) error {
	if len(command) == 0 {
		return errors.New("no command is given")
	}
	return n.machine.enter(machineNamespaces|unix.CLONE_NEWCGROUP, func() error {
		path, err := lookPathOnNode(command[0])
		if err != nil {
			return err
		}
		cmd := exec.CommandContext(ctx, path, command[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
		cmd.Env = []string{"PATH=" + boot.Path, "CONTAINERD_NAMESPACE=k8s.io", "CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1"}
		return cmd.Run()
	})
}

// lookPathOnNode is exec.LookPath with the node's PATH, for a thread that has its root.
func lookPathOnNode(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, dir := range filepath.SplitList(boot.Path) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("the node has no program %q", name)
}
