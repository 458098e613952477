package prepare

import (
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inject"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/node/timeouts"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/tests/sim"
)

var (
	modelSteps = flag.Int("model.steps", 600, "the number of steps that TestModel takes")
	modelSeed  = flag.Uint64("model.seed", 1, "the seed of TestModel; 0 picks one")
)

// episode is the number of steps after which the node is emptied and checked for leaks.
const episode = 100

var tenants = []string{"red", "blue"}

// window says how far a holder's spec or links may be wrong, because of what was done to the hardware.
type window int

const (
	closed window = iota
	// blind: there has been a repair, but rbln-smi did not answer it, so the group may lack a member.
	blind
	// open: there has been no repair yet.
	open
)

// holder is what the kubelet knows of a claim or a container.
type holder struct {
	ledger.Record
	// granted is set from a prepare that succeeded until the unprepare begins.
	granted bool
	// served says that its spec or links were exact at the last check.
	served bool
	window window
	// spoiled has the directories in which its record is damaged or gone. With no copy at a start, it is lost.
	spoiled map[string]bool
	lost    bool
	// regrouped says that the ledger may have other groups for it than the model.
	regrouped bool
}

func (h *holder) devices() npu.Set { return h.AllDevices().Union(h.Grouped()) }

// model plays the kubelet, the hardware and an administrator against the real Manager.
type model struct {
	t      *testing.T
	seed   uint64
	rand   *rand.Rand
	host   *sim.Host
	chips  npu.Set
	config Config
	runner *runner
	c      *Manager

	holders   []*holder
	processes map[int]*process
	imitators []*process
	// foreign are the groups that an administrator made.
	foreign map[sim.Number]bool
	removed map[npu.Address]bool
	faults  sim.Faults
	faulty  bool
	loaded  bool

	// tenant is the namespace of the holders that the present step makes.
	tenant       string
	step, serial int
	trace        []string
	counts       map[string]int
}

// TestModel takes random steps and checks the node's guarantees after each. The clock is synctest's,
// so that waits cost nothing and a seed gives the same steps however busy the machine is.
func TestModel(t *testing.T) {
	hardware := sim.Cards("1220", 6)
	t.Run("new-device-numbers", func(t *testing.T) { runModel(t, hardware) })
	hardware.ReuseNumbers = true
	t.Run("reused-device-numbers", func(t *testing.T) { runModel(t, hardware) })
}

func runModel(t *testing.T, hardware sim.Spec) {
	klog.SetLogger(logr.Discard())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // the heap is tiny
	if info, err := os.Stat("/dev/shm"); err == nil && info.IsDir() {
		t.Setenv("TMPDIR", "/dev/shm") // syncs to a disk would take most of the time
	}
	m := &model{
		seed: *modelSeed, host: sim.NewHost(t, hardware), loaded: true,
		processes: map[int]*process{}, foreign: map[sim.Number]bool{}, removed: map[npu.Address]bool{}, counts: map[string]int{},
	}
	if m.seed == 0 {
		m.seed = rand.Uint64()
	}
	t.Logf("seed %d", m.seed)
	m.rand = rand.New(rand.NewPCG(m.seed, 0))
	for _, chip := range m.host.Spec().Chips {
		m.chips = append(m.chips, npu.Address(chip.Address))
	}
	dir, started := t.TempDir(), time.Now()
	m.config = Config{
		Config: inject.Config{
			AdoptedSpecs: noAdoptedSpecs{},
			Root:         host.Root(m.host.Root()), HookProgram: filepath.Join(dir, "hook"),
			StateDir: filepath.Join(dir, "state"), RunDir: filepath.Join(dir, "run"), CDIDir: filepath.Join(dir, "cdi"),
		},
		Timeouts: timeouts.Scaled(0.2), OtherPods: func() map[string]string { return nil }, Changed: func() {},
		Blocked: func(*host.Container) {}, PodDevices: m.podDevices, Kill: m.kill,
		Stopped: func(pod, _, reason string) { m.note("  process %s is stopped: %s", pod, reason) },
	}
	if err := os.WriteFile(m.config.HookProgram, nil, 0o755); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		m.t = t
		time.Sleep(time.Until(started.Add(time.Hour))) // the libraries must not seem to be from the future
		m.start()
		defer m.stop()
		for m.step = 1; m.step <= *modelSteps; m.step++ {
			for taken := false; !taken; {
				taken = m.pickStep()()
			}
			m.check()
			if m.step%episode == 0 || m.step == *modelSteps {
				m.drain()
				m.trace = nil
			}
		}
	})
	for _, outcome := range slices.Sorted(maps.Keys(m.counts)) {
		t.Logf("%7d %s", m.counts[outcome], outcome)
	}
	for _, outcome := range []string{
		"granted", "refused a conflict", "shared a group", "succeeded a container", "crashed", "lost a record",
		"started a container", "refused a container", "stopped a stale container",
		"regrouped with nothing in the way: true", "regrouped with nothing in the way: false",
	} {
		if *modelSteps >= 600 && m.counts[outcome] == 0 && !t.Failed() {
			t.Errorf("no step had the outcome %q, so the run shows little", outcome)
		}
	}
}

