package lab

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"rbln-npu-operator/tests/lab/internal/linked"
	"rbln-npu-operator/tests/sim"
)

const (
	kubeletKubeconfig = "/etc/kubernetes/kubelet.conf"
	kubeletConfig     = "/etc/kubernetes/kubelet.yaml"
	containerdConfig  = "/etc/containerd/config.toml"
	cniConfig         = "/etc/cni/net.d/lab.conflist"
	containerdSocket  = "/run/containerd/containerd.sock"
)

// hostPrograms are copied from the machine, where it has them. The kubelet needs
// mount and umount; the others are for looking around a node.
var hostPrograms = []string{
	"mount", "umount", "sh", "cat", "chmod", "cp", "cut", "dd", "df", "du", "echo", "env", "find", "findmnt", "grep", "head", "kill",
	"ln", "ls", "mkdir", "mv", "nice", "ps", "readlink", "rm", "sleep", "stat", "tail", "test", "touch", "true", "uname",
}

// osRelease is for a node without NPUs. The simulator writes the others'.
const osRelease = `PRETTY_NAME="Ubuntu 22.04.4 LTS"
NAME="Ubuntu"
VERSION_ID="22.04"
ID=ubuntu
`

// Version 2 is read by containerd 1.6 and 2 alike.
const containerdSettings = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
# The machine may lack CAP_SYS_RESOURCE.
restrict_oom_score_adj = true
# Profiles are loaded machine-wide.
disable_apparmor = true
`

const cniSettings = `{"cniVersion": "1.0.0", "name": "lab", "plugins": [
  {"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": %q, "dataDir": "/run/cni/ipam"}}
]}
`

// The kubelet's port can be reached only from the lab's network. The disk and the
// memory are the machine's, so it must not evict pods or delete images over them.
const kubeletSettings = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# Nothing answers there, but without one every pod gets a warning.
clusterDNS: [` + controlPlaneIP + `]
evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
failSwapOn: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
`

// noQOSGroups is for a node that shares the machine's control groups with others.
const noQOSGroups = `cgroupsPerQOS: false
enforceNodeAllocatable: []
`

// disk returns the path of a file on the node's disk, without what is mounted on it.
func (n *Node) disk(path string) string {
	if n.config.ThisMachine {
		return path
	}
	return filepath.Join(n.machine.dir, "disk", path)
}

// install writes the node's disk.
func (n *Node) install(ctx context.Context) error {
	if n.config.ThisMachine {
		return n.installOnThisMachine()
	}
	links := map[string]string{"var/run": "../run"}
	dirs := []string{"tmp", "var/log", "var/lib"}
	for _, dir := range linked.MergedDirs {
		links[dir], dirs = "usr/"+dir, append(dirs, "usr/"+dir)
	}
	for _, dir := range dirs {
		if err := os.MkdirAll(n.disk(dir), 0o755); err != nil {
			return err
		}
	}
	for link, target := range links {
		if err := os.Symlink(target, n.disk(link)); err != nil {
			return err
		}
	}
	var machineID [16]byte
	_, _ = rand.Read(machineID[:]) // It never fails.
	for path, content := range map[string]string{
		"/etc/machine-id":  fmt.Sprintf("%x\n", machineID),
		"/etc/passwd":      "root:x:0:0:root:/:/bin/sh\n",
		"/etc/group":       "root:x:0:\n",
		"/etc/hosts":       "127.0.0.1 localhost\n" + n.IP() + " " + n.Name() + "\n",
		"/etc/resolv.conf": "",
		containerdConfig:   fmt.Sprintf(containerdSettings, pauseImage),
		cniConfig:          fmt.Sprintf(cniSettings, n.podSubnet()),
		kubeletConfig:      kubeletSettings + noQOSGroups,
	} {
		if err := writeFile(n.disk(path), []byte(content), 0o644); err != nil {
			return err
		}
	}
	if err := n.installPrograms(ctx); err != nil {
		return err
	}
	if err := n.installReboot(); err != nil {
		return err
	}
	if n.config.CDIOff {
		if err := n.installCDIOff(); err != nil {
			return err
		}
	}
	if n.config.Hardware == nil {
		return writeFile(n.disk("/etc/os-release"), []byte(osRelease), 0o644)
	}
	if _, err := sim.Install(n.disk("/"), *n.config.Hardware); err != nil {
		return fmt.Errorf("install the simulator on %s: %w", n.Name(), err)
	}
	return nil
}

func (n *Node) installCDIOff() error {
	settings := fmt.Sprintf(containerdSettings, pauseImage) + "enable_cdi = false\n"
	if err := writeFile(n.disk(containerdConfig), []byte(settings), 0o644); err != nil {
		return err
	}
	return copyProgram(n.cluster.path("bin", "stand-in"), n.disk("/usr/bin/systemctl"))
}

// installPrograms copies hostPrograms, and the libraries that they and
// the fetched programs load.
func (n *Node) installPrograms(ctx context.Context) error {
	fetched := n.cluster.programs
	needLibraries := []string{fetched.kubernetes("kubelet"), fetched.Runc}
	copies := map[string]string{}
	for _, name := range hostPrograms {
		if path, err := exec.LookPath(name); err == nil {
			copies["/usr/bin/"+name], needLibraries = path, append(needLibraries, path)
		}
	}
	for _, program := range needLibraries {
		libraries, err := linked.Libraries(ctx, program)
		if err != nil {
			return err
		}
		for _, library := range libraries {
			copies[library] = library // conda's runc looks for libseccomp by its path in the cache.
		}
	}
	for to, from := range copies {
		if err := copyProgram(from, n.disk(to)); err != nil {
			return err
		}
	}
	return nil
}
