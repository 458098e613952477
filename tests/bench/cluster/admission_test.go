package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	registration "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/tests/bench/figure"
	"rbln-npu-operator/tests/e2e/harness"
)

// idlePod is one that no scheduler takes, so that only its creation costs time.
func idlePod(ns *harness.Namespace, kind corev1.ResourceName) *corev1.Pod {
	pod := harness.Pod("", "", harness.Limited("main", kind, 4))
	pod.Namespace, pod.GenerateName, pod.Spec.SchedulerName = ns.Name, "job-", "nobody"
	return pod
}

// withQuota returns a namespace with room for all of a benchmark's pods.
func withQuota(b *testing.B, c *harness.Cluster) *harness.Namespace {
	ns := c.Namespace(b)
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "npus"}}
	quota.Spec.Hard = corev1.ResourceList{"requests." + harness.Resource: resource.MustParse("10000")}
	ns.Create(quota)
	harness.Eventually(b, "Kubernetes to take up the quota", func(ctx context.Context) error {
		if err := c.API.Get(ctx, client.ObjectKeyFromObject(quota), quota); err != nil || len(quota.Status.Used) > 0 {
			return err
		}
		return errors.New("it has no usage yet")
	})
	return ns
}

// creationTime is the median time of a create. The pause lets the cluster finish with one pod before the next.
func creationTime(b *testing.B, c *harness.Cluster, ns *harness.Namespace, kind corev1.ResourceName) time.Duration {
	const runs, pause = 101, 60 * time.Millisecond
	var times []time.Duration
	for range runs {
		pod, began := idlePod(ns, kind), time.Now()
		harness.Check(b, c.API.Create(b.Context(), pod))
		times = append(times, time.Since(began))
		time.Sleep(pause)
	}
	return median(times)
}

// benchmarkAdmission leaves admission off.
func benchmarkAdmission(b *testing.B, c *harness.Cluster) {
	const target = 5 * time.Millisecond
	measure := func() (times [3]time.Duration) {
		ns := c.Namespace(b)
		return [3]time.Duration{
			creationTime(b, c, ns, harness.Resource), creationTime(b, c, ns, "example.com/gpu"), creationTime(b, c, withQuota(b, c), harness.Resource),
		}
	}
	on := measure()
	c.Upgrade(b, "--set=admissionWebhook.enabled=false", "--wait")
	if c.API.Get(b.Context(), client.ObjectKey{Name: "rbln-admission"}, &registration.MutatingWebhookConfiguration{}) == nil {
		b.Fatal("admission is still on")
	}
	off := measure()

	for i, work := range []string{"a pod with a limit of 4", "a pod without NPUs", "a pod with a limit of 4, under a quota"} {
		f := figure.Figure{Work: "Creating " + work, Measured: ms(on[i]) + ", median", Baseline: ms(off[i]) + " with admission off"}
		f.Target, f.Met = "at most "+target.String()+" more", on[i]-off[i] <= target
		if i == 1 {
			f.Target, f.Met = "no more, within 0.5 ms", on[i]-off[i] <= 500*time.Microsecond
		}
		f.Print()
	}
}

func benchmarkBurst(b *testing.B, c *harness.Cluster) {
	const pods = 1000
	burst := func(ns *harness.Namespace, kind corev1.ResourceName) (result string, all bool) {
		var creates sync.WaitGroup
		var admitted atomic.Int32
		var logOnce sync.Once
		began := time.Now()
		for range pods {
			creates.Go(func() {
				if err := c.API.Create(b.Context(), idlePod(ns, kind)); err != nil {
					logOnce.Do(func() { b.Log(err) })
				} else {
					admitted.Add(1)
				}
			})
		}
		creates.Wait()
		result = fmt.Sprintf("%d admitted in %.1f s", admitted.Load(), time.Since(began).Seconds())
		harness.Check(b, c.API.DeleteAllOf(b.Context(), &corev1.Pod{}, client.InNamespace(ns.Name)))
		ns.AwaitNoClaims()
		return result, admitted.Load() == pods
	}
	baseline, _ := burst(c.Namespace(b), "example.com/gpu")
	for work, ns := range map[string]*harness.Namespace{"": c.Namespace(b), ", under a quota": withQuota(b, c)} {
		result, all := burst(ns, harness.Resource)
		figure.Figure{
			Work: fmt.Sprintf("Creating %d pods with limits at once%s", pods, work), Measured: result,
			Baseline: baseline + " for pods without NPUs", Target: "all admitted", Met: all,
		}.Print()
	}
}

// benchmarkRollouts fails if anything is left. The pods never start, which spares the kubelet's time.
func benchmarkRollouts(b *testing.B, c *harness.Cluster) {
	const rollouts = 100
	ns, labels := c.Namespace(b), map[string]string{"app": "serve"}
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "serve"}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels}, Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: idlePod(ns, harness.Resource).Spec},
	}}
	ns.Create(deployment)
	for rollout := range rollouts {
		before, container := deployment.DeepCopy(), fmt.Sprint("main-", rollout)
		deployment.Spec.Template.Spec.Containers[0] = harness.Limited(container, harness.Resource, 1+rollout%chips)
		harness.Check(b, c.API.Patch(b.Context(), deployment, client.MergeFrom(before)))
		harness.Eventually(b, "the new pod's claim", func(ctx context.Context) error {
			var pods corev1.PodList
			err := c.API.List(ctx, &pods, client.InNamespace(ns.Name))
			if len(pods.Items) != 1 || pods.Items[0].Spec.Containers[0].Name != container || len(pods.Items[0].Status.ResourceClaimStatuses) == 0 {
				return errors.Join(err, errors.New("it has none"))
			}
			return nil
		})
	}
	harness.Check(b, c.API.Delete(b.Context(), deployment))
	began := time.Now()
	ns.AwaitNoClaims()
	figure.Figure{
		Work:     fmt.Sprintf("%d rollouts of a Deployment with limits of 1 to %d, which is then deleted", rollouts, chips),
		Measured: fmt.Sprintf("no claim or template is left after %.0f s", time.Since(began).Seconds()), Baseline: "none",
	}.Print()
}
