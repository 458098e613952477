package containerruntime

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	k0sMainFile  = "/etc/k0s/containerd.toml"
	k0sOwnDropIn = "/etc/k0s/containerd.d/99-rbln.toml"
	k0sGenerated = "# k0s_managed=true\n# This is a placeholder.\nversion = 2\nimports = ['/run/k0s/containerd-cri.toml']\n"
	release17    = "containerd://1.7.28"
)

// newK0sMachine has a containerd that follows the drop-in files without a systemctl, as k0s makes it do.
func newK0sMachine(t *testing.T) *machine {
	m := newMachine(t, map[string]string{
		k0sMainFile:        k0sGenerated,
		"/proc/30/comm":    "containerd",
		"/proc/30/cmdline": "/var/lib/k0s/bin/containerd\x00--address=/run/k0s/containerd.sock\x00--config=" + k0sMainFile,
		"/proc/30/cgroup":  "0::/system.slice/k0scontroller.service",
	})
	m.release, m.plugin, m.files, m.watchesFiles = "1.7.28", v2Table, []string{k0sOwnDropIn}, true
	m.serve("/run/k0s/containerd.sock")
	return m
}

func TestK0sGetsADropInAndNoRestart(t *testing.T) {
	m := newK0sMachine(t)
	// An earlier release edited the generated file in vain, which must not keep this one from trying.
	must(t, m.saveAttempt(attempt{change: change{File: k0sMainFile}, Before: digest([]byte(k0sGenerated)), Failure: "CDI is still off"}))
	plan, err := m.Preview(t.Context())
	if want := (Plan{Runtime: release17, File: k0sOwnDropIn}); err != nil || plan != want {
		t.Errorf("plan = %+v, %v, want %+v", plan, err, want)
	}
	must(t, m.Ensure(t.Context(), release17))
	if m.read(k0sMainFile) != k0sGenerated || m.restarts() != "" || !strings.Contains(m.read(k0sOwnDropIn), "version = 2") {
		t.Errorf("restarts = %q, generated file:\n%s\ndrop-in:\n%s", m.restarts(), m.read(k0sMainFile), m.read(k0sOwnDropIn))
	}
}

func TestK0sDropInThatDoesNotHelpIsRemoved(t *testing.T) {
	m := newK0sMachine(t)
	m.mu.Lock()
	m.files = nil
	m.mu.Unlock()
	wantError(t, m.Ensure(t.Context(), release17), k0sOwnDropIn+" failed and was rolled back")
	if m.Root.Exists(k0sOwnDropIn) || m.restarts() != "" {
		t.Errorf("restarts = %q, drop-in:\n%s", m.restarts(), m.read(k0sOwnDropIn))
	}
}

func TestK0sWithTheAdministratorsOwnFile(t *testing.T) {
	m := newK0sMachine(t)
	m.write(k0sMainFile, "version = 2\n")
	m.mu.Lock()
	m.files, m.watchesFiles = []string{k0sMainFile}, false
	m.mu.Unlock()
	must(t, m.Ensure(t.Context(), release17))
	if m.Root.Exists(k0sOwnDropIn) || m.restarts() != "k0scontroller.service" {
		t.Errorf("restarts = %q, configuration:\n%s", m.restarts(), m.read(k0sMainFile))
	}
}

const (
	snapArgs     = "/var/snap/microk8s/8511/args"
	snapTemplate = snapArgs + "/containerd-template.toml"
	snapContent  = `version = 2
[plugins."io.containerd.grpc.v1.cri".containerd]
  snapshotter = "${SNAPSHOTTER}"
[plugins."io.containerd.grpc.v1.cri".cni]
  conf_dir = "${SNAP_DATA}/args/cni-network"
`
)

// newMicroK8sMachine has a containerd that follows only the template, since each start overwrites containerd.toml.
func newMicroK8sMachine(t *testing.T) *machine {
	m := newMachine(t, map[string]string{
		snapTemplate: snapContent, snapArgs + "/containerd.toml": "version = 2\n",
		"/proc/30/comm":    "containerd",
		"/proc/30/cmdline": "/snap/microk8s/8511/bin/containerd\x00--config\x00" + snapArgs + "/containerd.toml",
		"/proc/30/cgroup":  "0::/system.slice/snap.microk8s.daemon-containerd.service",
	})
	must(t, os.Symlink(filepath.Base(filepath.Dir(snapArgs)), string(m.Root)+"/var/snap/microk8s/current"))
	m.release, m.plugin, m.files, m.RestartTimeout = "1.7.28", v2Table, []string{snapTemplate}, 5*time.Second
	m.serve("/var/snap/microk8s/common/run/containerd.sock")
	return m
}

func TestMicroK8sTemplateIsEdited(t *testing.T) {
	for name, hidden := range map[string]bool{"in the host's mount namespace": false, "in a mount namespace of the snap's": true} {
		t.Run(name, func(t *testing.T) {
			m := newMicroK8sMachine(t)
			if hidden {
				m.write("/proc/30/ns/net", "")
				must(t, os.Symlink("mnt:[42]", string(m.Root)+"/proc/30/ns/mnt"))
			}
			must(t, m.Ensure(t.Context(), release17))
			after := m.read(snapTemplate)
			keptVariables := strings.Contains(after, "${SNAPSHOTTER}") && strings.Contains(after, "${SNAP_DATA}/args/cni-network")
			if !keptVariables || m.read(snapTemplate+backupSuffix) != snapContent || m.restarts() != "snap.microk8s.daemon-containerd.service" {
				t.Errorf("restarts = %q, template:\n%s", m.restarts(), after)
			}
		})
	}
}

func TestMicroK8sTemplateThatCannotBeEdited(t *testing.T) {
	for want, content := range map[string]string{"is missing or empty": "", "by hand": "oom_score = ${SCORE}\n"} {
		m := newMicroK8sMachine(t)
		_, err := m.Status(t.Context(), nil)
		must(t, err)
		m.write(snapTemplate, content)
		wantError(t, m.Ensure(t.Context(), release17), want)
		if m.read(snapTemplate) != content || m.restarts() != "" {
			t.Errorf("restarts = %q, template:\n%s", m.restarts(), m.read(snapTemplate))
		}
	}
}
