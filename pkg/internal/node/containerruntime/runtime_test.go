package containerruntime

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"rbln-npu-operator/pkg/internal/node/host"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// systemctlSource only notes its arguments. The test's daemon restarts when it sees a new line.
const systemctlSource = `#include <stdio.h>
int main(int argc, char **argv) { FILE *f = fopen("/restarts", "a"); fprintf(f, "%s\n", argv[argc-1]); return fclose(f); }`

// machine is a host with a systemctl, and perhaps a containerd that reads its files at each restart.
type machine struct {
	cri.UnimplementedRuntimeServiceServer
	Runtime
	t       *testing.T
	release string
	// files are the daemon's configuration, the later overriding the earlier, and plugin the table it reads.
	files  []string
	plugin string
	// deaf makes the daemon ignore its files.
	deaf bool
	// watchesFiles makes the daemon follow its files without a restart.
	watchesFiles bool

	mu      sync.Mutex
	started int
	running criSettings
}

type criSettings struct {
	EnableCDI *bool    `toml:"enable_cdi" json:"enableCDI,omitempty"`
	SpecDirs  []string `toml:"cdi_spec_dirs" json:"cdiSpecDirs,omitempty"`
}

func newMachine(t *testing.T, files map[string]string) *machine {
	if os.Geteuid() != 0 && os.Getenv("CI") != "true" {
		t.Skip("running the host's systemctl needs root")
	}
	root, err := os.MkdirTemp("", "host") // t.TempDir() is too long for a socket's path
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(root)) })
	m := &machine{t: t, started: -1, Runtime: Runtime{
		Root: host.Root(root), StateDir: t.TempDir(), CDIDir: "/var/run/cdi", Configure: true, RestartTimeout: 300 * time.Millisecond,
	}}
	m.write("/proc/1/comm", "systemd")
	must(t, os.Symlink(root, root+"/proc/1/root"))
	m.write("/usr/bin/systemctl.c", systemctlSource)
	if out, err := exec.Command("cc", "-static", "-o", root+"/usr/bin/systemctl", root+"/usr/bin/systemctl.c").CombinedOutput(); err != nil {
		t.Fatalf("cc: %v\n%s", err, out)
	}
	for name, content := range files {
		m.write(name, content)
	}
	return m
}

func (m *machine) write(name, content string) {
	must(m.t, os.MkdirAll(filepath.Dir(string(m.Root)+name), 0o755))
	must(m.t, os.WriteFile(string(m.Root)+name, []byte(content), 0o640))
}

func (m *machine) read(name string) string {
	data, _ := os.ReadFile(string(m.Root) + name)
	return string(data)
}

func (m *machine) restarts() string { return strings.Join(strings.Fields(m.read("/restarts")), " ") }

func (m *machine) serve(socket string) {
	must(m.t, os.MkdirAll(filepath.Dir(string(m.Root)+socket), 0o755))
	listener, err := net.Listen("unix", string(m.Root)+socket)
	must(m.t, err)
	server := grpc.NewServer()
	cri.RegisterRuntimeServiceServer(server, m)
	go func() { _ = server.Serve(listener) }()
	m.t.Cleanup(server.Stop)
}

func (m *machine) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{RuntimeName: containerd, RuntimeVersion: "v" + m.release}, nil
}

func (m *machine) Status(context.Context, *cri.StatusRequest) (*cri.StatusResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if count := len(strings.Fields(m.restarts())); m.watchesFiles || count != m.started && (m.started < 0 || !m.deaf) {
		m.started, m.running = count, criSettings{}
		for _, file := range m.files {
			var config struct{ Plugins map[string]criSettings }
			if err := toml.Unmarshal([]byte(m.read(file)), &config); err != nil {
				return nil, err
			}
			if settings, found := config.Plugins[m.plugin]; found {
				m.running = settings
			}
		}
	}
	config, err := json.Marshal(m.running)
	return &cri.StatusResponse{Info: map[string]string{"config": string(config)}}, err
}

const (
	v2Table, v3Table = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"
	v3Off            = "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\nenable_cdi = false\n"
	defaultSocket    = "/run/containerd/containerd.sock"
)

