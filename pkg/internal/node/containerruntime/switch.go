package containerruntime

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/host"
)

// backupSuffix has no extension that either runtime imports by pattern.
const backupSuffix = ".rbln-backup"

// attempt is the note of a change. It is written first, so that a crash leaves nothing half done and a
// failure is not repeated.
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

func (r Runtime) notePath() string { return filepath.Join(r.StateDir, "runtime-change.json") }

func (r Runtime) note(a attempt) error {
	data, err := json.Marshal(a)
	if err != nil {
		return err
	}
	return host.WriteFile(r.notePath(), data, 0o600)
}

func (r Runtime) converge(ctx context.Context, name string, current func(context.Context) (support, error)) error {
	var last attempt
	data, _ := os.ReadFile(r.notePath())
	noted := json.Unmarshal(data, &last) == nil
	if noted && last.Failure == "" {
		if now, err := r.readFile(last.File); err != nil || digest(now) != last.Before {
			return r.resume(ctx, last, current)
		}
		noted = false // the last agent was killed before it changed anything
	}
	s, err := current(ctx)
	if err != nil {
		return err
	}
	if s.reads(r.CDIDir) {
		return os.RemoveAll(r.notePath())
	}
	off := fmt.Sprintf("%s does not read CDI specs in %s, so containers would start without their NPUs", name, r.CDIDir)
	if !r.Configure {
		return fmt.Errorf("%s: switch CDI on, or set containerToolkit.enabled=true to have that done", off)
	}
	if s.enabled = true; !s.reads(r.CDIDir) {
		s.specDirs = append(slices.Clone(s.specDirs), r.CDIDir)
	}
	c, err := r.plan(name, s.specDirs)
	if err != nil {
		return fmt.Errorf("%s: %w", off, err)
	}
	before, err := r.readFile(c.File)
	if err != nil {
		return err
	}
	if noted && last.File == c.File && last.Before == digest(before) {
		return r.failed(last)
	}
	return r.apply(ctx, attempt{change: c, Existed: before != nil, Before: digest(before)}, before, current)
}

// resume goes on where the last agent was killed, perhaps by the very restart that it asked for.
func (r Runtime) resume(ctx context.Context, a attempt, current func(context.Context) (support, error)) error {
	if s, err := current(ctx); err == nil && !s.reads(r.CDIDir) && !a.Resumed {
		a.Resumed = true
		if err := r.note(a); err != nil {
			return err
		}
		_ = r.restart(ctx, a.Service) // verify rolls back if this has not helped
	}
	return r.verify(ctx, a, current)
}

func (r Runtime) failed(a attempt) error {
	return fmt.Errorf("switching CDI on in %s failed and was rolled back (%s): switch it on by hand, or delete %s to try again", a.File, a.Failure, r.notePath())
}

func (r Runtime) apply(ctx context.Context, a attempt, before []byte, current func(context.Context) (support, error)) error {
	if a.Existed {
		if err := r.writeFile(r.backupOf(a), before, 0o600); err != nil {
			return fmt.Errorf("back up %s: %w", a.File, err)
		}
	}
	if err := r.note(a); err != nil {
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
	return r.verify(ctx, a, current)
}

// backupOf keeps the backup beside the file, except in a directory whose every file CRI-O reads.
func (r Runtime) backupOf(a attempt) string {
	if filepath.Dir(a.File) == crioConfig+".d" {
		return filepath.Join(filepath.Dir(crioConfig), filepath.Base(a.File)+backupSuffix)
	}
	return a.File + backupSuffix
}

func (r Runtime) verify(ctx context.Context, a attempt, current func(context.Context) (support, error)) error {
	var failure error
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, r.RestartTimeout, true, func(context.Context) (bool, error) {
		var s support
		if s, failure = current(ctx); failure == nil && !s.reads(r.CDIDir) {
			failure = errors.New("CDI is still off; another file may override this one")
		}
		return failure == nil, nil
	})
	switch {
	case ctx.Err() != nil:
		return ctx.Err() // the next agent goes on from the note
	case failure != nil:
		return r.rollBack(ctx, a, failure)
	}
	return os.Remove(r.notePath())
}

func (r Runtime) rollBack(ctx context.Context, a attempt, cause error) error {
	klog.FromContext(ctx).Error(cause, "Rolling the container runtime's configuration back", "file", a.File)
	file, err := r.writable().Path(a.File)
	if err == nil && !a.Existed {
		err = os.RemoveAll(file)
	} else if err == nil {
		var before []byte
		if before, err = r.readFile(r.backupOf(a)); err == nil && digest(before) != a.Before {
			err = errors.New("its backup has changed")
		}
		if err == nil {
			err = r.writeFile(a.File, before, 0o644)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot restore %s after %w: %w", a.File, cause, err)
	}
	// Noted before the restart, which may end this process.
	a.Failure = cause.Error()
	return errors.Join(r.failed(a), r.note(a), r.restart(context.WithoutCancel(ctx), a.Service))
}

func (r Runtime) restart(ctx context.Context, service string) error {
	return r.Root.RunTool(ctx, "systemctl", "restart", "--", service)
}

// writable is the host's root as its first process has it. The agent's own mount is read-only.
func (r Runtime) writable() host.Root { return r.Root + "/proc/1/root" }

// writeFile keeps the mode of a file that exists, which may hold registry passwords.
func (r Runtime) writeFile(hostPath string, data []byte, mode os.FileMode) error {
	file, err := r.writable().Path(hostPath)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(file, data, mode, renameio.WithTempDir(filepath.Dir(file)), renameio.WithExistingPermissions())
}
