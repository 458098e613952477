package sim_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"rbln-npu-operator/tests/sim"
)

// The first devices of sim.CA22x8.
const (
	npu0 = "0000:03:00.0"
	npu1 = "0000:04:00.0"
	npu2 = "0000:63:00.0"
	npu3 = "0000:64:00.0"
)

type groups = map[int][]string

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func newHost(t *testing.T, edit func(*sim.Spec)) *sim.Host {
	t.Helper()
	spec := sim.CA22x8()
	if edit != nil {
		edit(&spec)
	}
	return sim.NewHost(t, spec)
}

func read(t *testing.T, h *sim.Host, path string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(h.Root(), path))
	check(t, err)
	return strings.TrimSuffix(string(data), "\n")
}

func resolve(t *testing.T, h *sim.Host, path string) string {
	t.Helper()
	resolved, err := filepath.EvalSymlinks(filepath.Join(h.Root(), path))
	check(t, err)
	return strings.TrimPrefix(resolved, h.Root())
}

func exists(h *sim.Host, path string) bool {
	_, err := os.Lstat(filepath.Join(h.Root(), path))
	return err == nil
}

func nodeNumber(t *testing.T, h *sim.Host, path string) sim.Number {
	t.Helper()
	var st unix.Stat_t
	check(t, unix.Stat(filepath.Join(h.Root(), path), &st))
	if st.Mode&unix.S_IFMT != unix.S_IFCHR {
		t.Errorf("%s is not a character device", path)
	}
	return sim.Number{Major: unix.Major(st.Rdev), Minor: unix.Minor(st.Rdev)}
}

type result struct {
	Stdout, Stderr string
	Exit           int
}

// runner runs rbln-smi with the arguments in line.
type runner func(ctx context.Context, h *sim.Host, line string) result

func inProcess(ctx context.Context, h *sim.Host, line string) result {
	stdout, stderr, exit := h.SMIContext(ctx, strings.Fields(line)...)
	return result{string(stdout), string(stderr), exit}
}

func executable(ctx context.Context, h *sim.Host, line string) result {
	return chrooted(ctx, h.Root(), "/usr/bin/rbln-smi "+line)
}

func chrooted(ctx context.Context, root, line string) result {
	var stdout, stderr bytes.Buffer
	args := strings.Fields(line)
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return result{Stderr: err.Error(), Exit: 127}
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// bothWays holds the executable and Host.SMI to the same behaviour.
func bothWays(t *testing.T, test func(*testing.T, runner)) {
	t.Run("executable", func(t *testing.T) { test(t, executable) })
	t.Run("in process", func(t *testing.T) { test(t, inProcess) })
}

func (run runner) exits(t *testing.T, h *sim.Host, line string, want int) result {
	t.Helper()
	r := run(t.Context(), h, line)
	if r.Exit != want {
		t.Fatalf("rbln-smi %s: exit %d, want %d; stderr: %s", line, r.Exit, want, r.Stderr)
	}
	return r
}

// report keeps values as raw JSON, because their types are under test.
type report struct {
	Devices, Contexts []map[string]json.RawMessage
}

func query(t *testing.T, h *sim.Host, line string) (r report) {
	t.Helper()
	check(t, json.Unmarshal([]byte(runner(inProcess).exits(t, h, line, 0).Stdout), &r))
	return r
}

func column(rows []map[string]json.RawMessage, field string) string {
	var values []string
	for _, row := range rows {
		values = append(values, string(row[field]))
	}
	return strings.TrimSpace(strings.Join(values, " "))
}
