// Package control_test measures the rbln-controller binary on a real API server, at two sizes of cluster.
package control_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/bench/figure"
)

var largeSize = flag.Int("control.nodes", 5000, "nodes of the large cluster, 200 or more; the small one has a tenth, and both have twice as many unrelated pods")

const (
	restFor    = 5 * time.Second
	heartbeats = 100
	changes    = 12
	memoryGoal = 200
)

// cost is what a controller took from its start until every status was right.
type cost struct {
	wall, cpu time.Duration
	peak      float64
}

type result struct {
	nodes                   int
	install, restart, paged cost
	resident                float64
	writesAtRest            int
	// Of one node's changes, the median CPU time and the mean number of requests.
	changeCPU      time.Duration
	changeRequests float64
}

func BenchmarkController(b *testing.B) {
	if *largeSize < 10*pools {
		b.Fatalf("-control.nodes must be at least %d, so that the small cluster has a node in each pool", 10*pools)
	}
	s := newSite(b)
	s.each(2**largeSize, func(ctx context.Context, i int) error { return s.Create(ctx, newUnrelatedPod(i, *largeSize)) })
	small := newFleet(s, *largeSize/10).measure()
	s.clear()
	large := newFleet(s, *largeSize).measure()

	show := func(work, target string, met bool, describe func(result) string) {
		at := func(r result) string { return fmt.Sprintf("%d nodes: %s", r.nodes, describe(r)) }
		figure.Figure{Work: "Controller: " + work, Measured: at(large), Baseline: at(small), Target: target, Met: met}.Print()
	}
	showTime := func(work string, of func(result) cost) {
		wall, cpu := of(large).wall.Seconds()/of(small).wall.Seconds(), of(large).cpu.Seconds()/of(small).cpu.Seconds()
		show(work, fmt.Sprintf("at most 12 x (%.1f x; %.1f x the CPU time)", wall, cpu), max(wall, cpu) <= 12, func(r result) string {
			return fmt.Sprintf("%.1f s, with %.2f s of its own CPU time", of(r).wall.Seconds(), of(r).cpu.Seconds())
		})
	}
	show(fmt.Sprintf("resident memory, with %d pools and %d unrelated pods", pools, 2**largeSize), fmt.Sprintf("within %d MiB", memoryGoal),
		max(large.install.peak, large.restart.peak, large.paged.peak) <= memoryGoal, func(r result) string {
			return fmt.Sprintf("%.0f MiB at rest; peaks of %.0f at installation, %.0f at a restart, %.0f at one without streamed lists", r.resident, r.install.peak, r.restart.peak, r.paged.peak)
		})
	showTime("installation, until every node is ready", func(r result) cost { return r.install })
	showTime("restart, until it has gone over every node", func(r result) cost { return r.restart })
	show(fmt.Sprintf("at rest for %s, after %d heartbeats of kubelets", restFor, heartbeats), "no writes", small.writesAtRest+large.writesAtRest == 0,
		func(r result) string { return fmt.Sprint(r.writesAtRest, " writes") })
	show(fmt.Sprintf("one node fails or recovers, %d times", changes), "the same requests, and CPU time within 25%",
		large.changeRequests < small.changeRequests+0.5 && large.changeCPU <= small.changeCPU*5/4, func(r result) string {
			return fmt.Sprintf("%.1f requests each, and a median of %.1f ms of CPU time", r.changeRequests, r.changeCPU.Seconds()*1000)
		})
}

// clear takes the nodes away, and all that they brought. Deleting a whole collection can outlast a request's minute.
func (s *site) clear() {
	for _, list := range []client.ObjectList{&corev1.PodList{}, &appsv1.DaemonSetList{}, &v1alpha1.RBLNNodeList{}, &corev1.NodeList{}} {
		s.must(s.List(s.b.Context(), list, client.InNamespace(namespace)))
		items, err := meta.ExtractList(list)
		s.must(err)
		s.each(len(items), func(ctx context.Context, i int) error {
			return s.Delete(ctx, items[i].(client.Object), client.GracePeriodSeconds(0))
		})
	}
}

// fleet plays the kubelets, the agents and the DaemonSet controller of some nodes.
type fleet struct {
	*site
	size   int
	policy *v1beta1.RBLNClusterPolicy
	driver *v1alpha1.RBLNDriver
	sets   map[string]*appsv1.DaemonSet
}

func newFleet(s *site, size int) *fleet {
	s.each(size, func(ctx context.Context, i int) error { return s.Create(ctx, newNode(i)) })
	f := &fleet{
		site: s, size: size, sets: map[string]*appsv1.DaemonSet{},
		policy: &v1beta1.RBLNClusterPolicy{ObjectMeta: metav1.ObjectMeta{Name: "rbln-cluster-policy"}},
		driver: &v1alpha1.RBLNDriver{ObjectMeta: metav1.ObjectMeta{Name: "rbln-driver"}},
	}
	s.must(s.Get(s.b.Context(), client.ObjectKeyFromObject(f.driver), f.driver))
	return f
}