func TestContainerdConfigurations(t *testing.T) {
	for name, test := range map[string]struct {
		release, plugin, before string
		// kept is a part of the file that must survive, and absent means that CDI was on already.
		kept string
	}{
		"1.7 with no file":   {"1.7.28", v2Table, "", "version = 2"},
		"1.7 with version 1": {"1.7.2", "cri", "root = '/data'\n[plugins.cri]\nsandbox_image = 'pause:9'\n", "pause:9"},
		"1.7 saved with CRLF": {"1.7.28", v2Table,
			"version = 2\r\n# ours\r\n[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.runc.options]\r\n  SystemdCgroup = true\r\n", "SystemdCgroup = true"},
		"2 with version 2, off": {"2.2.0", v2Table, "version = 2\noom_score = -999\n[plugins.'io.containerd.grpc.v1.cri']\nenable_cdi = false\n", "oom_score = -999"},
		"2 with version 3, off": {"2.2.0", v3Table, v3Off, "version = 3"},
		"2 with other folders":  {"2.2.0", v3Table, "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\ncdi_spec_dirs = ['/opt/cdi']\n", "['/opt/cdi', '/var/run/cdi']"},
		"2 by default":          {"2.2.0", v3Table, "version = 3\n", ""},
		"2 with /run/cdi":       {"2.2.0", v3Table, "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\ncdi_spec_dirs = ['/run/cdi/']\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t, nil)
			if test.before != "" {
				m.write(containerdConfig, test.before)
			}
			m.release, m.plugin, m.files, m.RestartTimeout = test.release, test.plugin, []string{containerdConfig}, time.Minute
			m.serve(defaultSocket)
			for range 2 {
				must(t, m.Ensure(t.Context(), "containerd://"+test.release))
			}
			after := m.read(containerdConfig)
			if test.kept == "" {
				if after != test.before || m.restarts() != "" {
					t.Errorf("a runtime that works was changed to %q, or restarted (%s)", after, m.restarts())
				}
				return
			}
			if !strings.Contains(after, test.kept) || m.restarts() != "containerd.service" || m.read(containerdConfig+backupSuffix) != test.before {
				t.Errorf("restarts = %q, backup = %q, configuration:\n%s", m.restarts(), m.read(containerdConfig+backupSuffix), after)
			}
			if info, _ := os.Stat(string(m.Root) + containerdConfig); test.before != "" && info.Mode().Perm() != 0o640 {
				t.Errorf("mode = %v, want the file's own", info.Mode())
			}
		})
	}
}

func offMachine(t *testing.T) *machine {
	m := newMachine(t, map[string]string{containerdConfig: v3Off})
	m.release, m.plugin, m.files = "2.2.0", v3Table, []string{containerdConfig}
	m.serve(defaultSocket)
	return m
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("error = %v, want one with %q", err, part)
	}
}

func TestFailedChangeIsRolledBackAndNotRepeated(t *testing.T) {
	m := offMachine(t)
	m.mu.Lock()
	m.deaf = true
	m.mu.Unlock()
	for range 3 {
		wantError(t, m.Ensure(t.Context(), "containerd://2.2.0"), "rolled back")
	}
	if m.read(containerdConfig) != v3Off || m.restarts() != "containerd.service containerd.service" {
		t.Errorf("restarts = %q, configuration:\n%s", m.restarts(), m.read(containerdConfig))
	}

	// An administrator's edit earns another try.
	m.mu.Lock()
	m.deaf = false
	m.mu.Unlock()
	m.write(containerdConfig, v3Off+"# mended\n")
	m.RestartTimeout = time.Minute
	must(t, m.Ensure(t.Context(), "containerd://2.2.0"))
}

func TestNextAgentFinishesTheChange(t *testing.T) {
	for step, config := range map[string]string{"before the edit": v3Off, "before the restart": "version = 3\n"} {
		m := offMachine(t)
		m.RestartTimeout = time.Minute
		_, err := m.Status(t.Context(), nil)
		must(t, err)
		m.write(containerdConfig+backupSuffix, v3Off)
		must(t, m.saveAttempt(attempt{change: change{File: containerdConfig, Service: "containerd.service"}, Existed: true, Before: digest([]byte(v3Off))}))
		m.write(containerdConfig, config)
		if err := m.Ensure(t.Context(), "containerd://2.2.0"); err != nil || m.restarts() != "containerd.service" {
			t.Errorf("killed %s: %v, with the restarts %q", step, err, m.restarts())
		}
	}
}

