package control_test

import (
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
)

func inJobs(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: jobs, Name: name} }

func onClaim(name string) corev1.PodSpec {
	return corev1.PodSpec{ResourceClaims: []corev1.PodResourceClaim{{Name: "npu", ResourceClaimName: &name}}}
}

// addJob returns the owner references for the new Job's pods.
func (s *site) addJob(t *testing.T, name string, backoffLimit int32) []metav1.OwnerReference {
	t.Helper()
	job := &batchv1.Job{ObjectMeta: inJobs(name), Spec: batchv1.JobSpec{BackoffLimit: &backoffLimit}}
	job.Spec.Template.Spec = corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: containersWithLimit("cpu", "1")}
	must(t, s.Create(t.Context(), job))
	return []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))}
}

// reserve plays the scheduler, which adds pods to those that a claim is reserved for.
func (s *site) reserve(t *testing.T, name string, pods ...string) error {
	t.Helper()
	claim := &resourcev1.ResourceClaim{ObjectMeta: inJobs(name)}
	s.await(t, claim, exists)
	for _, name := range pods {
		pod := &corev1.Pod{ObjectMeta: inJobs(name)}
		s.await(t, pod, exists)
		reference := resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: name, UID: pod.UID}
		claim.Status.ReservedFor = append(claim.Status.ReservedFor, reference)
	}
	return s.Status().Update(t.Context(), claim)
}

func (s *site) testAdoptedClaim(t *testing.T) {
	const node = "adopted"
	s.addNode(t, node)
	status := faultStatus()
	for name, device := range map[string]string{"rbln0": soundNPU, "rbln1": deadNPU} {
		s.addClaim(t, name, npuDriver, node, name, nil)
		s.addReplica(t, node, name, onClaim(name), corev1.PodStatus{})
		must(t, s.reserve(t, name, name))
		holder := v1alpha1.Holder{Kind: v1alpha1.HolderClaim, Namespace: jobs, Name: name, Devices: []string{device}}
		status.Holders = append(status.Holders, holder)
	}
	s.report(t, node, status)
	s.awaitEvicted(t, []string{node}, "rbln1")
	s.report(t, node, readyStatus())
}

// testNamedClaim leaves the controller stopped.
func (s *site) testNamedClaim(t *testing.T, stopController func()) {
	const node = "shared"
	s.addNode(t, node)
	for _, name := range []string{"freed", "cured", "pinned"} {
		s.addClaim(t, name, npuDriver, node, deadNPU, nil)
		s.addReplica(t, node, name, onClaim(name), corev1.PodStatus{})
		must(t, s.reserve(t, name, name))
	}
	s.addPod(t, node, "pin", onClaim("pinned"), corev1.PodStatus{})
	must(t, s.reserve(t, "pinned", "pin"))
	s.report(t, node, faultStatus())
	s.awaitEvent(t, "pinned", "NPUEvictionSkipped", "pod pin")
	s.awaitEvicted(t, []string{node}, "cured", "freed")

	// A replacement cannot reserve the claim. If it gets to the node all the same, evicting it would never end.
	s.addReplica(t, node, "replacement", onClaim("cured"), corev1.PodStatus{})
	if err := s.reserve(t, "cured", "replacement"); err == nil || !strings.Contains(err.Error(), "dead NPU") {
		t.Errorf("reserving a claim with a dead NPU gave %v", err)
	}
	s.setSpec(t, `{"health":{"eviction":{"after":"1s"}}}`)
	s.awaitEvent(t, "replacement", "NPUEvictionSkipped", "to zero")
	s.awaitEvicted(t, []string{node}, "cured", "freed")

	// Deallocation opens a claim, with no help from the controller.
	stopController()
	freed := &resourcev1.ResourceClaim{ObjectMeta: inJobs("freed")}
	s.await(t, freed, exists)
	freed.Status.Allocation, freed.Status.ReservedFor = nil, nil
	must(t, s.Status().Update(t.Context(), freed))
	if len(freed.Status.Devices) > 0 {
		t.Errorf("the deallocated claim still has %+v", freed.Status.Devices)
	}

	// The next controller opens a claim whose device has recovered in the meantime.
	s.report(t, node, readyStatus())
	stop := s.startController(t)
	defer stop()
	eventually(t, func() error { return s.reserve(t, "cured", "replacement") })
}

