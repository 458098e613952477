package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/tests/lab/probe"
)

// Namespace is one test's share of a cluster. Its methods fail that test.
type Namespace struct {
	Name string

	t       testing.TB
	cluster *Cluster
}

// Namespace creates a namespace, in which claims may ask for admin access. When the test ends, it
// logs the events if the test has failed, and deletes the pods and waits until they have gone.
func (c *Cluster) Namespace(t testing.TB) *Namespace {
	t.Helper()
	n := &Namespace{Name: fmt.Sprintf("test-%d", c.namespaces.Add(1)), t: t, cluster: c}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: n.Name, Labels: map[string]string{resourcev1.DRAAdminNamespaceLabelKey: "true"},
	}}
	Check(t, c.API.Create(t.Context(), namespace))
	// Pods are refused until it exists, and the controller manager may be slower than the test.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: "default"}}
	Check(t, client.IgnoreAlreadyExists(c.API.Create(t.Context(), account)))
	t.Cleanup(func() {
		if t.Failed() {
			c.logKubectl(t, "events", "--namespace="+n.Name)
		}
		// Deleting the namespace would take several seconds longer, and nothing else in it holds an NPU.
		Check(t, c.API.DeleteAllOf(context.Background(), &corev1.Pod{}, client.InNamespace(n.Name)))
		n.awaitGone(func(corev1.Pod) bool { return true })
	})
	return n
}

// Create creates an object in the namespace.
func (n *Namespace) Create(object client.Object) {
	n.t.Helper()
	object.SetNamespace(n.Name)
	if pod, isPod := object.(*corev1.Pod); isPod {
		declareClaims(&pod.Spec)
	}
	Check(n.t, n.cluster.API.Create(n.t.Context(), object))
}

// Claim creates a ResourceClaim.
func (n *Namespace) Claim(name string, requests ...resourcev1.DeviceRequest) {
	n.t.Helper()
	n.Create(&resourcev1.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: requests}},
	})
}

// Run creates pods and waits until they are ready.
func (n *Namespace) Run(pods ...*corev1.Pod) {
	n.t.Helper()
	for _, pod := range pods {
		n.Create(pod)
	}
	for _, pod := range pods {
		n.AwaitReady(pod.Name)
	}
}

// AwaitReady waits until a pod is ready, and returns it.
func (n *Namespace) AwaitReady(pod string) *corev1.Pod {
	n.t.Helper()
	return n.awaitCondition(pod, "ready", func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// AwaitUnschedulable waits until the scheduler has found no place for a pod.
func (n *Namespace) AwaitUnschedulable(pod string) {
	n.t.Helper()
	n.awaitCondition(pod, "unschedulable", func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
	})
}

func (n *Namespace) awaitCondition(name, state string, wanted func(corev1.PodCondition) bool) (pod *corev1.Pod) {
	n.t.Helper()
	Eventually(n.t, "pod "+name+" to be "+state, func(ctx context.Context) (err error) {
		pod, err = n.cluster.Client().CoreV1().Pods(n.Name).Get(ctx, name, metav1.GetOptions{})
		if err == nil && !slices.ContainsFunc(pod.Status.Conditions, wanted) {
			err = fmt.Errorf("it is %s on node %q", pod.Status.Phase, pod.Spec.NodeName)
		}
		return err
	})
	return pod
}

// Delete deletes pods and waits until they have gone.
func (n *Namespace) Delete(pods ...string) {
	n.t.Helper()
	for _, pod := range pods {
		Check(n.t, n.cluster.Client().CoreV1().Pods(n.Name).Delete(n.t.Context(), pod, metav1.DeleteOptions{}))
	}
	n.awaitGone(func(pod corev1.Pod) bool { return slices.Contains(pods, pod.Name) })
}

func (n *Namespace) awaitGone(deleted func(corev1.Pod) bool) {
	n.t.Helper()
	Eventually(n.t, "deleted pods to go", func(ctx context.Context) error {
		var pods corev1.PodList
		err := n.cluster.API.List(ctx, &pods, client.InNamespace(n.Name))
		if i := slices.IndexFunc(pods.Items, deleted); i >= 0 {
			return fmt.Errorf("pod %s is still there", pods.Items[i].Name)
		}
		return err
	})
}

// Allocated returns the NPUs that the scheduler gave to claims, each named as "claim" or
// "claim/request". There must be some for each, all on one node.
func (n *Namespace) Allocated(claims ...string) NPUs {
	n.t.Helper()
	var npus NPUs
	for _, reference := range claims {
		name, request, _ := strings.Cut(reference, "/")
		claim, err := n.cluster.Client().ResourceV1().ResourceClaims(n.Name).Get(n.t.Context(), name, metav1.GetOptions{})
		Check(n.t, err)
		if claim.Status.Allocation == nil {
			n.t.Fatalf("claim %s is not allocated", name)
		}
		before := len(npus.Addresses)
		for _, result := range claim.Status.Allocation.Devices.Results {
			if result.Driver != Driver || request != "" && resourceclaim.BaseRequestRef(result.Request) != request {
				continue
			}
			if npus.Node != "" && npus.Node != result.Pool {
				n.t.Fatalf("claims %v have NPUs on both %s and %s", claims, npus.Node, result.Pool)
			}
			npus.Node, npus.Addresses = result.Pool, append(npus.Addresses, addressOf(n.t, result.Device))
		}
		if len(npus.Addresses) == before {
			n.t.Fatalf("%s has no NPUs", reference)
		}
	}
	slices.Sort(npus.Addresses)
	npus.Addresses = slices.Compact(npus.Addresses)
	return npus
}

// Exec runs a command in a container and returns its standard output.
func (n *Namespace) Exec(pod, container string, command ...string) string {
	n.t.Helper()
	out, err := n.cluster.Exec(n.t.Context(), n.Name, pod, container, command...)
	Check(n.t, err)
	return out
}

// Probe reports what a running container sees.
func (n *Namespace) Probe(pod, container string) probe.Report {
	n.t.Helper()
	report, err := n.cluster.Probe(n.t.Context(), n.Name, pod, container)
	Check(n.t, err)
	return report
}

// Logged returns what an InitContainer saw, once it has ended.
func (n *Namespace) Logged(pod, container string) (report probe.Report) {
	n.t.Helper()
	log, err := n.cluster.Logs(n.t.Context(), n.Name, pod, container)
	Check(n.t, err)
	Check(n.t, json.Unmarshal([]byte(log), &report))
	return report
}
