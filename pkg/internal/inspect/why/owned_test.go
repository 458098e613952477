package why

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/rbln"
)

func (w *world) add(object client.Object, name string, controller client.Object) {
	object.SetNamespace("team")
	object.SetName(name)
	object.SetUID(types.UID(name))
	if controller != nil {
		control(controller, object)
	}
	w.objects = append(w.objects, object)
}

func control(controller, object client.Object) {
	object.SetOwnerReferences([]metav1.OwnerReference{{UID: controller.GetUID(), Controller: new(true)}})
}

func run(pod *corev1.Pod) {
	pod.Spec.NodeName, pod.Status.Phase = "a", corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
}

// update is the Deployment llm, whose one old pod fills node a. The world's pod does not belong to it yet.
func (w *world) update() (deployment *appsv1.Deployment, newest *appsv1.ReplicaSet) {
	deployment, newest = &appsv1.Deployment{}, &appsv1.ReplicaSet{}
	quarter := intstr.FromString("25%")
	deployment.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: &quarter, MaxUnavailable: &quarter}
	oldSet, oldPod := &appsv1.ReplicaSet{}, &corev1.Pod{}
	oldSet.Annotations = map[string]string{"deployment.kubernetes.io/revision": "9"}
	newest.Annotations = map[string]string{"deployment.kubernetes.io/revision": "10"}
	w.add(deployment, "llm", nil)
	w.add(newest, "llm-new", deployment)
	w.add(oldSet, "llm-old", deployment)
	w.add(oldPod, "llm-old-1", oldSet)
	w.plugin("a", 4)
	w.limit(rbln.Resource, 4)
	oldPod.Spec = *w.pod.Spec.DeepCopy()
	run(oldPod)
	return deployment, newest
}

func refuseCreation(set *appsv1.ReplicaSet, message string) {
	set.Status.Conditions = []appsv1.ReplicaSetCondition{{Type: appsv1.ReplicaSetReplicaFailure, Reason: "FailedCreate", Message: message}}
}

// runOnFaultyChip has the world's pod run on node a, where the holder has a faulty chip and a healthy one.
func (w *world) runOnFaultyChip(kind v1alpha1.HolderKind, holder string) {
	status := &w.dra("a", 4).fault(1).fault(2).rblnNode.Status
	status.Devices[0].Healthy = true
	status.Holders = []v1alpha1.Holder{{Kind: kind, Namespace: "team", Name: holder, Devices: []string{"npu-0", "npu-1"}}}
	run(w.pod)
}

func TestExplainKind(t *testing.T) {
	job := func(w *world) *batchv1.Job {
		job := &batchv1.Job{}
		w.add(job, "llm", nil)
		return job
	}
	for name, test := range map[string]struct {
		kind    Kind
		arrange func(*world)
		reason  Reason
		says    string
	}{
		"a rollout on a full cluster": {Deployment, func(w *world) {
			_, newest := w.update()
			control(newest, w.pod)
		}, RolloutStuck, "Pod job: Too few NPUs are free"},
		"a rollout on a full quota": {Deployment, func(w *world) {
			_, newest := w.update()
			refuseCreation(newest, "exceeded quota: npus")
		}, RolloutStuck, `kubectl patch deployment llm -n team -p '{"spec":{"strategy":{"rollingUpdate":{"maxSurge":0,`},
		"a rollout that may end an old pod": {Deployment, func(w *world) {
			deployment, newest := w.update()
			deployment.Spec.Replicas = new(int32(4))
			control(newest, w.pod)
		}, TooFewFree, "team/deployment/llm, pod job: Too few"},
		"a new pod that fits no node": {Deployment, func(w *world) {
			_, newest := w.update()
			w.limit(rbln.Resource, 4)
			control(newest, w.pod)
		}, TooFewFree, "free or not"},
		"a rollout that something else refuses": {Deployment, func(w *world) {
			_, newest := w.update()
			refuseCreation(newest, "violates PodSecurity")
		}, CreateRefused, "violates PodSecurity"},
		"another's pod waits": {Deployment, func(w *world) { w.update() }, NotWaiting, "1 running pod"},
		"a Job over quota": {Job, func(w *world) {
			w.event("FailedCreate", "exceeded quota: npus").InvolvedObject.UID = job(w).UID
		}, QuotaExceeded, "exceeded quota: npus"},
		"a refusal that is over": {Job, func(w *world) {
			job := job(w)
			job.Spec.Parallelism = new(int32(2))
			w.event("FailedCreate", "exceeded quota: npus").InvolvedObject.UID = job.UID
			w.pod.CreationTimestamp = metav1.NewTime(time.Unix(1000, 0))
			control(job, w.pod)
			run(w.pod)
		}, NotWaiting, "1 running pod"},
		"a suspended Job": {Job, func(w *world) { job(w).Spec.Suspend = new(true) }, Gated, "suspended"},
		"a failed Job": {Job, func(w *world) {
			job(w).Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: corev1.ConditionTrue, Message: "backoff limit"}}
		}, NotWaiting, "backoff limit"},
		"a StatefulSet on a faulty chip": {StatefulSet, func(w *world) {
			set := &appsv1.StatefulSet{}
			w.add(set, "llm", nil)
			control(set, w.pod)
			w.convertedLimit(2)
			w.runOnFaultyChip(v1alpha1.HolderClaim, "made")
		}, FaultyNPU, "kubectl delete pod job -n team"},
		"a pod on a faulty chip": {Pod, func(w *world) {
			w.pod.Name = "llm"
			w.limit(rbln.Resource, 2)
			w.runOnFaultyChip(v1alpha1.HolderPod, "llm")
		}, FaultyNPU, "with 1 faulty NPU.\n  npu-1: it is being reset\n"},
		"a restart that is refused on a faulty chip": {Pod, func(w *world) {
			w.pod.Name = "llm"
			w.limit(rbln.Resource, 2)
			w.runOnFaultyChip(v1alpha1.HolderPod, "llm")
			waiting := &corev1.ContainerStateWaiting{Message: "PreStartContainer rpc failed: npu-1 cannot be used"}
			w.pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: waiting}}}
		}, PrepareFailed, "npu-1 cannot be used"},
		"a neighbour on a faulty chip": {Pod, func(w *world) {
			w.pod.Name = "llm"
			w.limit(rbln.Resource, 2)
			w.runOnFaultyChip(v1alpha1.HolderPod, "neighbour")
		}, NotWaiting, "it runs on node a"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			test.arrange(w)
			answer, err := ExplainKind(t.Context(), w, test.kind, "team", "llm")
			if text := answer.Text(false); err != nil || answer.Reason != test.reason || !strings.Contains(text, test.says) {
				t.Errorf("got %s and the error %v, want %s with %q:\n%s", answer.Reason, err, test.reason, test.says, text)
			}
		})
	}
	if _, err := ExplainKind(t.Context(), newWorld(), Job, "team", "job"); err == nil || !strings.Contains(err.Error(), `no Job "job"`) {
		t.Errorf("for a Job that does not exist, the error is %v", err)
	}
}
