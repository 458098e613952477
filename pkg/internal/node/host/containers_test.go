package host_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/runtimetest"
	"rbln-npu-operator/pkg/internal/npu"
)

var (
	chip  = npu.DeviceNode{Path: "/dev/rbln3", Major: 120, Minor: 3}
	group = npu.DeviceNode{Path: "/dev/rsd0", Major: 121, Minor: 7}
)

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
}

func makeNode(t *testing.T, path string, node npu.DeviceNode) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, unix.Mknod(path, unix.S_IFCHR|0o666, int(unix.Mkdev(node.Major, node.Minor))))
}

func TestContainerIsJudgedByWhatTheRuntimeGaveIt(t *testing.T) {
	needRoot(t)
	privileged := runtimetest.NewSpec("uid", "main")
	privileged.Linux.Resources.Devices = []oci.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}
	for name, c := range map[string]struct {
		spec                *oci.Spec
		command             string
		hasChipOpen         bool
		usesChip, usesGroup bool
	}{
		"a job":                           {spec: runtimetest.NewSpec("uid", "main", chip, group), usesChip: true, usesGroup: true},
		"a job that is named as a tool":   {spec: runtimetest.NewSpec("uid", "main", chip, group), command: "rbln-smi", usesChip: true, usesGroup: true},
		"an imitator":                     {spec: runtimetest.NewSpec("uid", "main"), hasChipOpen: true},
		"an idle monitor":                 {spec: runtimetest.NewSpec("uid", "main", chip)},
		"a monitor at work":               {spec: runtimetest.NewSpec("uid", "main", chip), hasChipOpen: true, usesChip: true},
		"an idle, privileged container":   {spec: privileged},
		"a privileged container, at work": {spec: privileged, hasChipOpen: true, usesChip: true},
	} {
		t.Run(name, func(t *testing.T) {
			container := runtimetest.Container{Root: t.TempDir(), PID: 7, Spec: c.spec}
			must(t, container.Create())
			// Any container can make these for itself.
			makeNode(t, container.ProcessDir()+"/root/dev/rsd0", group)
			makeNode(t, container.ProcessDir()+"/root/dev/rbln3", chip)
			if c.command != "" {
				writeFile(t, container.ProcessDir()+"/comm", c.command)
			}
			if c.hasChipOpen {
				must(t, os.Mkdir(container.ProcessDir()+"/fd", 0o755))
				must(t, os.Symlink(container.ProcessDir()+"/root/dev/rbln3", container.ProcessDir()+"/fd/3"))
			}
			users, err := host.Root(container.Root).Users()
			must(t, err)
			usesChip, usesGroup := len(users) == 1 && users[0].Uses(chip), len(users) == 1 && users[0].Uses(group)
			if usesChip != c.usesChip || usesGroup != c.usesGroup {
				t.Errorf("uses the chip: %t, the group: %t", usesChip, usesGroup)
			}
		})
	}
}

func TestContainersOfEveryRuntimeAreFound(t *testing.T) {
	const uid = "1f6f3a0e-2c1b-4a57-8d44-7b9e0c5a3d10"
	id, inner := strings.Repeat("ab", 32), strings.Repeat("cd", 32)
	devices := `"devices":[{"path":"/dev/rsd0","type":"c","major":121,"minor":7}],` +
		`"resources":{"devices":[{"allow":true,"type":"c","major":121,"minor":7,"access":"rw"}]}`
	containerd := "/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/" + id
	byContainerd := fmt.Sprintf(`{"annotations":{"io.kubernetes.cri.sandbox-uid":%q},"linux":{%s}}`, uid, devices)
	crio := "/run/containers/storage/overlay-containers/" + id + "/userdata"
	byCRIO := fmt.Sprintf(`{"annotations":{"io.kubernetes.pod.uid":%q},"linux":{%s}}`, uid, devices)
	for name, c := range map[string]struct {
		bundle, config, cgroupFile, cgroup string
		none                               bool
	}{
		"containerd":           {containerd, byContainerd, "cgroup", "0::/kubepods.slice/cri-containerd-" + id + ".scope", false},
		"a cgroup of its own":  {containerd, byContainerd, "cgroup", "0::/kubepods/" + id + "/" + inner, false},
		"first thread ended":   {containerd, byContainerd, "task/8/cgroup", "9:name=systemd:/\n4:devices:/k8s.io/" + id, false},
		"CRI-O":                {crio, byCRIO, "cgroup", "0::/kubepods.slice/crio-" + id + ".scope/container", false},
		"CRI-O, elsewhere":     {"/data/crio/overlay-containers/" + id + "/userdata", byCRIO, "cgroup", "0::/crio-" + id + ".scope", false},
		"the monitor of CRI-O": {crio, byCRIO, "cgroup", "0::/kubepods.slice/crio-conmon-" + id + ".scope", true},
		"Docker": {
			"/run/containerd/io.containerd.runtime.v2.task/moby/" + id,
			fmt.Sprintf(`{"linux":{"cgroupsPath":"kubepods-besteffort-pod%s.slice:docker:%s",%s}}`, strings.ReplaceAll(uid, "-", "_"), id, devices),
			"cgroup", "4:devices:/kubepods.slice/docker-" + id + ".scope", false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			forged := "/var/lib/kubelet/pods/1/volumes/scratch/io.containerd.runtime.v2.task/k8s.io/" + id
			writeFile(t, root+forged+"/config.json", "{}")
			writeFile(t, root+"/proc/1/mountinfo", strings.Join([]string{
				"811 29 8:1 " + forged + "/rootfs /var/lib/kubelet/pods/1/volume-subpaths/scratch/main/0 rw - ext4 /dev/sda1 rw",
				"812 29 0:70 / " + containerd + "/rootfs rw,relatime shared:1 - overlay overlay rw",
				"813 29 0:71 / /data/crio/overlay-containers/" + inner + "/userdata/shm rw - tmpfs shm rw",
			}, "\n"))
			writeFile(t, root+"/proc/7/"+c.cgroupFile, c.cgroup+"\n")
			writeFile(t, root+"/proc/7/comm", "\x1b[2Jtrainer\n")
			writeFile(t, root+c.bundle+"/config.json", c.config)
			users, err := host.Root(root).Users()
			must(t, err)
			if c.none && len(users) == 0 {
				return
			}
			if c.none || len(users) != 1 || !users[0].Uses(group) || users[0].Container.PodUID != uid {
				t.Fatalf("users = %+v", users)
			}
			if got, want := users[0].String(), `process 7 ("\x1b[2Jtrainer")`; got != want {
				t.Errorf("the user is called %s, want %s", got, want)
			}
		})
	}
}

func TestUnknownRuntimeIsReported(t *testing.T) {
	own := runtimetest.Container{Root: t.TempDir(), PID: 7, Spec: runtimetest.NewSpec("uid", "agent")}
	must(t, errors.Join(own.Create(), os.Symlink("7", own.Root+"/proc/self")))
	must(t, host.Root(own.Root).CheckContainers())
	must(t, os.RemoveAll(own.Root+"/run"))
	if err := host.Root(own.Root).CheckContainers(); err == nil {
		t.Error("a runtime whose bundles are elsewhere went unnoticed")
	}
}
