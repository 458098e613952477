package agent_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

// mountStateDir gives the state directory a small file system of its own.
func (r *rig) mountStateDir() {
	must(r.t, os.Mkdir(r.config.StateDir, 0o755))
	must(r.t, syscall.Mount("tmpfs", r.config.StateDir, "tmpfs", 0, "size=1m"))
	r.t.Cleanup(func() { must(r.t, syscall.Unmount(r.config.StateDir, syscall.MNT_DETACH)) })
}

func (r *rig) makeStateDirReadOnly() (undo func()) {
	remount := func(flags uintptr) {
		// The kernel refuses while the agent has a file open for writing.
		eventually(r.t, func() error { return syscall.Mount("", r.config.StateDir, "", syscall.MS_REMOUNT|flags, "") })
	}
	remount(syscall.MS_RDONLY)
	return func() { remount(0) }
}

func (r *rig) fillStateDir() (undo func()) {
	filler := r.config.StateDir + "/filler"
	if err := os.WriteFile(filler, make([]byte, 2<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		r.t.Fatalf("filling the state directory: %v", err)
	}
	return func() { must(r.t, os.Remove(filler)) }
}

// awaitHolders waits for this many holders, all with their names.
func (r *rig) awaitHolders(count int) {
	r.t.Helper()
	r.awaitStatus(fmt.Sprint(count, " named holders"), func(s v1alpha1.RBLNNodeStatus) bool {
		for _, holder := range s.Holders {
			if holder.Name == "" {
				return false
			}
		}
		return len(s.Holders) == count
	})
}

func TestUnwritableStateDirectory(t *testing.T) {
	t.Parallel()
	for cause, spoil := range map[string]func(*rig) func(){"read-only": (*rig).makeStateDirReadOnly, "full": (*rig).fillStateDir} {
		t.Run(cause, func(t *testing.T) {
			inBothAPIs(t, (*rig).mountStateDir, func(t *testing.T, r *rig) {
				running, ending, refused := r.hold(0), r.hold(1), r.newHolder(2)
				r.awaitHolders(2)
				undo := spoil(r)
				if message := r.awaitReason(v1alpha1.NodeReady, "StateDirUnwritable"); !strings.Contains(message, cause) {
					t.Errorf("message = %q", message)
				}
				r.awaitAvailable(0, 1)
				wantError(t, refused.start(), "cannot record")
				if len(r.host.Groups()) != 2 {
					t.Errorf("groups = %v: one was made with no record", r.host.Groups())
				}
				ending.end()
				r.awaitHolders(1)

				r.restart()
				if status := r.object().Status; len(status.Holders) != 1 || status.Free != 0 {
					t.Errorf("after a restart the holders are %v, and %d chips are free", status.Holders, status.Free)
				}
				r.awaitAvailable(0)
				must(t, running.start())
				must(t, running.check())

				undo()
				r.awaitReason(v1alpha1.NodeReady, "Ready")
				r.awaitAvailable(upTo(8)...)
				must(t, refused.start())
				must(t, refused.check())
				running.end()
				refused.end()
				r.awaitClean()
			})
		})
	}
}

func TestNewNodeWithAReadOnlyStateDirectory(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	r.mountStateDir()
	undo := r.makeStateDirReadOnly()
	r.start()
	r.awaitReason(v1alpha1.NodeReady, "StateDirUnwritable")
	undo()
	r.awaitOffered(upTo(8)...)
}

func TestRecordThatCouldNotBeDeletedHoldsNothingAfterAReboot(t *testing.T) {
	inBothAPIs(t, (*rig).mountStateDir, func(_ *testing.T, r *rig) {
		ended := r.hold(1)
		r.awaitHolders(1)
		undo := r.makeStateDirReadOnly()
		ended.end()
		r.awaitHolders(0)
		r.deletePod(ended.pod)
		if r.usesDRA() {
			r.replaceClaim()
		}
		r.reboot()
		r.awaitHolders(0)
		undo()
		r.awaitClean()
		r.hold(1)
	})
}

// replaceClaim deletes the node's only claim, and binds a pod that waits for a new claim of the same name.
func (r *rig) replaceClaim() {
	var claims resourceapi.ResourceClaimList
	must(r.t, r.List(r.t.Context(), &claims, client.InNamespace(r.name)))
	old := &claims.Items[0]
	must(r.t, r.Delete(r.t.Context(), old))
	pod := r.daemonSetPod("waiting")
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "npu", ResourceClaimName: &old.Name}}
	must(r.t, r.Create(r.t.Context(), pod))
}
