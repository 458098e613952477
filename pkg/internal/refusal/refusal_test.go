package refusal

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func lackingSet() *appsv1.DaemonSet {
	return &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: "npu", Name: "agent", UID: "now"},
		Status:     appsv1.DaemonSetStatus{DesiredNumberScheduled: 2, CurrentNumberScheduled: 1},
	}
}

func event(reason, message string, second int64) corev1.Event {
	return corev1.Event{
		InvolvedObject: corev1.ObjectReference{UID: "now"}, Reason: reason, Message: message, LastTimestamp: metav1.Unix(second, 0),
	}
}

func TestRefusalIsQuotedWithItsFix(t *testing.T) {
	for recorded, want := range map[string]string{
		`violates PodSecurity "baseline:latest": host namespaces`:     "namespace npu pod-security.kubernetes.io/enforce=privileged",
		"exceeded quota: pods, requested: pods=1":                     "kubectl describe quota -n npu",
		"insufficient quota to match these scopes: [{PriorityClass}]": "podDefaults.priorityClassName",
		`admission webhook "labels" denied the request. Fix: a label`: "podLabels",
		"something new": "the rule that the message names",
	} {
		cause, fix := Split(OfDaemonSet(lackingSet(), []corev1.Event{event(failedCreate, "Error creating: "+recorded, 1)}))
		if cause != "DaemonSet agent cannot create a pod: "+recorded || !strings.Contains(fix, want) {
			t.Errorf("the cause is %q and the fix %q, want %q and %q", cause, fix, recorded, want)
		}
	}
}

func TestOnlyARefusalThatLastsIsTold(t *testing.T) {
	complete, recreated := lackingSet(), lackingSet()
	complete.Status.CurrentNumberScheduled, recreated.UID = 2, "later"
	for name, tc := range map[string]struct {
		set       *appsv1.DaemonSet
		createdAt int64
		told      bool
	}{
		"a pod was created in the same second": {lackingSet(), 5, true},
		"a pod was created since":              {lackingSet(), 6, false},
		"no pod is missing":                    {complete, 1, false},
		"an earlier DaemonSet was refused":     {recreated, 1, false},
	} {
		got := OfDaemonSet(tc.set, []corev1.Event{event(successfulCreate, "", tc.createdAt), event(failedCreate, "no", 5)})
		if (got != "") != tc.told {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
