//go:build soak

package e2e_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
	// soakPods pods of one to three NPUs sometimes ask for more than a node has.
	soakPods = 5
)

// soak is one node's share of TestSoak.
type soak struct {
	npuNode
	t      *testing.T
	c      *harness.Cluster
	ns     *harness.Namespace
	host   *sim.Host
	random *rand.Rand

	// pods are those that have not been deleted, oldest first.
	pods    []string
	created int
	// started has the container of each pod that was seen to run.
	started map[string]string
	killed  types.UID
	counts  map[string]int
}

// TestSoak has pods come and go on a node of each API while things fail. Run it with `make soak`.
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
			npuNode: node, t: t, c: c, ns: c.Namespace(t), host: c.Hardware(t, node.name),
			random:  rand.New(rand.NewPCG(seed, uint64(slices.Index(nodes, node)))),
			started: map[string]string{}, counts: map[string]int{},
		}
		for end := time.Now().Add(*soakDuration); time.Now().Before(end) && !t.Failed(); time.Sleep(soakStep) {
			s.act()
			s.check()
		}
		t.Logf("%d pods were created and %d ran: %v", s.created, len(s.started), s.counts)
		if len(s.started) == 0 {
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
	case roll < 40:
		s.churn()
	case roll < 45:
		chips := s.host.Devices()
		address := chips[s.random.IntN(len(chips))].Address
		s.did("device fault", address)
		harness.Check(s.t, s.host.SetStatus(address, sim.Fault))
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
		s.did("kubelet restart")
		harness.Check(s.t, s.c.Node(s.name).RestartKubelet(s.t.Context()))
	}
}

// churn waits for neither the old pod nor the new one, so that faults strike in mid-step.
func (s *soak) churn() {
	if len(s.pods) == soakPods {
		i := s.random.IntN(len(s.pods) - 1)
		object := metav1.ObjectMeta{Namespace: s.ns.Name, Name: s.pods[i]}
		s.did("delete", object.Name)
		harness.Check(s.t, s.c.API.Delete(s.t.Context(), &corev1.Pod{ObjectMeta: object}))
		if s.api == v1alpha1.APIDRA {
			harness.Check(s.t, s.c.API.Delete(s.t.Context(), &resourcev1.ResourceClaim{ObjectMeta: object}))
		}
		s.pods = slices.Delete(s.pods, i, i+1)
		return
	}
	s.created++
	name := fmt.Sprint("job-", s.created)
	s.did("create", name)
	s.create(s.ns, name, 1+s.random.IntN(3))
	s.pods = append(s.pods, name)
}

func (s *soak) healDevices() {
	for _, device := range s.host.Devices() {
		if device.Status != sim.Ready {
			s.did("device recovery", device.Address)
			harness.Check(s.t, s.host.SetStatus(device.Address, sim.Ready))
		}
	}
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

// check looks into every running container. Those that answer ran at the same time, when they were listed.
func (s *soak) check() {
	var pods corev1.PodList
	harness.Check(s.t, s.c.API.List(s.t.Context(), &pods, client.InNamespace(s.ns.Name)))
	holders := map[string]string{}
	for _, pod := range pods.Items {
		status, ending := harness.StatusOf(&pod, "main"), pod.DeletionTimestamp != nil
		id, ran := s.started[pod.Name]
		if ran && !ending && (status.ContainerID != id || status.State.Running == nil) {
			s.t.Fatalf("pod %s was disturbed: %+v", pod.Name, pod.Status)
		}
		if status.State.Running == nil {
			continue
		}
		report, err := s.c.Probe(s.t.Context(), s.ns.Name, pod.Name, "main")
		if err != nil && ending {
			continue
		} else if err != nil {
			s.ns.AwaitReachable(pod.Name, "main")
			report = s.ns.Probe(pod.Name, "main")
		}
		for _, npu := range report.NPUs {
			if other, held := holders[npu.Number()]; held {
				s.t.Errorf("pods %s and %s both have device %s", other, pod.Name, npu.Number())
			}
			holders[npu.Number()] = pod.Name
		}
		if ending {
			continue // its group may rightly have gone since it answered
		}
		npus := s.given(s.ns, pod.Name)
		s.ns.ExpectReport(pod.Name, report, npus, npus)
		if !ran {
			s.ns.ExpectNPUs(pod.Name, "main", npus)
			s.started[pod.Name] = status.ContainerID
		}
		s.counts["container check"]++
	}
}

// finish ends the faults, after which the node must come clean unaided and serve a pod with all its NPUs.
func (s *soak) finish() {
	s.healDevices()
	harness.Check(s.t, s.host.SetFaults(sim.Faults{}))
	s.ns.Delete(s.pods...)
	s.c.ExpectNothingLeft(s.t, s.name)
	s.awaitOffered(s.t, s.c, 0)
	count := len(s.host.Devices())
	s.create(s.ns, "all", count)
	awaitRetry(s.t, s.c, s.ns, "all", "")
	s.await(s.t, s.ns, "all", count)
}
