package agent_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

func TestFiftyOverlappingClaimsAtOnce(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	claims, results, errs := make([]*claim, 50), make([]prepared, 50), make([]error, 50)
	chipsOf := func(i int) []int { return slices.Compact(slices.Sorted(slices.Values([]int{i % 8, i / 8 % 8}))) }
	for i := range claims {
		claims[i] = r.claim(chipsOf(i)...)
	}
	var all sync.WaitGroup
	for i := range claims {
		all.Go(func() { results[i], errs[i] = r.tryPrepare(claims[i]) })
	}
	all.Wait()
	var held []int
	for i, err := range errs {
		if err != nil {
			wantError(t, err, "held by Claim")
			continue
		}
		r.wantExactly(results[i], chipsOf(i)...)
		held = append(held, chipsOf(i)...)
	}
	if slices.Sort(held); len(held) < 6 || len(slices.Compact(slices.Clone(held))) != len(held) {
		t.Errorf("held chips = %v, want each once", held)
	}
	r.unprepare(claims...)
	r.awaitClean()
}

// The kubelet can reach both APIs only while a node changes over, and then only for its holders.
func TestFiftyOverlappingHandOversThroughBothAPIs(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	r.setAPI(v1alpha1.APIDevicePlugin)
	r.awaitHealthy(resourceName, upTo(8)...)
	r.pod(container{limit: 1, init: true}, uses()) // keeps the audit from releasing what PodResources does not list
	claims, allocations := make([]*claim, 25), make([]allocation, 25)
	for i := range claims {
		claims[i], allocations[i] = r.claim(i%8), r.allocate(slices.Compact(slices.Sorted(slices.Values([]int{i % 8, i / 3 % 8})))...)
	}
	claimErrs := make([]error, 25)
	var all sync.WaitGroup
	for i := range claims {
		all.Go(func() { _, claimErrs[i] = r.tryPrepare(claims[i]) })
		all.Go(func() { _ = r.preStart(allocations[i].chips...) }) // one that loses the race is refused
	}
	all.Wait()
	for _, err := range claimErrs {
		wantError(t, err, "changed to the device plugin")
	}
	eventually(t, func() error {
		owners := map[int]string{}
		for _, a := range allocations {
			if _, err := r.follow(a); err != nil {
				continue
			}
			if err := r.checkAllocation(a); err != nil {
				return err
			}
			for _, chip := range a.chips {
				if owner := fmt.Sprint(a.chips); owners[chip] != "" && owners[chip] != owner {
					t.Fatalf("chip %d is in %s and in %s", chip, owners[chip], owner)
				}
				owners[chip] = fmt.Sprint(a.chips)
			}
		}
		if len(owners) == 0 {
			return errors.New("no container got its devices")
		}
		return nil
	})
}

func TestOtherPeoplesGroupsAreLeftWhileInUse(t *testing.T) {
	t.Parallel()
	for user, use := range map[string]func(r *rig) (stop func()){
		"process 4242": func(r *rig) func() {
			must(r.t, r.host.StartProcess(r.address(2), 4242))
			return func() { must(r.t, r.host.StopProcess(4242)) }
		},
		"trainer": func(r *rig) func() {
			number, _ := r.host.GroupNumber(7)
			return r.runContainer(number)
		},
		// A pod of the vendor's plugin, whose container is waiting to be restarted.
		"pod team/old": func(r *rig) func() {
			r.manager.pods["old"] = &podresources.PodResources{Namespace: "team", Name: "old", Containers: []*podresources.ContainerResources{{
				Devices: []*podresources.ContainerDevices{{ResourceName: resourceName, DeviceIds: []string{"rbln1", "rbln2"}}},
			}}}
			return func() { r.list("old") }
		},
	} {
		t.Run(user, func(t *testing.T) {
			var stops sync.Map
			inBothAPIs(t, func(r *rig) {
				must(r.t, r.host.CreateGroup(7, r.addresses(1, 2)...))
				stops.Store(r, use(r))
			}, func(t *testing.T, r *rig) {
				r.awaitAvailable(allBut(1, 2)...)
				r.awaitStatus("the other user as a holder", func(s v1alpha1.RBLNNodeStatus) bool {
					return len(s.Holders) == 1 && s.Holders[0].Kind == v1alpha1.HolderForeign && strings.Contains(s.Holders[0].Name, user)
				})
				partly, exactly := r.newHolder(0, 1), r.newHolder(1, 2)
				wantError(t, partly.start(), "RSD group 7", user)
				wantError(t, exactly.start(), "RSD group 7", user)
				if groups := r.host.Groups(); len(groups) != 1 || !slices.Equal(groups[7], r.addresses(1, 2)) {
					t.Fatalf("groups = %v", groups)
				}
				exactly.end()
				stop, _ := stops.Load(r)
				stop.(func())()
				r.awaitAvailable(upTo(8)...)
				must(t, partly.start())
				must(t, partly.check())
			})
		})
	}
}

func TestJobOnTheHostKeepsItsDevice(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	must(t, r.host.StartProcess(r.address(5), 4242))
	h := r.newHolder(5)
	wantError(t, h.start(), "in use by process 4242")
	r.awaitOffered(allBut(5)...)
	must(t, r.host.StopProcess(4242))
	r.awaitOffered(upTo(8)...)
	must(t, h.start())
}

// freePort may lose a race for the port, which the agent would report.
func freePort(t testing.TB) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

func (r *rig) probe(path string) error {
	response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d%s", r.config.HealthPort, path))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

func TestHungGroupCommandHoldsUpNeitherProbesNorOtherClaims(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	r.config.HealthPort = freePort(t)
	r.start()
	ending, hung, other := r.hold(7), r.newHolder(0), r.newHolder(1)
	must(t, r.host.SetFaults(sim.Faults{Create: sim.CommandFault{Mode: sim.Hang, Device: r.address(0)}}))
	must(t, r.host.ResetCalls())
	result := make(chan error, 1)
	go func() { result <- hung.start() }()
	eventually(t, func() error {
		if len(r.groupChanges()) == 0 {
			return errors.New("the group command has not started")
		}
		return nil
	})

	must(t, r.probe("/healthz"))
	conn, err := grpc.NewClient(fmt.Sprintf("127.0.0.1:%d", r.config.HealthPort), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	answer, err := grpc_health_v1.NewHealthClient(conn).Check(context.Background(), &grpc_health_v1.HealthCheckRequest{Service: "liveness"})
	if answer.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		t.Errorf("gRPC liveness = %v, %v", answer, err)
	}
	ending.end()
	if len(result) > 0 {
		t.Fatal("the probes and the release waited for the hung command")
	}
	must(t, other.start())
	must(t, other.check())
	wantError(t, <-result, "no answer in time")
}
