//go:build soak

package e2e_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/sim"
)

var (
	soakDuration = flag.Duration("soak.duration", 10*time.Minute, "how long pods come and go")
	soakSeed     = flag.Uint64("soak.seed", 0, "the seed of the actions, or 0 for a random one")
)

const (
	soakStep = 500 * time.Millisecond
	// soakJobs jobs of one to three NPUs sometimes ask for more than a node has.
	soakJobs = 5
)

// soak is one node's share of TestSoak.
type soak struct {
	npuNode
	t       *testing.T
	c       *harness.Cluster
	tenants []*harness.Namespace
	host    *sim.Host
	random  *rand.Rand

	// jobs are those that have not been deleted, oldest first.
	jobs    []*soakJob
	created int
	// running has the containers that were seen to run, by runtime ID, until the test disturbs them.
	running map[string]soakContainer
	// checked has the IDs of all containers that were seen to run.
	checked map[string]bool
	// faultySince has the chips that have a fault now.
	faultySince map[string]time.Time
	killed      types.UID
	counts      map[string]int
}

// TestSoak has two tenants' pods come and go on a node of each API while things fail. Run it with `make soak`.
// The seed fixes the actions, but not how far the cluster gets between them.
func TestSoak(t *testing.T) {
	seed := *soakSeed
	if seed == 0 {
		seed = rand.Uint64N(1<<31) + 1
	}
	t.Logf("seed %d", seed)
	nodes := []npuNode{{"dra", v1alpha1.APIDRA}, {"plugin", v1alpha1.APIDevicePlugin}}
	var config lab.Config
	for _, node := range nodes {
		config.Nodes = append(config.Nodes, lab.NodeConfig{Name: node.name, Hardware: new(sim.CA22x8()), Labels: map[string]string{apiLabel: string(node.api)}})
	}
	c := harness.Start(t, config, shortHoldDown...)
	together(t, c, "churn", onEach(nodes, func(t *testing.T, c *harness.Cluster, node npuNode) {
		s := &soak{
			npuNode: node, t: t, c: c, tenants: []*harness.Namespace{c.Namespace(t), c.Namespace(t)}, host: c.Hardware(t, node.name),
			random:  rand.New(rand.NewPCG(seed, uint64(slices.Index(nodes, node)))),
			running: map[string]soakContainer{}, checked: map[string]bool{}, faultySince: map[string]time.Time{}, counts: map[string]int{},
		}
		for end := time.Now().Add(*soakDuration); time.Now().Before(end) && !t.Failed(); time.Sleep(soakStep) {
			s.act()
			s.check()
		}
		t.Logf("%d jobs were created and %d containers ran: %v", s.created, len(s.checked), s.counts)
		if len(s.checked) == 0 {
			t.Error("no pod ran, so nothing was checked")
		}
		s.finish()
	}))
	t.Run("nothing-left", func(t *testing.T) { c.ExpectNothingLeft(t, nodes[0].name, nodes[1].name) })
}

func (s *soak) did(action string, details ...string) {
	s.t.Helper()
	s.counts[action]++
	s.t.Log(time.Now().Format(time.TimeOnly), action, details)
}

func (s *soak) act() {
	switch roll := s.random.IntN(100); {
	case roll < 30:
		s.churn()
	case roll < 40: // nothing, so that some pods get far
	case roll < 45:
		chips := s.host.Devices()
		address := chips[s.random.IntN(len(chips))].Address
		s.did("device fault", address)
		harness.Check(s.t, s.host.SetStatus(address, sim.Fault))
		if s.faultySince[address].IsZero() {
			s.faultySince[address] = time.Now()
		}
	case roll < 55:
		s.healDevices()
	case roll < 60:
		modes := []sim.Mode{sim.Fail, sim.FailExitZero, sim.FailAfterEffect, sim.HangAfterEffect}
		fault := sim.CommandFault{Mode: modes[s.random.IntN(len(modes))], Times: 1 + s.random.IntN(3), HangFor: 2 * time.Second}
		faults := []sim.Faults{{Create: fault}, {Destroy: fault}}[s.random.IntN(2)]
		s.did("group fault", fmt.Sprint("create ", faults.Create, ", destroy ", faults.Destroy))
		harness.Check(s.t, s.host.SetFaults(faults))
	case roll < 63:
		s.killAgent()
	case roll < 65:
		s.restartKubelet()
	case roll < 80:
		s.endContainer()
	case roll < 82:
		s.imitate()
	case roll < 84:
		s.swapChips()
	}
}

