//go:build soak

package e2e_test

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab/probe"
)

// startMargin is more than the time from a container's check to its start, as its status rounds it.
const startMargin = 4 * time.Second

// soakContainer is a container with NPUs that was running when it was probed.
type soakContainer struct {
	pod      *corev1.Pod
	name, id string
	started  time.Time
	// npus are those that Kubernetes chose. They are not known for a pod that is being deleted.
	npus   harness.NPUs
	report probe.Report
}

func (c soakContainer) String() string { return path.Join(c.pod.Namespace, c.pod.Name, c.name) }

// probeAll looks into every running container that has NPUs. Those that answer ran at the same time, when they were listed.
func (s *soak) probeAll() (all []soakContainer) {
	listed := map[*harness.Namespace][]corev1.Pod{}
	for _, ns := range s.tenants {
		var pods corev1.PodList
		harness.Check(s.t, s.c.API.List(s.t.Context(), &pods, client.InNamespace(ns.Name)))
		listed[ns] = pods.Items
	}
	for ns, pods := range listed {
		for _, pod := range pods {
			for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
				if probed, runs := s.probe(ns, &pod, container); runs {
					all = append(all, probed)
				}
			}
		}
	}
	return all
}

// probe goes by the container's ID, since a container of the same name may have taken its place.
func (s *soak) probe(ns *harness.Namespace, pod *corev1.Pod, spec corev1.Container) (c soakContainer, runs bool) {
	running := harness.StatusOf(pod, spec.Name).State.Running
	if running == nil || len(spec.Resources.Claims)+len(spec.Resources.Limits) == 0 {
		return c, false
	}
	c = soakContainer{pod: pod, name: spec.Name, id: runtimeID(pod, spec.Name), started: running.StartedAt.Time}
	var err error
	if c.report, err = probeByID(s.t.Context(), s.c, pod, c.id); err != nil {
		return c, false
	}
	switch {
	case pod.DeletionTimestamp != nil:
	case s.api == v1alpha1.APIDRA:
		var claims []string
		for _, claim := range spec.Resources.Claims {
			claims = append(claims, path.Join(claim.Name, claim.Request))
		}
		c.npus = ns.Allocated(claims...)
	default:
		c.npus = ns.FromPlugin(pod.Name, spec.Name)
	}
	return c, true
}

// wrongNPUs says how a container differs from one with exactly its chips, in a group of exactly those.
func (s *soak) wrongNPUs(c soakContainer) error {
	if c.pod.DeletionTimestamp != nil {
		return nil // its group may rightly have gone since it answered
	}
	var reached, members []string
	for _, device := range s.host.Devices() {
		if slices.ContainsFunc(c.report.NPUs, func(d probe.Device) bool { return d.Number() == device.Number.String() && d.Open == probe.Allowed }) {
			reached = append(reached, device.Address)
		}
	}
	for id, addresses := range s.host.Groups() {
		number, _ := s.host.GroupNumber(id)
		if group := c.report.Group; group != nil && group.Number() == number.String() && group.Open == probe.Allowed {
			members = addresses
		}
	}
	want := c.npus.Addresses
	if len(c.report.NPUs) == len(want) && slices.Equal(reached, want) && slices.Equal(members, want) {
		return nil
	}
	if _, err := probeByID(s.t.Context(), s.c, c.pod, c.id); err != nil {
		return nil // it has ended since it answered, and its group with it
	}
	return fmt.Errorf("%s reaches %v in a group of %v, want %v", c, reached, members, want)
}

// check holds every running container to the guarantees.
func (s *soak) check() {
	containers := s.probeAll()
	holders := map[string]soakContainer{}
	for _, c := range containers {
		for _, npu := range c.report.NPUs {
			if other, held := holders[npu.Number()]; held && other.pod.Labels[jobLabel] != c.pod.Labels[jobLabel] {
				s.t.Errorf("%s and %s both have device %s", other, c, npu.Number())
			}
			holders[npu.Number()] = c
		}
		harness.Check(s.t, s.wrongNPUs(c))
		s.counts["container check"]++
		if s.checked[c.id] || c.pod.DeletionTimestamp != nil {
			continue
		}
		s.checked[c.id], s.running[c.id] = true, c
		s.counts["started: "+c.name]++
		s.expectOthersDenied(c)
		for _, address := range c.npus.Addresses {
			if since := s.faultySince[address]; !since.IsZero() && c.started.After(since.Add(startMargin)) {
				s.t.Errorf("%s started at %s on %s, which has had a fault since %s", c, c.started, address, since)
			}
		}
	}
	for id, c := range s.running {
		// The runtime is asked, since a kubelet that has just restarted reports nothing for a while.
		if !slices.ContainsFunc(containers, func(now soakContainer) bool { return now.id == id }) {
			if _, err := probeByID(s.t.Context(), s.c, c.pod, id); err != nil {
				s.t.Fatalf("%s was disturbed: %v", c, err)
			}
		}
	}
}

// expectOthersDenied has a container make nodes for all the chips, and try to open them.
func (s *soak) expectOthersDenied(c soakContainer) {
	devices := s.host.Devices()
	command := []string{"tasks", "exec", "--exec-id=open", c.id, "npu-probe", "open"}
	for _, device := range devices {
		command = append(command, device.Number.String())
	}
	out, err := ctr(s.t.Context(), s.c, c.pod, command...)
	harness.Check(s.t, err)
	for i, access := range strings.Fields(out) {
		if own := slices.Contains(c.npus.Addresses, devices[i].Address); own != (probe.Access(access) == probe.Allowed) {
			s.t.Errorf("%s: opening %s is %s", c, devices[i].Address, access)
		}
	}
}
