package agent_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

func (r *rig) awaitReadyFiles(want ...string) {
	r.t.Helper()
	eventually(r.t, func() error {
		got, _ := filepath.Glob(r.config.ValidationsDir + "/*-ready")
		for i := range got {
			got[i] = filepath.Base(got[i])
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("ready files = %v, want %v", got, want)
		}
		return nil
	})
}

func (r *rig) setRuntime(version string) {
	r.t.Helper()
	node := r.node()
	node.Status.NodeInfo.ContainerRuntimeVersion = version
	must(r.t, r.Status().Update(r.t.Context(), node))
}

func TestBindingCheckAndReadyFiles(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	r.awaitReadyFiles("driver-ready", "toolkit-ready")
	if data, _ := os.ReadFile(r.config.ValidationsDir + "/driver-ready"); !strings.HasPrefix(string(data), "IS_HOST_DRIVER=true\n") ||
		!strings.Contains(string(data), "\nRBLN_CTK_DAEMON_DRIVER_ROOT=/\n") {
		t.Errorf("driver-ready holds %q", data)
	}
	must(t, r.host.Unbind(r.address(3)))
	if message := r.awaitReason(v1alpha1.NodeReady, "BindingFailed"); !strings.Contains(message, r.deviceName(3)) {
		t.Errorf("message = %q", message)
	}
	r.awaitReadyFiles()
	r.awaitOffered(allBut(3)...)
	must(t, r.host.Bind(r.address(3)))
	r.awaitReason(v1alpha1.NodeReady, "Ready")
}

func TestRuntimeWithoutCDI(t *testing.T) {
	inBothAPIs(t, func(r *rig) { r.setRuntime("containerd://1.6.20") }, func(t *testing.T, r *rig) {
		if r.usesDRA() {
			r.awaitOffered()
			r.awaitReason(v1alpha1.NodeReady, "CDIUnavailable")
			r.awaitReadyFiles("driver-ready")
			wantError(t, r.newHolder(0).start(), "cannot take CDI devices")
			r.setRuntime("containerd://2.2.0")
		}
		r.awaitAvailable(upTo(8)...)
		r.awaitReason(v1alpha1.NodeReady, "Ready")
		r.hold(1)
	})
}

func (r *rig) installLibrary(hostPath string) {
	r.t.Helper()
	library, err := os.ReadFile(filepath.Join(r.host.Root(), sim.LibraryDir(sim.Ubuntu), "librbln-ml.so.1"))
	must(r.t, err)
	file := filepath.Join(r.host.Root(), hostPath)
	must(r.t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, library, 0o755)))
}

func (h *holder) hasMount(containerPath string) error {
	if s, err := h.see(); !slices.Contains(s.mounts, containerPath) {
		return fmt.Errorf("%s is not among the mounts %v (%w)", containerPath, s.mounts, err)
	}
	return nil
}

func TestRefreshInterval(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	h := r.hold(0)
	must(t, h.hasMount("/usr/lib/librbln-ccl.so"))
	r.installLibrary("/usr/lib/librbln-new.so.1")
	eventually(t, func() error { return h.hasMount("/usr/lib/librbln-new.so.1") })

	r.config.RefreshInterval = 0
	r.restart()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	r.installLibrary("/usr/lib/librbln-newer.so.1")
	// A repair could write into a directory that is being emptied.
	must(t, os.Rename(r.config.CDIDir, r.config.CDIDir+".gone"))
	eventually(t, h.check) // so a repair has run since
	if h.hasMount("/usr/lib/librbln-newer.so.1") == nil {
		t.Error("the libraries were refreshed with an interval of 0s")
	}
	must(t, r.hold(1).hasMount("/usr/lib/librbln-newer.so.1"))
}

func TestLibrariesFromTheVendorsSpec(t *testing.T) {
	const edits = `{
  mounts: [{hostPath: /opt/rbln/librbln-own.so.3.2, containerPath: /usr/local/lib/rbln/librbln-own.so.3.2}, {hostPath: /usr/bin/rbln-smi, containerPath: /usr/bin/rbln-smi}],
  deviceNodes: [{path: /dev/rbln7}],
  hooks: [{hookname: createContainer, path: /usr/local/bin/rbln-cdi-hook, args: [rbln-cdi-hook, create-symlinks, --link, "librbln-own.so.3.2::/usr/local/lib/rbln/librbln-own.so"]}]}
`
	t.Parallel()
	for layout, spec := range map[string]string{
		"in the device": "devices:\n- name: runtime\n  containerEdits: " + strings.ReplaceAll(edits, "\n", " "),
		"at the top":    "devices: [{name: all}]\r\ncontainerEdits: " + strings.ReplaceAll(edits, "\n", "\r\n"),
	} {
		t.Run(layout, func(t *testing.T) {
			inBothAPIs(t, func(r *rig) {
				r.config.ContainerToolkit = false
				r.installLibrary("/opt/rbln/librbln-own.so.3.2")
				must(r.t, os.MkdirAll(r.config.CDIDir, 0o755))
				must(r.t, os.WriteFile(r.config.CDIDir+"/rbln.yaml", []byte("cdiVersion: 0.5.0\nkind: rebellions.ai/npu\n"+spec), 0o644))
			}, func(t *testing.T, r *rig) {
				h := r.hold(0) // which also shows that it gets no hook and no other device
				must(t, errors.Join(h.hasMount("/usr/local/lib/rbln/librbln-own.so.3.2"), h.hasMount("/usr/lib/librbln-own.so"), h.hasMount("/usr/bin/rbln-smi")))
				if h.hasMount("/usr/lib/librbln-ccl.so") == nil {
					t.Error("a library that the vendor's spec does not list was mounted")
				}
				must(t, os.Remove(r.host.Root()+"/opt/rbln/librbln-own.so.3.2"))
				if message := r.awaitReason(v1alpha1.NodeReady, "LibrariesMissing"); !strings.Contains(message, "rbln.yaml") {
					t.Errorf("message = %q", message)
				}
			})
		})
	}
}