func (f *fleet) measure() result {
	ctx, r := f.b.Context(), result{nodes: f.size}
	r.install = f.start(f.install)
	f.settle()

	f.each(heartbeats, func(ctx context.Context, i int) error {
		beat := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","lastHeartbeatTime":%q}]}}`, time.Now().Add(time.Duration(i)*time.Second).Format(time.RFC3339))
		return f.Status().Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName(i % f.size)}}, client.RawPatch(types.StrategicMergePatchType, beat))
	})
	time.Sleep(restFor)
	_, r.writesAtRest = f.requests()
	r.resident = f.controller.mebibytes("VmRSS")

	var used []time.Duration
	for change := range changes {
		before, failed := f.controller.cpu(), 1-change%2
		f.must(f.report(ctx, change/2, failed == 0))
		f.awaitReady(f.size - failed)
		used = append(used, f.controller.cpu()-before)
	}
	slices.Sort(used)
	r.changeCPU, r.changeRequests = used[changes/2], float64(f.settle())/changes
	r.install.peak = f.controller.mebibytes("VmHWM")

	// A driver's status shows what happened meanwhile only once the new controller has gone over every node.
	restart := func(failed int, env ...string) cost {
		f.controller.stop()
		f.must(f.report(ctx, 0, failed == 0))
		return f.start(func() { f.awaitReady(f.size - failed) }, env...)
	}
	r.restart, r.paged = restart(1), restart(0, "KUBE_FEATURE_WatchListClient=false")
	f.controller.stop()
	return r
}

func (f *fleet) start(until func(), env ...string) cost {
	began := time.Now()
	controller := f.startController(env...)
	until()
	c := cost{wall: time.Since(began), cpu: controller.cpu()}
	f.settle()
	c.peak = controller.mebibytes("VmHWM")
	fmt.Printf("%d nodes were ready after %.1f s, with a peak of %.0f MiB\n", f.size, c.wall.Seconds(), c.peak)
	return c
}

// install answers each step of the controller, on nodes that have their driver from an earlier operator.
func (f *fleet) install() {
	agent, smd := f.awaitSet("rbln-node"), f.driver.Name+"-smd"
	f.await(f.policy, func() bool {
		return len(f.policy.Status.Components) > 0 && int(f.policy.Status.Components[0].Desired) == f.size
	})
	f.each(f.size, func(ctx context.Context, i int) error {
		if err := f.Create(ctx, newDaemonPod(agent, i)); err != nil {
			return err
		}
		return f.writeStatus(ctx, i, newStatus(i, f.driver.Spec.Version, ""))
	})
	size := int32(f.size)
	agent.Status = appsv1.DaemonSetStatus{ObservedGeneration: agent.Generation, DesiredNumberScheduled: size, UpdatedNumberScheduled: size, NumberReady: size}
	f.must(f.Status().Update(f.b.Context(), agent))

	f.sets[smd] = f.awaitSet(smd)
	for i := range pools {
		f.sets[poolOf(i)] = f.awaitSet(f.driver.Name + "-" + poolOf(i))
	}
	f.each(f.size, func(ctx context.Context, i int) error {
		for _, pod := range []*corev1.Pod{newDaemonPod(f.sets[poolOf(i)], i), newDaemonPod(f.sets[smd], i)} {
			if err := f.Create(ctx, pod); err != nil {
				return err
			}
			pod.Status = running(pod)
			if err := f.Status().Update(ctx, pod); err != nil {
				return err
			}
		}
		return f.report(ctx, i, true)
	})
	f.awaitReady(f.size)
}

func (f *fleet) awaitSet(name string) *appsv1.DaemonSet {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	f.await(set, func() bool { return true })
	return set
}

func (f *fleet) awaitReady(nodes int) {
	f.await(f.policy, func() bool { return int(f.policy.Status.Components[0].Ready) == nodes })
	f.await(f.driver, func() bool {
		status := &f.driver.Status
		return int(status.ReadyNodes) == nodes && len(status.NodePools) == pools && status.SMD != nil && int(status.SMD.Ready) == f.size
	})
}

// report has a node work, or lose its module. That changes its labels, and the status of the policy and of the driver.
func (f *fleet) report(ctx context.Context, i int, works bool) error {
	status := newStatus(i, f.driver.Spec.Version, f.sets[poolOf(i)].Spec.Template.Annotations["rebellions.ai/driver-id"])
	if !works {
		status.DriverVersion, status.Driver = "", v1alpha1.NodeDriver{Source: v1alpha1.DriverFromNowhere}
		status.Conditions[0].Status = metav1.ConditionFalse
	}
	return f.writeStatus(ctx, i, status)
}

func (f *fleet) writeStatus(ctx context.Context, i int, status v1alpha1.RBLNNodeStatus) error {
	encoded, err := json.Marshal(status)
	if err != nil {
		return err
	}
	patch := client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, `[{"op":"add","path":"/status","value":%s}]`, encoded))
	return f.Status().Patch(ctx, &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{Name: nodeName(i)}}, patch)
}
