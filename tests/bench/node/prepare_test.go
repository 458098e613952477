package node

import (
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"

	"rbln-npu-operator/tests/bench/figure"
	"rbln-npu-operator/tests/sim"
)

// quiet lets the agent finish with what came before, and outlasts any read of the groups that it could reuse.
const quiet = 100 * time.Millisecond

func BenchmarkPrepare(b *testing.B) {
	n := newCluster(b).startNode(b, "node", sim.NewHost(b, sim.CA25x8()))
	claims := n.schedule()
	// The floor has a machine of its own, since an agent would look into groups that it had not made.
	bare := floor{b, sim.NewHost(b, sim.CA25x8())}
	time.Sleep(2 * time.Second) // the agent does not trust its list of libraries while their files are this new

	n.oneClaim(claims[0], bare)
	n.burst(claims, bare, 0, 9, 1.25)
	n.burst(claims, bare, 100*time.Millisecond, 3, 1.05)
}

func (n *node) oneClaim(claim *drapb.Claim, bare floor) {
	const rounds = 31
	var took, floors, beyond []time.Duration
	var most int
	for i := range rounds {
		time.Sleep(quiet)
		floors = append(floors, timed(func() {
			bare.run("-g", "-j")
			bare.create(1)
		}))
		bare.clear(1)
		must(n.b, n.host.ResetCalls())
		time.Sleep(quiet)
		took = append(took, timed(func() { must(n.b, n.prepare(claim)) }))
		calls, _ := n.calls()
		most, beyond = max(most, calls), append(beyond, took[i]-floors[i])
		wantGroups(n.b, n.host, 1)
		n.unprepare(claim)
	}
	figure.Figure{
		Work:     fmt.Sprintf("One claim on a quiet node, median of %d", rounds),
		Measured: fmt.Sprintf("%.1f ms, %.1f ms beyond the baseline; at most %d rbln-smi calls", milliseconds(median(took)), milliseconds(median(beyond)), most),
		Baseline: fmt.Sprintf("%.1f ms for -g -j, group -c and -g -j", milliseconds(median(floors))),
		Target:   "at most 3 calls, and 10 ms beyond them",
		Met:      most <= 3 && median(beyond) <= 10*time.Millisecond,
	}.Print()
}

// burst prepares all the claims at once, in both ways that a kubelet does: for as many pods, and in one call as for one pod.
func (n *node) burst(claims []*drapb.Claim, bare floor, groupDelay time.Duration, rounds int, limit float64) {
	ways := []struct {
		name           string
		prepare        func() error
		took           []time.Duration
		ratios         []float64
		calls, changes int
	}{
		{name: "a call each", prepare: func() error {
			var calls errgroup.Group
			for _, claim := range claims {
				calls.Go(func() error { return n.prepare(claim) })
			}
			return calls.Wait()
		}},
		{name: "one call", prepare: func() error { return n.prepare(claims...) }},
	}
	slowly := func(host *sim.Host, work func()) time.Duration {
		must(n.b, host.SetFaults(sim.Faults{GroupDelay: groupDelay}))
		n.awaitHolders(0)
		time.Sleep(quiet)
		must(n.b, host.ResetCalls())
		took := timed(work)
		must(n.b, host.SetFaults(sim.Faults{}))
		wantGroups(n.b, host, len(claims))
		return took
	}
	var floors []time.Duration
	for round := range rounds {
		floors = append(floors, slowly(bare.host, func() { bare.create(len(claims)) }))
		bare.clear(len(claims))
		for i := range ways {
			way := &ways[i]
			took := slowly(n.host, func() { must(n.b, way.prepare()) })
			calls, changes := n.calls()
			way.calls, way.changes = max(way.calls, calls), max(way.changes, changes)
			way.took, way.ratios = append(way.took, took), append(way.ratios, float64(took)/float64(floors[round]))
			n.unprepare(claims...)
		}
	}
	for _, way := range ways {
		figure.Figure{
			Work: fmt.Sprintf("%d one-chip claims at once in %s, %s added to a group change, median of %d", len(claims), way.name, groupDelay, rounds),
			Measured: fmt.Sprintf("%.0f ms, %.3f x the baseline; at most %d rbln-smi calls and %d group changes",
				milliseconds(median(way.took)), median(way.ratios), way.calls, way.changes),
			Baseline: fmt.Sprintf("%.0f ms for %d times group -c and -g -j", milliseconds(median(floors)), len(claims)),
			Target:   fmt.Sprintf("at most %.2f x, 66 calls and one change a claim", limit),
			Met:      median(way.ratios) <= limit && way.calls <= 66 && way.changes == len(claims),
		}.Print()
	}
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

// floor runs rbln-smi as the agent does, chrooted and with its output piped, and does nothing else.
type floor struct {
	b    *testing.B
	host *sim.Host
}

func (f floor) run(args ...string) {
	command := exec.Command("/usr/bin/rbln-smi", args...)
	command.Dir, command.Env, command.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{Chroot: f.host.Root(), Setpgid: true}
	_, err := command.Output()
	must(f.b, err)
}

// create makes one-chip groups, and reads after each. The default group renumbers, so index 0 is always a free chip.
func (f floor) create(groups int) {
	for id := range groups {
		f.run("group", "-c", strconv.Itoa(id+1), "-a", "0")
		f.run("-g", "-j")
	}
}

func (f floor) clear(groups int) {
	for id := range groups {
		must(f.b, f.host.DestroyGroup(id+1))
	}
}
