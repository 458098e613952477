package eviction

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
)

func TestOverdueAt(t *testing.T) {
	devices := []v1alpha1.Device{{Name: "sound"}, {Name: "b", DeadSince: new(metav1.Unix(130, 0))}, {Name: "a", DeadSince: new(metav1.Unix(100, 0))}}
	for _, tc := range []struct {
		now  int64
		dead int
		next time.Duration
	}{{159, 0, time.Second}, {160, 1, 30 * time.Second}, {190, 2, 0}} {
		if dead, next := overdueAt(time.Unix(tc.now, 0), devices, time.Minute); len(dead) != tc.dead || next != tc.next {
			t.Errorf("%+v: %v are overdue, and the next in %s", tc, dead, next)
		}
	}
}

func TestTargets(t *testing.T) {
	type scene struct {
		pod   corev1.Pod
		hold  kube.Hold
		named v1alpha1.Holder
	}
	claim := func(devices ...string) func(*scene) {
		return func(s *scene) {
			s.hold, s.named.Kind = kube.Hold{Name: "job", Devices: devices}, v1alpha1.HolderClaim
		}
	}
	refused := func(reason, message string) func(*scene) {
		return func(s *scene) {
			state := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
			s.pod.Status.InitContainerStatuses, s.named.Name = []corev1.ContainerStatus{{State: state}}, ""
		}
	}
	created := func(second int64) func(*scene) {
		return func(s *scene) { s.pod.CreationTimestamp = metav1.Unix(second, 0) }
	}
	unreported := func(s *scene) { s.named.Name = "" }
	type changes = []func(*scene)
	for _, tc := range []struct {
		name    string
		changes changes
		want    string
	}{
		{"named by the agent", nil, "a"},
		{"created as the fault began", changes{created(101)}, "a"},
		{"successor of the same name", changes{created(110)}, ""},
		{"namesake in another namespace", changes{func(s *scene) { s.named.Namespace = "other" }}, ""},
		{"namesake of a claim", changes{func(s *scene) { s.named.Kind = v1alpha1.HolderClaim }}, ""},
		{"a VM's launcher", changes{func(s *scene) { s.named.Kind = v1alpha1.HolderVM }}, "a"},
		{"on another device", changes{func(s *scene) { s.named.Devices = []string{"b"} }}, ""},
		{"terminating", changes{func(s *scene) { s.pod.DeletionTimestamp = new(metav1.Unix(1, 0)) }}, ""},
		{"refused its first start", changes{refused("CreateContainerConfigError", "desc = a: it does not answer")}, "a"},
		{"refused for another device", changes{refused("CreateContainerConfigError", "ab cannot be used")}, ""},
		{"waiting for something else", changes{refused("ErrImagePull", "a is missing")}, ""},
		{"claim that the agent omits", changes{claim("b", "a"), unreported}, "a"},
		{"claim on another device", changes{claim("b")}, ""},
		{"adopted claim", changes{claim("rbln0", "rbln1")}, "a"},
		{"adopted claim that the agent omits", changes{claim("rbln0"), unreported}, ""},
		{"new pod on a prepared claim", changes{claim("a"), created(160)}, "a"},
		{"new pod on a new allocation", changes{claim("a"), created(160), unreported}, "a, late"},
		{"admin access", changes{func(s *scene) { s.hold = kube.Hold{AdminDevices: []string{"a"}} }}, ""},
	} {
		s := scene{
			pod:   corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "jobs", Name: "job", CreationTimestamp: metav1.Unix(1, 0)}},
			hold:  kube.Hold{ByPlugin: true},
			named: v1alpha1.Holder{Kind: v1alpha1.HolderPod, Namespace: "jobs", Name: "job", Devices: []string{"b", "a"}},
		}
		for _, change := range tc.changes {
			change(&s)
		}
		f := faults{dead: overdue{"a": time.Unix(100, 0)}, after: time.Minute, reported: []v1alpha1.Holder{s.named}}
		got := ""
		for _, found := range f.targets([]kube.Holder{{Pod: &s.pod, Holds: []kube.Hold{s.hold}}}) {
			got = found.device
			if found.late {
				got += ", late"
			}
		}
		if got != tc.want {
			t.Errorf("%s: device %q, want %q", tc.name, got, tc.want)
		}
	}
}
