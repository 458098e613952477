//go:build soak

package e2e_test

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
)

// jobLabel has the name of a pod's job. Only pods of one job may have a chip in common.
const jobLabel = "example.com/job"

// soakJob is one pod, or several that share claims.
type soakJob struct {
	ns   *harness.Namespace
	name string
	// pods have been created and not deleted, oldest first. later are yet to be created.
	pods, later []*corev1.Pod
	claims      []string
}

// churn waits for neither an old pod nor a new one, so that faults strike in mid-step.
func (s *soak) churn() {
	for _, job := range s.jobs {
		if len(job.later) > 0 && s.random.IntN(2) == 0 {
			s.createNextPod(job)
			return
		}
	}
	if len(s.jobs) >= soakJobs {
		s.deleteOldestPod(s.random.IntN(len(s.jobs) - 1))
		return
	}
	job := s.newJob()
	switch kind := s.random.IntN(5); {
	case kind == 0:
		s.planStagedPod(job)
	case kind < 3 && s.api == v1alpha1.APIDRA:
		s.planSharingPods(job)
	case s.api == v1alpha1.APIDRA:
		job.claim(job.name, harness.Request("npus", 1+s.random.IntN(3)))
		job.later = []*corev1.Pod{harness.Pod(job.name, s.name, harness.Container("main", job.name))}
	default:
		job.later = []*corev1.Pod{harness.Pod(job.name, s.name, harness.Limited("main", harness.Resource, 1+s.random.IntN(3)))}
	}
	s.createNextPod(job)
}

func (s *soak) newJob() *soakJob {
	s.created++
	job := &soakJob{ns: s.tenants[s.random.IntN(len(s.tenants))], name: fmt.Sprint("job-", s.created)}
	s.jobs = append(s.jobs, job)
	return job
}

func (j *soakJob) claim(name string, requests ...resourcev1.DeviceRequest) {
	j.ns.Claim(name, requests...)
	j.claims = append(j.claims, name)
}

// planStagedPod has an init container with two chips, and then two containers with one of them each.
func (s *soak) planStagedPod(job *soakJob) {
	initial := harness.Limited("first", harness.Resource, 2)
	left, right := harness.Limited("left", harness.Resource, 1), harness.Limited("right", harness.Resource, 1)
	if s.api == v1alpha1.APIDRA {
		job.claim(job.name, harness.Request("left", 1), harness.Request("right", 1))
		initial = harness.Container("first", job.name)
		left, right = harness.Container("left", job.name+"/left"), harness.Container("right", job.name+"/right")
	}
	pod := harness.Pod(job.name+"-staged", s.name, left, right)
	pod.Spec.InitContainers = []corev1.Container{initial}
	job.later = []*corev1.Pod{pod}
}

// planSharingPods has pods with two claims, or with only one of them, in any order.
func (s *soak) planSharingPods(job *soakJob) {
	x, y := job.name+"-x", job.name+"-y"
	job.claim(x, harness.Request("npus", 1))
	job.claim(y, harness.Request("npus", 1))
	job.later = []*corev1.Pod{
		harness.Pod(job.name+"-both", s.name, harness.Container("main", x, y)),
		harness.Pod(x, s.name, harness.Container("main", x)),
		harness.Pod(x+"-too", s.name, harness.Container("main", x)),
	}
	s.random.Shuffle(len(job.later), func(i, j int) { job.later[i], job.later[j] = job.later[j], job.later[i] })
}

// imitate starts a pod with no NPU that makes a /dev/rsd0 with the number of any group.
func (s *soak) imitate() {
	groups := slices.Sorted(maps.Keys(s.host.Groups()))
	if len(groups) == 0 || len(s.jobs) > soakJobs {
		return
	}
	number, _ := s.host.GroupNumber(groups[s.random.IntN(len(groups))])
	imitator, job := harness.Container("imitator"), s.newJob()
	imitator.Args = []string{"imitate", number.String(), "trainer"}
	job.later = []*corev1.Pod{harness.Pod(job.name+"-imitator", s.name, imitator)}
	s.createNextPod(job)
}

func (s *soak) createNextPod(job *soakJob) {
	pod := job.later[0]
	pod.Labels = map[string]string{jobLabel: job.name}
	s.did("create", pod.Name)
	job.ns.Create(pod)
	job.pods, job.later = append(job.pods, pod), job.later[1:]
}

// deleteOldestPod ends a job with its last pod.
func (s *soak) deleteOldestPod(i int) {
	job := s.jobs[i]
	pod := job.pods[0]
	s.did("delete", pod.Name)
	harness.Check(s.t, s.c.API.Delete(s.t.Context(), pod))
	maps.DeleteFunc(s.running, func(_ string, c soakContainer) bool { return c.pod.UID == pod.UID })
	if job.pods = job.pods[1:]; len(job.pods) > 0 {
		return
	}
	for _, name := range job.claims {
		harness.Check(s.t, s.c.API.Delete(s.t.Context(), &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: job.ns.Name, Name: name}}))
	}
	s.jobs = slices.Delete(s.jobs, i, i+1)
}
