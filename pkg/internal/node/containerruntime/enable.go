package containerruntime

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/host"
)

// backupSuffix has no extension that either runtime imports by pattern.
const backupSuffix = ".rbln-backup"

// attempt is the stored record of a change to the runtime's configuration. It is written before the change, so that
// the next agent can finish the change after a crash and does not repeat one that failed.
type attempt struct {
	change
	// Existed says that the file has a backup, and Before is the digest of what it held.
	Existed bool   `json:"existed"`
	Before  string `json:"before"`
	// Resumed says that a second agent has already repeated the restart.
	Resumed bool `json:"resumed,omitempty"`
	// Failure is empty while the change is under way.
	Failure string `json:"failure,omitempty"`
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func (r Runtime) attemptPath() string { return filepath.Join(r.StateDir, "runtime-change.json") }

func (r Runtime) saveAttempt(a attempt) error {
	data, err := json.Marshal(a)
	if err != nil {
		return err
	}
	return host.WriteFile(r.attemptPath(), data, 0o600)
}

// ensureCDI finishes a change that the last agent began, or else switches CDI on if it is off and that is
// allowed.
func (r Runtime) ensureCDI(ctx context.Context, name string, checkCDI cdiCheck) error {
	var last attempt
	data, _ := os.ReadFile(r.attemptPath())
	hasAttempt := json.Unmarshal(data, &last) == nil
	if hasAttempt && last.Failure == "" {
		content, err := r.readFile(last.File)
		if err != nil || digest(content) != last.Before {
			return r.resume(ctx, last, checkCDI)
		}
		// The last agent was killed before it changed the file, so its attempt does not count.
		hasAttempt = false
	}
	s, err := checkCDI(ctx)
	if err != nil {
		return err
	}
	if s.reads(r.CDIDir) {
		return os.RemoveAll(r.attemptPath())
	}
	off := fmt.Sprintf("%s does not read CDI specs in %s, so containers would start without their NPUs", name, r.CDIDir)
	if !r.Configure {
		return fmt.Errorf("%s: switch CDI on, or set containerToolkit.enabled=true to have that done", off)
	}
	c, err := r.plan(name, s)
	if err != nil {
		return fmt.Errorf("%s: %w", off, err)
	}
	before, err := r.readFile(c.File)
	if err != nil {
		return err
	}
	if hasAttempt && last.File == c.File && last.Before == digest(before) {
		return r.failed(last)
	}
	return r.apply(ctx, attempt{change: c, Existed: before != nil, Before: digest(before)}, before, checkCDI)
}

// resume finishes the change of an agent that was killed, perhaps by the very restart that it asked for. It
// repeats the restart at most once, so that a restart that kills the agent cannot loop.
func (r Runtime) resume(ctx context.Context, a attempt, checkCDI cdiCheck) error {
	s, err := checkCDI(ctx)
	if err == nil && !s.reads(r.CDIDir) && !a.Resumed {
		a.Resumed = true
		if err := r.saveAttempt(a); err != nil {
			return err
		}
		// A failed restart needs no handling here, because verify rolls the change back.
		_ = r.restart(ctx, a.Service)
	}
	return r.verify(ctx, a, checkCDI)
}

func (r Runtime) failed(a attempt) error {
	return fmt.Errorf("switching CDI on in %s failed and was rolled back (%s): "+
		"switch it on by hand, or delete %s to try again", a.File, a.Failure, r.attemptPath())
}

// apply backs the file up, records the attempt, writes the new configuration and restarts the runtime.
func (r Runtime) apply(ctx context.Context, a attempt, before []byte, checkCDI cdiCheck) error {
	if a.Existed {
		if err := r.writeFile(r.backupOf(a), before, 0o600); err != nil {
			return fmt.Errorf("back up %s: %w", a.File, err)
		}
	}
	if err := r.saveAttempt(a); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Switching CDI on in the container runtime", "file", a.File, "service", a.Service)
	err := r.writeFile(a.File, a.content, 0o644)
	if err == nil {
		err = r.restart(ctx, a.Service)
	}
	if err != nil && ctx.Err() == nil {
		return r.rollBack(ctx, a, err)
	}
	return r.verify(ctx, a, checkCDI)
}

// backupOf keeps the backup beside the file, except in a directory whose every file CRI-O reads.
func (r Runtime) backupOf(a attempt) string {
	if filepath.Dir(a.File) == crioConfig+".d" {
		return filepath.Join(filepath.Dir(crioConfig), filepath.Base(a.File)+backupSuffix)
	}
	return a.File + backupSuffix
}

// verify waits for the restarted runtime to read our CDI specs, and rolls the change back if it does not.
func (r Runtime) verify(ctx context.Context, a attempt, checkCDI cdiCheck) error {
	var failure error
	isOn := func(context.Context) (bool, error) {
		var s cdiSupport
		s, failure = checkCDI(ctx)
		if failure == nil && !s.reads(r.CDIDir) {
			failure = errors.New("CDI is still off; another file may override this one")
		}
		return failure == nil, nil
	}
	// The poll's own error only says that time ran out, and failure says why.
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, r.RestartTimeout, true, isOn)
	switch {
	case ctx.Err() != nil:
		// The attempt stays on disk, so the next agent resumes it.
		return ctx.Err()
	case failure != nil:
		return r.rollBack(ctx, a, failure)
	}
	return os.Remove(r.attemptPath())
}

func (r Runtime) rollBack(ctx context.Context, a attempt, cause error) error {
	klog.FromContext(ctx).Error(cause, "Rolling the container runtime's configuration back", "file", a.File)
	if err := r.restoreFile(a); err != nil {
		return fmt.Errorf("cannot restore %s after %w: %w", a.File, cause, err)
	}
	// The failure is saved before the restart, because the restart may end this process.
	a.Failure = cause.Error()
	saveErr := r.saveAttempt(a)
	restartErr := r.restart(context.WithoutCancel(ctx), a.Service)
	return errors.Join(r.failed(a), saveErr, restartErr)
}

// restoreFile puts the backup in place of the changed file, or removes the file if the attempt created it.
func (r Runtime) restoreFile(a attempt) error {
	file, err := r.writable().Path(a.File)
	if err != nil {
		return err
	}
	if !a.Existed {
		return os.RemoveAll(file)
	}
	before, err := r.readFile(r.backupOf(a))
	if err != nil {
		return err
	}
	if digest(before) != a.Before {
		return errors.New("its backup has changed")
	}
	return r.writeFile(a.File, before, 0o644)
}

func (r Runtime) restart(ctx context.Context, service string) error {
	if service == "" {
		return nil
	}
	return r.Root.RunTool(ctx, "systemctl", "restart", "--", service)
}

// writable returns the host's root as the host's first process sees it, because the agent's own mount is read-only.
func (r Runtime) writable() host.Root { return r.Root + "/proc/1/root" }

// writeFile replaces a host file. An existing file keeps its mode, because it may hold registry passwords.
func (r Runtime) writeFile(hostPath string, data []byte, mode os.FileMode) error {
	file, err := r.writable().Path(hostPath)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(file, data, mode,
		renameio.WithTempDir(filepath.Dir(file)), renameio.WithExistingPermissions())
}
