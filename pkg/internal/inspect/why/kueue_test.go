package why

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// kueueWorld is a world that serves one Workload in one version of Kueue's API.
type kueueWorld struct {
	*world
	version  string
	workload map[string]any
}

func (w kueueWorld) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	list, ok := into.(*unstructured.UnstructuredList)
	if !ok || list.GetAPIVersion() != "kueue.x-k8s.io/"+w.version {
		return w.world.List(ctx, into, options...)
	}
	list.Items = []unstructured.Unstructured{{Object: w.workload}}
	return nil
}

func TestExplainKueue(t *testing.T) {
	const (
		ofJob = "metadata: {name: job-train-1, namespace: team, ownerReferences: [{kind: Job, name: train}]}\n"
		ofPod = "metadata: {name: pod-job-1, namespace: team, ownerReferences: [{kind: Pod, name: job, uid: uid}]}\n"
		spec  = "spec: {queueName: npus}\n"

		pending     = `{type: QuotaReserved, status: "False", reason: Pending, message: insufficient unused quota}`
		admitted    = `{type: Admitted, status: "True"}`
		preempted   = `{type: Evicted, status: "True", reason: Preempted, message: due to reclamation}`
		noQueue     = `{type: QuotaReserved, status: "False", reason: Inadmissible, message: LocalQueue npus doesn't exist}`
		uncountable = `{type: QuotaReserved, status: "False", reason: Inadmissible, ` +
			`message: "ResourceClaimTemplate rbln-limits-npu-4: device constraints (MatchAttribute) are not supported"}`
	)
	status := func(conditions ...string) string {
		return "status: {conditions: [" + strings.Join(conditions, ", ") + "]}"
	}
	for name, test := range map[string]struct {
		ask, version, workload string
		// says is empty where Kueue is not the cause, and there is no such pod.
		says []string
	}{
		"job waits for quota": {"train", "v1beta2", ofJob + spec + status(pending),
			[]string{"this Job back in the queue npus", "Pending: insufficient unused quota", "Wait for quota", "workload job-train-1 -n team"}},
		"older API":            {"train", "v1beta1", ofJob + spec + status(pending), []string{"insufficient unused quota"}},
		"job was preempted":    {"train", "v1beta2", ofJob + spec + status(pending, preempted), []string{"Preempted: due to reclamation"}},
		"job is being evicted": {"train", "v1beta2", ofJob + spec + status(admitted, preempted), []string{"Preempted: due to reclamation"}},
		"queue is missing":     {"train", "v1beta2", ofJob + spec + status(noQueue), []string{"doesn't exist", "Free quota will not help"}},
		"deactivated":          {"train", "v1beta2", ofJob + "spec: {active: false}", []string{"deactivated", "spec.active"}},
		"admission check": {"train", "v1beta2", ofJob + spec + "status: {admissionChecks: [{name: nodes, state: Pending, message: booting}]}",
			[]string{"check nodes is Pending: booting"}},
		"job is admitted":     {"train", "v1beta2", ofJob + spec + status(admitted), nil},
		"job has finished":    {"train", "v1beta2", ofJob + spec + status(`{type: Finished, status: "True"}`), nil},
		"another job waits":   {"other", "v1beta2", ofJob + spec + status(pending), nil},
		"no Kueue":            {"train", "", "", nil},
		"pod waits for quota": {"job", "v1beta2", ofPod + spec + status(pending), []string{"holds it back", "insufficient unused quota"}},
		"pod's claim is uncountable": {"job", "v1beta2", ofPod + spec + status(uncountable),
			[]string{"MatchAttribute", "rebellions.ai/npu.placement: any"}},
		"pod has no Workload": {"job", "v1beta2", ofJob + spec + status(pending), []string{"no Workload was found"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := kueueWorld{world: newWorld(), version: test.version}
			w.convertedLimit(4)
			w.pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "kueue.x-k8s.io/admission"}}
			if err := yaml.Unmarshal([]byte(test.workload), &w.workload); err != nil {
				t.Fatal(err)
			}
			answer, err := Explain(t.Context(), w, "team", test.ask)
			text := answer.Text(false)
			if len(test.says) == 0 {
				if err == nil || !strings.Contains(err.Error(), "there is no pod") {
					t.Fatalf("got the error %v and the answer %s, want no such pod", err, text)
				}
				return
			}
			if err != nil || answer.Reason != Gated || len(answer.NotChecked) > 0 {
				t.Fatalf("got the error %v and the reason %q, want Gated: %s", err, answer.Reason, text)
			}
			for _, want := range test.says {
				if !strings.Contains(text, want) {
					t.Errorf("%q is missing from %s", want, text)
				}
			}
		})
	}
}
