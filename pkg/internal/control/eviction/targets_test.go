package eviction

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/holders"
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

func TestReasonToEvict(t *testing.T) {
	dead := overdue{"a": time.Unix(100, 0)}
	type scene struct {
		pod   corev1.Pod
		hold  holders.Hold
		named v1alpha1.Holder
	}
	for _, tc := range []struct {
		name   string
		change func(*scene)
		want   string
	}{
		{"named by the agent", func(*scene) {}, "a"},
		{"created as the fault began", func(s *scene) { s.pod.CreationTimestamp = metav1.Unix(101, 0) }, "a"},
		{"successor of the same name", func(s *scene) { s.pod.CreationTimestamp = metav1.Unix(110, 0) }, ""},
		{"namesake in another namespace", func(s *scene) { s.named.Namespace = "other" }, ""},
		{"namesake of a claim", func(s *scene) { s.named.Kind = v1alpha1.HolderClaim }, ""},
		{"a VM's launcher", func(s *scene) { s.named.Kind = v1alpha1.HolderVM }, "a"},
		{"on another device", func(s *scene) { s.named.Devices = []string{"b"} }, ""},
		{"terminating", func(s *scene) { s.pod.DeletionTimestamp = new(metav1.Unix(1, 0)) }, ""},
		{"static", func(s *scene) { s.pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "x"} }, ""},
		{"claim that the agent omits", func(s *scene) {
			s.hold, s.named.Name = holders.Hold{Devices: []string{"b", "a"}}, ""
		}, "a"},
		{"claim on another device", func(s *scene) { s.hold = holders.Hold{Devices: []string{"b"}} }, ""},
		{"admin access", func(s *scene) { s.hold = holders.Hold{AdminDevices: []string{"a"}} }, ""},
	} {
		s := scene{
			pod:   corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "jobs", Name: "job", CreationTimestamp: metav1.Unix(1, 0)}},
			hold:  holders.Hold{ByPlugin: true},
			named: v1alpha1.Holder{Kind: v1alpha1.HolderPod, Namespace: "jobs", Name: "job", Devices: []string{"b", "a"}},
		}
		tc.change(&s)
		if got := dead.reasonToEvict(holders.Holder{Pod: &s.pod, Holds: []holders.Hold{s.hold}}, []v1alpha1.Holder{s.named}); got != tc.want {
			t.Errorf("%s: device %q, want %q", tc.name, got, tc.want)
		}
	}
}
