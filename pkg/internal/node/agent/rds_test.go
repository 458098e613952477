package agent_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
)

const drivePath = "/dev/rblnfs0"

// bindDrives leaves what the init step of a driver pod with drives does.
func (r *rig) bindDrives() {
	must(r.t, host.WriteFile(filepath.Join(r.config.RunDir, "driver", "loaded.json"), []byte(`{"rds":true}`), 0o644))
}

// startAgain starts the holder's container, whose pod the kubelet's checkpoint names.
func (h *holder) startAgain() {
	h.r.t.Helper()
	if !h.r.usesDRA() {
		h.r.checkpoint(h.booking)
	}
	eventually(h.r.t, h.start)
}

// expectDrive checks whether a container that started now could open the node's drive.
func (h *holder) expectDrive(want bool) {
	h.r.t.Helper()
	drive, err := host.Root(h.r.host.Root()).DeviceNode(drivePath)
	must(h.r.t, err)
	eventually(h.r.t, func() error {
		seen, err := h.see()
		if err != nil {
			return err
		}
		has := slices.ContainsFunc(seen.spec.Linux.Devices, func(device oci.LinuxDevice) bool {
			return device.Path == drivePath && device.Major == int64(drive.Major) && device.Minor == int64(drive.Minor)
		})
		if has != want {
			return fmt.Errorf("the container has the devices %+v, want the drive: %t", seen.spec.Linux.Devices, want)
		}
		return h.check()
	})
}

func TestDrivesGoToTheFirstNamespace(t *testing.T) {
	inBothAPIs(t, func(r *rig) { r.config.RDS = true }, func(t *testing.T, r *rig) {
		r.awaitAvailable(upTo(8)...)
		r.hold(7).expectDrive(false)

		r.bindDrives()
		h := r.newHolder(0, 1)
		h.startAgain()
		h.expectDrive(true)
		ownerFile := filepath.Join(r.config.StateDir, "rds-owner")
		if owner, err := os.ReadFile(ownerFile); string(owner) != r.name {
			t.Errorf("the drives' owner is %q (%v)", owner, err)
		}

		r.reboot()
		r.bindDrives()
		r.awaitReason(v1alpha1.NodeValidated, "Passed")
		h.startAgain()
		h.expectDrive(true)
	})
}

func TestDrivesOfAnotherNamespace(t *testing.T) {
	ownedByAnother := func(r *rig) {
		r.config.RDS = true
		r.bindDrives()
		must(r.t, host.WriteFile(filepath.Join(r.config.StateDir, "rds-owner"), []byte("rival"), 0o600))
	}
	inBothAPIs(t, ownedByAnother, func(t *testing.T, r *rig) {
		r.awaitAvailable(upTo(8)...)
		h := r.newHolder(0, 1)
		h.startAgain()
		h.expectDrive(false)
		if message := r.awaitEvent(h.pod, "RDSDrivesWithheld"); !strings.Contains(message, "another namespace") || strings.Contains(message, "rival") {
			t.Errorf("the pod is told %q", message)
		}
		for _, step := range []struct {
			namespaces []string
			gets       bool
		}{{[]string{"rival", r.name}, true}, {[]string{"rival"}, false}, {[]string{"*"}, true}} {
			r.config.RDSNamespaces = step.namespaces
			r.restart()
			h.startAgain()
			h.expectDrive(step.gets)
		}
	})
}
