package agent_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/node/agent"
	"rbln-npu-operator/pkg/internal/node/timeouts"
)

// TestKillAtEveryStepOfAPrepare follows each kill with the kubelet's retry, or with the pod's end.
func TestKillAtEveryStepOfAPrepare(t *testing.T) {
	t.Parallel()
	for _, then := range []string{"retry", "release"} {
		t.Run(then, func(t *testing.T) {
			inBothAPIs(t, nil, func(t *testing.T, r *rig) {
				killAtEveryStep(t, r, 10, func(h *holder, v *victim) {
					v.arm()
					if err := h.start(); err != nil && !v.killed.Load() {
						t.Fatal(err)
					}
				}, func(h *holder) {
					if then == "retry" {
						must(t, h.start())
						must(t, h.check())
					}
				})
			})
		})
	}
}

func TestKillAtEveryStepOfARelease(t *testing.T) {
	inBothAPIs(t, nil, func(t *testing.T, r *rig) {
		killAtEveryStep(t, r, 8, func(h *holder, v *victim) {
			must(t, h.start())
			must(t, h.check())
			r.awaitNamed(h)
			v.arm()
			if r.usesDRA() {
				var claims resourceapi.ResourceClaimList
				must(t, r.List(t.Context(), &claims, client.InNamespace(r.name)))
				i := slices.IndexFunc(claims.Items, func(c claim) bool { return c.Status.ReservedFor[0].Name == h.pod })
				if err := r.tryUnprepare(&claims.Items[i]); err != nil && !v.killed.Load() {
					t.Fatal(err)
				}
			} else {
				h.end()
				r.deletePod(h.pod)
			}
			eventually(t, func() error {
				if v.killed.Load() {
					return nil
				}
				return r.sameFiles(v.files)
			})
		}, func(*holder) {})
	})
}

// awaitNamed waits for the last write of a prepare: that of a limits pod's name, which comes later.
func (r *rig) awaitNamed(h *holder) {
	eventually(r.t, func() error {
		for _, file := range records(r.t, r.config.RunDir) {
			if data, _ := os.ReadFile(file); r.usesDRA() || strings.Contains(string(data), strconv.Quote(h.pod)) {
				return nil
			}
		}
		return fmt.Errorf("no record names %s", h.pod)
	})
}

func (r *rig) deletePod(name string) {
	must(r.t, client.IgnoreNotFound(r.Delete(r.t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.name, Name: name}})))
}

// killAtEveryStep runs call against an agent that dies before its first step, then against one that
// dies before its second, and so on until one lives. Each new agent first gets resume and the release.
func killAtEveryStep(t *testing.T, r *rig, fewest int, call func(*holder, *victim), resume func(*holder)) {
	r.awaitAvailable(upTo(8)...)
	bystander := r.hold(0, 5)
	defer bystander.run()()
	before, err := bystander.see()
	must(t, err)
	r.awaitNamed(bystander)
	files := r.files()
	untouched := func() {
		t.Helper()
		must(t, bystander.check())
		if now, _ := bystander.see(); now.groupNumber != before.groupNumber {
			t.Fatalf("the bystander's group was %s and is now %s", before.groupNumber, now.groupNumber)
		}
	}
	r.config.HealthPort = freePort(t)
	next := r.replaceAgent(1, files)
	for n := 1; ; n++ {
		h, v := r.newHolder(2, 3), next
		call(h, v)
		r.stop()
		t.Logf("step %d: %s", n, v.step)
		untouched()

		next = r.replaceAgent(n+1, files)
		resume(h)
		untouched()
		h.end()
		r.deletePod(h.pod)
		eventually(t, func() error {
			if groups := r.host.Groups(); len(groups) != 1 {
				return fmt.Errorf("the groups are %v, want only the bystander's", groups)
			}
			return r.sameFiles(files)
		})
		untouched()
		if !v.killed.Load() {
			if n <= fewest {
				t.Fatalf("the call had only %d steps, so the tracer misses some", n-1)
			}
			return
		}
	}
}

// replaceAgent starts the next victim, and waits until it has read the groups and serves the kubelet.
func (r *rig) replaceAgent(n int, files map[string]string) *victim {
	r.t.Helper()
	r.stop()
	r.startKubelet()
	must(r.t, r.host.ResetCalls())
	v := r.startVictim(n, files)
	eventually(r.t, func() error {
		if !slices.Contains(r.host.Calls(), "-g -j") {
			return errors.New("the agent has not read the groups")
		}
		if r.usesDRA() {
			return r.tryUnprepare() // readiness would also wait for the slice, which takes a second
		}
		return r.probe("/readyz")
	})
	return v
}

// files returns the agent's files with their content, and its directories and links.
func (r *rig) files() map[string]string {
	files := map[string]string{}
	for _, dir := range []string{r.config.StateDir, r.config.RunDir, r.config.CDIDir} {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil { // otherwise it has just gone
				data, _ := os.ReadFile(path)
				if !entry.Type().IsRegular() {
					data = nil
				}
				files[path] = string(data)
			}
			return nil
		})
	}
	return files
}

func (r *rig) sameFiles(want map[string]string) error {
	got := r.files()
	var errs []error
	for _, path := range slices.Concat(slices.Collect(maps.Keys(got)), slices.Collect(maps.Keys(want))) {
		now, exists := got[path]
		if was, existed := want[path]; exists != existed || now != was {
			errs = append(errs, fmt.Errorf("%s: exists %t with %.200q, want %t with %.200q", path, exists, now, existed, was))
		}
	}
	return errors.Join(errs...)
}