func (s *soak) healDevices() {
	clear(s.faultySince)
	for _, device := range s.host.Devices() {
		if device.Status != sim.Ready {
			s.did("device recovery", device.Address)
			harness.Check(s.t, s.host.SetStatus(device.Address, sim.Ready))
		}
	}
}

// restartKubelet first ends the faults of a device-plugin node, whose kubelet would fail every pod that has an unhealthy device.
func (s *soak) restartKubelet() {
	if s.api == v1alpha1.APIDevicePlugin {
		s.healDevices()
		s.c.AwaitPasses(s.t, s.name)
		s.awaitOffered(s.t, s.c, 0)
	}
	s.did("kubelet restart")
	harness.Check(s.t, s.c.Node(s.name).RestartKubelet(s.t.Context()))
}

// killAgent also deletes the agent's pod, or the kubelet's back-off would soon keep it down for minutes.
func (s *soak) killAgent() {
	agent, err := s.c.Agent(s.t.Context(), s.name)
	harness.Check(s.t, err)
	if agent == nil || agent.UID == s.killed || harness.StatusOf(agent, "rbln-node").State.Running == nil {
		return
	}
	s.did("agent kill", agent.Name)
	s.killed = agent.UID
	_, err = ctr(s.t.Context(), s.c, agent, "tasks", "kill", "--signal=SIGKILL", runtimeID(agent, "rbln-node"))
	harness.Check(s.t, err)
	harness.Check(s.t, s.c.API.Delete(s.t.Context(), agent))
}

// endContainer has the kubelet restart a container, or go on from an init container to the next.
func (s *soak) endContainer() {
	ids := slices.Sorted(maps.Keys(s.running))
	if len(ids) == 0 {
		return
	}
	ended := s.running[ids[s.random.IntN(len(ids))]]
	s.did("container end", ended.String())
	delete(s.running, ended.id)
	if _, err := ctr(s.t.Context(), s.c, ended.pod, "tasks", "kill", ended.id); err != nil {
		s.t.Log("it had ended already:", err)
	}
}

// swapChips rebinds two chips so that each gets the other's number, and waits until no container has the old ones.
func (s *soak) swapChips() {
	s.healDevices()
	chips := s.host.Devices()
	slices.SortFunc(chips, func(a, b sim.Device) int { return int(a.Number.Minor) - int(b.Number.Minor) })
	i := s.random.IntN(len(chips) - 1)
	lower, higher := chips[i].Address, chips[i+1+s.random.IntN(len(chips)-1-i)].Address
	s.did("swap", lower, higher)
	harness.Check(s.t, errors.Join(s.host.Unbind(lower), s.host.Unbind(higher), s.host.Bind(higher), s.host.Bind(lower)))
	maps.DeleteFunc(s.running, func(_ string, c soakContainer) bool {
		return slices.Contains(c.npus.Addresses, lower) || slices.Contains(c.npus.Addresses, higher)
	})
	// A container that was just starting shows in its pod's status a little later.
	for range 3 {
		time.Sleep(time.Second)
		harness.Eventually(s.t, "the containers with the old numbers to be stopped", func(context.Context) (err error) {
			for _, container := range s.probeAll() {
				err = errors.Join(err, s.wrongNPUs(container))
			}
			return err
		})
	}
}

// finish ends the faults, after which the node must come clean unaided and serve a pod with all its NPUs.
func (s *soak) finish() {
	s.healDevices()
	harness.Check(s.t, s.host.SetFaults(sim.Faults{}))
	for len(s.jobs) > 0 {
		s.deleteOldestPod(0)
	}
	s.c.ExpectNothingLeft(s.t, s.name)
	s.awaitOffered(s.t, s.c, 0)
	count := len(s.host.Devices())
	ns := s.tenants[0]
	s.create(ns, "all", count)
	awaitRetry(s.t, s.c, ns, "all", "")
	s.await(s.t, ns, "all", count)
}