// testRefusedStart has pods whose device died before their first start, so that the agent has no record of them.
func (s *site) testRefusedStart(t *testing.T) {
	const node = "refusing"
	s.addNode(t, node)
	for name, device := range map[string]string{"refused": deadNPU, "delayed": soundNPU} {
		waiting := &corev1.ContainerStateWaiting{Reason: "CreateContainerConfigError", Message: device + " cannot be used"}
		s.addReplica(t, node, name, corev1.PodSpec{Containers: containersWithLimit("rebellions.ai/npu", "1")}, corev1.PodStatus{
			Phase:             corev1.PodPending,
			ContainerStatuses: []corev1.ContainerStatus{{Name: "npu", State: corev1.ContainerState{Waiting: waiting}}},
		})
	}
	s.report(t, node, faultStatus())
	s.awaitEvicted(t, []string{node}, "refused")
	s.report(t, node, readyStatus())
}

// testNamesake replaces a pod with another of its name while the eviction is on its way.
func (s *site) testNamesake(t *testing.T) {
	const node = "racing"
	s.addNode(t, node)
	npu := corev1.PodSpec{Containers: containersWithLimit("rebellions.ai/npu", "1")}
	pod := s.addReplica(t, node, "web-0", npu, corev1.PodStatus{})
	arrived, replaced := make(chan struct{}, 1), make(chan struct{})
	s.beforeNext("POST /api/v1/namespaces/"+jobs+"/pods/web-0/eviction", func() {
		arrived <- struct{}{}
		select {
		case <-replaced:
		case <-t.Context().Done():
		}
	})
	s.report(t, node, faultStatus("web-0"))
	eventually(t, func() error {
		if len(arrived) == 0 {
			return fmt.Errorf("pod %s is not being evicted", pod.Name)
		}
		return nil
	})
	must(t, s.Delete(t.Context(), pod, client.GracePeriodSeconds(0)))
	s.addReplica(t, "successor", "web-0", npu, corev1.PodStatus{})
	close(replaced)
	s.report(t, node, readyStatus())
	s.awaitQuiet(t)
	s.awaitEvicted(t, []string{"successor"})
}

func (s *site) testEvictionPause(t *testing.T) {
	token := s.tokenOf(t, "scraper")
	s.run(t, s.kubectl, "create", "clusterrolebinding", "scraper",
		"--clusterrole=rbln-metrics-reader", "--serviceaccount="+namespace+":scraper")
	policy := &v1beta1.RBLNClusterPolicy{ObjectMeta: named(policyName)}
	paused := func() bool { return meta.IsStatusConditionTrue(policy.Status.Conditions, "EvictionPaused") }
	s.setSpec(t, `{"health":{"eviction":{"after":"1h"}}}`)

	nodes := []string{"rack-1", "rack-2"}
	for _, node := range nodes {
		s.addNode(t, node)
		s.addReplica(t, node, node, corev1.PodSpec{Containers: containersWithLimit("rebellions.ai/npu", "1")}, corev1.PodStatus{})
		status := faultStatus(node)
		for i := range 30 {
			device := v1alpha1.Device{Name: fmt.Sprint("npu-", i), Card: fmt.Sprint(i / 4), DeadSince: new(metav1.Now())}
			status.Devices = append(status.Devices, device)
		}
		status.NPUs = 32
		s.report(t, node, status)
	}
	s.await(t, policy, paused)
	s.awaitEvent(t, policyName, "EvictionPaused", "62 of")
	s.awaitSeries(t, token, "eviction_paused 1")
	s.setSpec(t, `{"health":{"eviction":{"after":"0s"}}}`)
	s.awaitQuiet(t)
	s.awaitEvicted(t, nodes)

	s.report(t, "rack-2", readyStatus())
	s.await(t, policy, func() bool { return !paused() })
	s.awaitEvent(t, policyName, "EvictionResumed", "")
	s.awaitSeries(t, token, "eviction_paused 0")
	s.awaitEvicted(t, nodes, "rack-1")
}