func (m *model) note(format string, args ...any) {
	m.trace = append(m.trace, fmt.Sprintf("%6d ", m.step)+fmt.Sprintf(format, args...))
}

func (m *model) fail(format string, args ...any) {
	m.t.Helper()
	m.t.Fatalf("the steps since the node was last empty:\n%s\ngroups: %v\nproblems: %v\nstep %d: %s\nrepeat with -model.seed=%d -model.steps=%d",
		strings.Join(m.trace, "\n"), m.host.Groups(), m.c.Problems(), m.step, fmt.Sprintf(format, args...), m.seed, m.step)
}

func (m *model) must(err error) {
	m.t.Helper()
	if err != nil {
		m.fail("%v", err)
	}
}

// settle lets background work end, and time pass between two events.
func (m *model) settle() {
	m.c.deletions.Wait()
	time.Sleep(time.Second)
}

func (m *model) stop() {
	m.settle()
	_ = m.c.Close() // fails only for an agent that has already stopped
}

// start does what a new agent does before it serves.
func (m *model) start() {
	for _, dir := range []string{m.config.StateDir, m.config.RunDir} {
		m.must(os.MkdirAll(dir, 0o755))
	}
	m.runner = &runner{m: m}
	m.config.SMI = smi.Client{Runner: m.runner}
	m.config.Inventory = inventory.New(m.config.Root, m.config.SMI, func() {})
	c, err := Open(m.config)
	if err != nil {
		m.t.Fatalf("seed %d, step %d: %v", m.seed, m.step, err)
	}
	m.c = c
	m.followRegrouping()
	for _, h := range m.holders {
		if _, found := c.Record(h.ID); !found && !h.lost && (h.granted || c.lost.Has(h.ID)) {
			if len(h.spoiled) < 2 {
				m.fail("the record of %s has gone although it had a good copy", h.ID)
			}
			h.lost = true
			m.counts["lost a record"]++
		}
	}
	m.repair()
}

// repair is a scan and a repair, which close the windows that earlier steps opened.
func (m *model) repair() {
	m.must(m.c.Inventory.Scan(m.t.Context()))
	m.c.Repair(m.t.Context())
	m.settle()
	if m.runner.dead() {
		return
	}
	for _, h := range m.holders {
		if h.lost {
			continue // only the audit can tell what it had
		}
		clear(h.spoiled)
		if m.faults.Query.Mode != "" && !m.healthy().Contains(h.Grouped()) {
			h.served = false // A group with a missing member is read back at each repair, which now fails.
		}
		if h.window != closed {
			h.served, h.window = false, closed
			if m.faults.Query.Mode != "" {
				h.window = blind
			}
		}
	}
	m.check()
	m.checkNoStaleContainers()
	for _, h := range m.holders {
		if h.granted && !h.served && !h.lost && m.servable(h) {
			m.fail("the repair left %s without its devices, with nothing in the way", h.ID)
		}
	}
}

// drain clears the faults and releases everything, after which nothing may be left.
func (m *model) drain() {
	m.note("clear all faults and release everything")
	m.setFaults(sim.Faults{}, false)
	m.endProcesses(func(*process) bool { return true })
	for _, imitator := range m.imitators {
		m.must(imitator.Stop())
	}
	m.imitators = nil
	for number := range m.foreign {
		if id, found := m.host.GroupOf(number); found {
			m.destroyGroup(id)
		}
	}
	clear(m.foreign)
	if !m.loaded {
		m.reload()
	}
	for _, chip := range m.chips {
		m.heal(chip)
	}
	for len(m.holders) > 0 {
		m.release(m.holders[0])
	}
	m.audit()
	time.Sleep(m.config.Timeouts.UsersRecheck) // containers that could not be stopped are looked for this often
	m.repair()
	var left []string
	for path, file := range m.files() {
		name := filepath.Base(path)
		if !file.mode.IsDir() && filepath.Base(filepath.Dir(path)) != "files" && name != rbln.Hook && (name != "groups.json" || file.content != "{}") {
			left = append(left, path+": "+file.content)
		}
	}
	if len(left)+len(m.host.Groups())+len(m.c.Holders())+len(m.c.Problems())+len(m.c.Injector.Holders()) > 0 {
		m.fail("left behind: the files %q, the holders %v, or the groups and problems above", left, m.c.Holders())
	}
	m.must(m.host.ResetCalls())
}

// noAdoptedSpecs is for the model's node, which has no adopted holders.
type noAdoptedSpecs struct{ inject.AdoptedSpecs }

func (noAdoptedSpecs) Remove(string) error                       { return nil }
func (noAdoptedSpecs) RemoveUnused(func() []ledger.Record) error { return nil }