func TestDebiansContainerdBesideOneInAPod(t *testing.T) {
	m := newMachine(t, map[string]string{
		"/proc/7/comm": "containerd", "/proc/7/cmdline": "containerd\x00--config=/var/run/docker/containerd.toml", "/proc/7/ns/net": "",
	})
	must(t, os.Symlink("mnt:[42]", string(m.Root)+"/proc/7/ns/mnt"))
	m.release, m.plugin, m.files, m.RestartTimeout = "1.7.24~ds1", v2Table, []string{containerdConfig}, 5*time.Second
	m.serve(defaultSocket)
	must(t, m.Ensure(t.Context(), "containerd://1.7.24"))
}

func TestWhatIsOnlyReported(t *testing.T) {
	for want, change := range map[string]func(*machine) string{
		"containerToolkit.enabled=true":    func(m *machine) string { m.Configure = false; return "containerd://2.2.0" },
		"MachineConfig":                    func(m *machine) string { m.write("/etc/machine-config-daemon/x", ""); return "containerd://2.2.0" },
		"give this node the device plugin": func(*machine) string { return "containerd://1.6.20" },
		"RBLN_CTK_DAEMON_SOCKET":           func(*machine) string { return "containerd://1.7.28" }, // not the one that answers
		"/etc/broken.toml": func(m *machine) string {
			m.ConfigPath = "/etc/broken.toml"
			m.write(m.ConfigPath, "version = [")
			return "containerd://2.2.0"
		},
	} {
		m := offMachine(t)
		wantError(t, m.Ensure(t.Context(), change(m)), want)
		if m.read(containerdConfig) != v3Off || m.restarts() != "" {
			t.Errorf("%s: the runtime was touched", want)
		}
	}
	must(t, errors.Join(offMachine(t).Ensure(t.Context(), "docker://28.2.0"), offMachine(t).Ensure(t.Context(), "")))
}

func TestK3sAndRKE2(t *testing.T) {
	for distribution, service := range map[string]string{"k3s": "k3s-agent.service", "rke2": "rke2-server.service"} {
		dir := "/var/lib/rancher/" + distribution + "/agent/etc/containerd"
		m := newMachine(t, map[string]string{
			dir + "/config.toml": v3Off,
			"/proc/20/comm":      "containerd", "/proc/20/cmdline": "containerd\x00--config\x00/var/run/docker/containerd.toml", "/proc/20/cgroup": "0::/system.slice/docker.service",
			"/proc/30/comm": "containerd", "/proc/30/cmdline": "containerd\x00-c\x00" + dir + "/config.toml", "/proc/30/cgroup": "0::/../../system.slice/" + service,
		})
		m.release, m.plugin, m.files = "2.1.4-k3s1", v3Table, []string{dir + "/config.toml", dir + "/config-v3.toml.d/99-rbln.toml"}
		m.RestartTimeout = time.Minute
		m.serve("/run/k3s/containerd/containerd.sock")
		wantError(t, m.Ensure(t.Context(), "containerd://2.1.4-k3s1"), "in the template beside it")

		generated := "imports = ['" + dir + "/config-v3.toml.d/*.toml']\n" + v3Off
		m.write(dir+"/config.toml", generated)
		must(t, m.Ensure(t.Context(), "containerd://2.1.4-k3s1"))
		if m.read(dir+"/config.toml") != generated || m.restarts() != service {
			t.Errorf("%s: restarts = %q, or the generated file was edited", distribution, m.restarts())
		}
	}
}

func TestCRIO(t *testing.T) {
	m := newMachine(t, map[string]string{crioConfig: "[crio.runtime]\ndefault_runtime = 'crun'\n"})
	must(t, m.Ensure(t.Context(), "cri-o://1.34.0"))
	if m.restarts() != "" {
		t.Error("CRI-O was restarted, though its defaults work")
	}
	m.write(crioConfig+".d/10-site.conf", "[crio.runtime]\ncdi_spec_dirs = ['/etc/cdi']\n")
	must(t, m.Ensure(t.Context(), "cri-o://1.34.0"))
	if got := m.read(crioConfig + ".d/99-rbln.conf"); !strings.Contains(got, "['/etc/cdi', '/var/run/cdi']") || m.restarts() != "crio.service" {
		t.Errorf("restarts = %q, drop-in:\n%s", m.restarts(), got)
	}
}