// victimVariable makes the test binary an agent. It holds a victimConfig.
const victimVariable = "RBLN_TEST_VICTIM"

type victimConfig struct {
	Agent         agent.Config
	Server        string
	CA, Cert, Key []byte
}

// beVictim does not return in a process that startVictim started.
func beVictim() {
	text, found := os.LookupEnv(victimVariable)
	if !found {
		return
	}
	var c victimConfig
	err := json.Unmarshal([]byte(text), &c)
	if err == nil {
		err = agent.Run(context.Background(), c.Agent, &rest.Config{Host: c.Server, TLSClientConfig: rest.TLSClientConfig{CAData: c.CA, CertData: c.Cert, KeyData: c.Key}})
	}
	fmt.Fprintln(os.Stderr, "victim:", err)
	os.Exit(1)
}

// victim is an agent in a process of its own, under ptrace.
type victim struct {
	// files are the node's while it has only the bystander.
	files         map[string]string
	pid           int
	armed, killed atomic.Bool
	// only is text that a step must have to count. Set it before arm.
	only string
	// step names the system call that it was about to make. Read it after the process has ended.
	step string
}

// arm starts the count of steps. Until then the process runs freely, so each thread is given a signal
// that Go ignores, at which the tracer takes hold of it.
func (v *victim) arm() {
	v.armed.Store(true)
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", v.pid)) // without them the test finds too few steps
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		_ = unix.Tgkill(v.pid, id, unix.SIGURG) // it may have ended
	}
}

// startVictim runs an agent that gets SIGKILL as it enters its nth step after arm.
func (r *rig) startVictim(n int, files map[string]string) *victim {
	r.t.Helper()
	config := victimConfig{r.config, r.cluster.Host, r.cluster.CAData, r.cluster.CertData, r.cluster.KeyData}
	// No timed repair may put steps of its own among those of the call.
	config.Agent.ScanInterval, config.Agent.RepairInterval, config.Agent.Timeouts = time.Second, time.Hour, timeouts.Scaled(12)
	text, err := json.Marshal(config)
	must(r.t, err)
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stderr = append(os.Environ(), victimVariable+"="+string(text), "GOMAXPROCS=1"), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true}

	v := &victim{files: files, step: "none is left"}
	started, ended := make(chan error), make(chan struct{})
	go func() {
		defer close(ended)
		runtime.LockOSThread() // only the thread that started a process may trace it
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			if err := v.trace(cmd.Process, n, filepath.Dir(r.config.StateDir)); err != nil {
				r.t.Errorf("trace the agent: %v", err)
			}
		}
	}()
	must(r.t, <-started)
	v.pid = cmd.Process.Pid
	r.stop = func() {
		_ = cmd.Process.Kill() // it may have been killed already
		<-ended
		_ = cmd.Process.Release()
		r.stop = func() {}
	}
	return v
}

// trace follows the process's threads, but not its children, until it has ended.
func (v *victim) trace(process *os.Process, n int, dir string) error {
	for first := true; ; first = false {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-process.Pid, &status, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case !status.Stopped() && thread == process.Pid:
			return nil
		case !status.Stopped():
			continue
		case first:
			if err := unix.PtraceSetOptions(thread, unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL); err != nil {
				return err
			}
		}
		signal := status.StopSignal()
		if signal == unix.SIGTRAP|0x80 && v.armed.Load() && !v.killed.Load() {
			if step := stepAt(thread, dir); step != "" && strings.Contains(step, v.only) {
				if n--; n == 0 {
					v.step = step
					v.killed.Store(true)
					_ = process.Kill() // the stopped thread never makes the call
					continue
				}
			}
		}
		if signal&^0x80 == unix.SIGTRAP || signal == unix.SIGSTOP {
			signal = 0 // caused by the tracing
		}
		resume := unix.PtraceCont
		if v.armed.Load() {
			resume = unix.PtraceSyscall
		}
		_ = resume(thread, int(signal)) // fails only for a thread that has been killed
	}
}

// stepAt names the system call that a thread is entering, if it changes a file or starts a program.
func stepAt(thread int, dir string) string {
	var info struct { // struct ptrace_syscall_info
		op     uint8
		_      [23]byte
		number uint64
		args   [6]uint64
	}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	if errno != 0 || info.op != unix.PTRACE_SYSCALL_INFO_ENTRY {
		return ""
	}
	path := func(arg int) string {
		text := make([]byte, 256)
		_, _ = unix.PtracePeekData(thread, uintptr(info.args[arg]), text) // it may run off the end of a mapping
		return strings.TrimPrefix(unix.ByteSliceToString(text), dir)
	}
	switch info.number {
	case unix.SYS_CLONE:
		if info.args[0]&unix.CLONE_VFORK != 0 {
			return "run rbln-smi"
		}
	case unix.SYS_OPENAT:
		if info.args[2]&(unix.O_CREAT|unix.O_TRUNC) != 0 {
			return "create " + path(1)
		}
	case unix.SYS_WRITE:
		if file, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", thread, info.args[0])); strings.HasPrefix(file, dir) {
			return "write " + strings.TrimPrefix(file, dir)
		}
	case unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2:
		return "rename to " + path(3)
	case unix.SYS_UNLINKAT:
		return "remove " + path(1)
	case unix.SYS_MKDIRAT:
		return "mkdir " + path(1)
	case unix.SYS_SYMLINKAT:
		return "link " + path(2)
	}
	return ""
}
