package cluster_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"rbln-npu-operator/tests/bench/figure"
	"rbln-npu-operator/tests/e2e/harness"
)

// starts holds, for each pod, the time from its binding to its container's start, and two parts of
// that: until the runtime is asked for a sandbox, which includes the prepare, and the rest.
type starts struct{ total, kubelet, runtime []time.Duration }

func (s *starts) String() string {
	return fmt.Sprintf("%s (kubelet and driver %s, runtime %s)", ms(median(s.total)), ms(median(s.kubelet)), ms(median(s.runtime)))
}

func benchmarkPodStart(b *testing.B, c *harness.Cluster) {
	const batches, pairs, target = 5, 6, 50 * time.Millisecond
	conn, err := grpc.NewClient("unix://"+c.Node(node).Root()+"/run/containerd/containerd.sock", grpc.WithTransportCredentials(insecure.NewCredentials()))
	harness.Check(b, err)
	defer conn.Close()
	timer := startTimer{c, c.Namespace(b), cri.NewRuntimeServiceClient(conn)}
	timer.ns.Shape("--npus=4")

	var with, without starts
	for batch := range batches {
		// Pods go between batches only, so that no release runs beside a start.
		var names []string
		for i := range 2 * pairs {
			name := fmt.Sprintf("pod-%d-%d", batch, i)
			names = append(names, name)
			// In the order A B B A, each kind follows itself as often as the other.
			if i%4 == 0 || i%4 == 3 {
				timer.start(b, harness.PodFrom(name, node, "npu-4"), &with)
			} else {
				timer.start(b, harness.Pod(name, node, harness.Container("main")), &without)
			}
		}
		timer.ns.ExpectNPUs(names[0], "main", timer.ns.Allocated(timer.ns.ClaimOf(names[0])))
		timer.ns.Delete(names...)
		c.ExpectNothingLeft(b, node)
	}
	extra := median(with.total) - median(without.total)
	figure.Figure{
		Work:     fmt.Sprintf("Pod bound to container started, 4 NPUs, median of %d interleaved runs", len(with.total)),
		Measured: fmt.Sprintf("%s: %s more", &with, ms(extra)),
		Baseline: fmt.Sprintf("%s with no NPU", &without),
		Target:   "at most " + target.String() + " more",
		Met:      extra <= target,
	}.Print()
}

type startTimer struct {
	cluster *harness.Cluster
	ns      *harness.Namespace
	runtime cri.RuntimeServiceClient
}

// start runs a pod and adds its times. The API has them in whole seconds only, so the binding counts
// when a watch delivers it, as for the kubelet, and the rest is the runtime's record. All share one clock.
func (s startTimer) start(b *testing.B, pod *corev1.Pod, times *starts) {
	ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
	defer cancel()
	pod.Spec.Containers[0].Args = []string{"pause"}
	events, err := s.cluster.Client().CoreV1().Pods(s.ns.Name).Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + pod.Name, ResourceVersion: "0"})
	harness.Check(b, err)
	s.ns.Create(pod)
	var bound time.Time
	var status corev1.ContainerStatus
	_, err = watchtools.UntilWithoutRetry(ctx, events, func(event watch.Event) (bool, error) {
		seen, isPod := event.Object.(*corev1.Pod)
		if !isPod {
			return false, fmt.Errorf("watch pod %s: %v", pod.Name, event.Object)
		}
		if bound.IsZero() && seen.Spec.NodeName != "" {
			bound = time.Now()
		}
		status = harness.StatusOf(seen, "main")
		return status.State.Running != nil, nil
	})
	harness.Check(b, err)

	container, err := s.runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: strings.TrimPrefix(status.ContainerID, "containerd://")})
	harness.Check(b, err)
	sandboxes, err := s.runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{
		Filter: &cri.PodSandboxFilter{LabelSelector: map[string]string{"io.kubernetes.pod.uid": string(pod.UID)}},
	})
	harness.Check(b, err)
	if len(sandboxes.Items) != 1 {
		b.Fatalf("pod %s has %d sandboxes", pod.Name, len(sandboxes.Items))
	}
	sandbox, started := time.Unix(0, sandboxes.Items[0].CreatedAt), time.Unix(0, container.Status.StartedAt)
	times.total = append(times.total, started.Sub(bound))
	times.kubelet = append(times.kubelet, sandbox.Sub(bound))
	times.runtime = append(times.runtime, started.Sub(sandbox))
}
