package limits

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/shape"
)

// podOf takes containers such as "init=4", "sidecar=1" and "a=2". Other names are those of regular containers.
func podOf(containers ...string) *corev1.Pod {
	pod := &corev1.Pod{}
	for _, text := range containers {
		name, count, _ := strings.Cut(text, "=")
		amounts := corev1.ResourceList{rbln.Resource: resource.MustParse(count)}
		container := corev1.Container{Name: name, Resources: corev1.ResourceRequirements{Limits: amounts, Requests: amounts.DeepCopy()}}
		switch {
		case strings.HasPrefix(name, "sidecar"):
			container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			fallthrough
		case strings.HasPrefix(name, "init"):
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, container)
		default:
			pod.Spec.Containers = append(pod.Spec.Containers, container)
		}
	}
	return pod
}

// given returns the NPUs that the kubelet would give each container, numbered through all of the pod's claims.
func given(pod *corev1.Pod) (byContainer map[string][]int, total int) {
	numbers := map[corev1.ResourceClaim][]int{}
	for _, claim := range pod.Spec.ResourceClaims {
		template, _ := TemplateOf(claim)
		whole := corev1.ResourceClaim{Name: claim.Name}
		for _, request := range template.Claim(rbln.DRADriver).Requests {
			numbers[corev1.ResourceClaim{Name: claim.Name, Request: request.Name}] = []int{total}
			numbers[whole] = append(numbers[whole], total)
			total++
		}
	}
	byContainer = map[string][]int{}
	for _, container := range containersOf(pod) {
		for _, reference := range container.Resources.Claims {
			byContainer[container.Name] = append(byContainer[container.Name], numbers[reference]...)
		}
	}
	return byContainer, total
}

func mustConvert(t rapid.TB, pod *corev1.Pod, keepAsZero ...corev1.ResourceName) *corev1.Pod {
	t.Helper()
	pod = pod.DeepCopy()
	if err := Convert(pod, Aligned, keepAsZero); err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestContainersGetAlignedParts(t *testing.T) {
	for containers, want := range map[string]string{
		"a=4":                  "map[a:[0 1 2 3]]",
		"a=1 b=0 c=2":          "map[a:[2] c:[0 1]]",
		"a=3 b=4":              "map[a:[4 5 6] b:[0 1 2 3]]",
		"init=4 a=1 b=2":       "map[a:[2] b:[0 1] init:[0 1 2 3]]",
		"sidecar=1 init=4 a=1": "map[a:[0] init:[0 1 2 3] sidecar:[4]]",
		"init=2 sidecar=1 a=1": "map[a:[0] init:[0 1] sidecar:[1]]",
	} {
		if got, _ := given(mustConvert(t, podOf(strings.Fields(containers)...))); fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, want %s", containers, got, want)
		}
	}
}

func TestConversionKeepsWhatKubernetesCounts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var containers []string
		for i, kind := range rapid.SliceOfN(rapid.SampledFrom([]string{"init", "sidecar", "app"}), 1, 6).Draw(t, "kinds") {
			containers = append(containers, fmt.Sprintf("%s%d=%d", kind, i, rapid.IntRange(0, 20).Draw(t, "npus")))
		}
		original := podOf(containers...)
		pod := mustConvert(t, original)
		npus, total := given(pod)
		if want := Totals(original)[rbln.Resource]; int64(total) != want || len(Stated(pod)) > 0 {
			t.Fatalf("the pod claims %d and still states %v, want %d and nothing", total, Stated(pod), want)
		}

		running := sets.New[int]()
		for i, container := range containersOf(original) {
			own := sets.New(npus[container.Name]...)
			if int64(own.Len()) != npusOf(container, rbln.Resource) || running.HasAny(npus[container.Name]...) {
				t.Fatalf("%s gets %v beside %v", container.Name, npus[container.Name], sets.List(running))
			}
			if i >= len(original.Spec.InitContainers) || container.RestartPolicy != nil {
				running = running.Union(own)
			}
		}

		if diff := cmp.Diff(Stated(original), Asked(pod)); diff != "" {
			t.Fatalf("what the pod asked for (-before +after):\n%s", diff)
		}
		if err := Restore(pod); err != nil || !equality.Semantic.DeepEqual(pod, original) {
			t.Fatalf("Restore: %v\n%s", err, cmp.Diff(original, pod))
		}
	})
}

func TestEachResourceHasItsOwnClaim(t *testing.T) {
	pod := podOf("a=2")
	setLimit(&pod.Spec.Containers[0], rbln.VF4Resource, 1)
	setLimit(&pod.Spec.Containers[0], rbln.AtomResource, 4)
	pod = mustConvert(t, pod)
	var got []string
	for _, claim := range pod.Spec.ResourceClaims {
		template, _ := TemplateOf(claim)
		request := template.Claim("npu.example.com").Requests[0].Exactly
		got = append(got, fmt.Sprint(template.Name(), " ", request.DeviceClassName, " ", strings.Contains(request.String(), `family == "atom"`)))
	}
	want := []string{"rbln-limits-npu-2 npu.example.com false", "rbln-limits-atom-4 npu.example.com true", "rbln-limits-npu-vf4-1 npu-vf4.rebellions.ai false"}
	if !slices.Equal(got, want) {
		t.Errorf("the claims are %q, want %q", got, want)
	}
	if got, want := pod.Annotations[Annotation], "a: rebellions.ai/npu=2, a: rebellions.ai/ATOM=4, a: rebellions.ai/npu-vf4=1"; got != want {
		t.Errorf("the annotation is %q, want %q", got, want)
	}
}

func TestASecondApplyChangesNothing(t *testing.T) {
	for _, keepAsZero := range [][]corev1.ResourceName{nil, {rbln.Resource}} {
		original := podOf("init=4", "a=2", "b=1")
		original.Spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: "nic"}}
		stored := mustConvert(t, original, keepAsZero...)
		applied := stored.DeepCopy()
		for _, container := range containersOf(applied) {
			container.Resources = *containerNamed(original, container.Name).Resources.DeepCopy()
		}
		changed := applied.DeepCopy()
		if KeepConverted(applied, stored); !equality.Semantic.DeepEqual(applied, stored) {
			t.Errorf("(-stored +applied):\n%s", cmp.Diff(stored, applied))
		}
		setLimit(&changed.Spec.Containers[0], rbln.Resource, 8)
		if KeepConverted(changed, stored); Describe(Stated(changed)) != "a: rebellions.ai/npu=8" {
			t.Errorf("a change to 8 became %v", Stated(changed))
		}
	}
}

func TestBadPods(t *testing.T) {
	unequal, onlyRequest := podOf("a=2"), podOf("a=2")
	unequal.Spec.Containers[0].Resources.Requests[rbln.Resource] = resource.MustParse("1")
	onlyRequest.Spec.Containers[0].Resources.Limits = nil
	for i, pod := range []*corev1.Pod{podOf("a=500m"), podOf("a=-1"), podOf("a=1e30"), unequal, onlyRequest} {
		if Valid(pod) {
			t.Errorf("pod %d is taken for valid", i)
		}
	}
	if !Valid(podOf("a=2.0", "b=0")) {
		t.Error("2.0 and 0 are taken for invalid")
	}
	for _, pod := range []*corev1.Pod{podOf("a=100", "b=29"), podOf("a=9223372036854775807", "b=9223372036854775807", "c=3")} {
		if err := Convert(pod, Aligned, nil); err == nil || !strings.Contains(err.Error(), "more than 128") {
			t.Errorf("too many NPUs gave %v", err)
		}
	}
	edited := mustConvert(t, podOf("a=2"))
	setLimit(&edited.Spec.Containers[0], rbln.Resource, 8)
	if err := Restore(edited); err == nil || !strings.Contains(err.Error(), "remove one of them") {
		t.Errorf("a copy with another limit gave %v", err)
	}
}

func TestPlacementAsTyped(t *testing.T) {
	for value, want := range map[string]Placement{"": Aligned, " Any\r": Anywhere, "ALIGNED": Aligned, "true": ""} {
		pod := &corev1.Pod{}
		pod.Annotations = map[string]string{PlacementAnnotation: value}
		if got, err := PlacementOf(pod); got != want || (err != nil) != (want == "") {
			t.Errorf("%q gave %q and %v", value, got, err)
		}
	}
}

func TestNoTemplateStallsTheScheduler(t *testing.T) {
	for name, template := range templatesByName {
		claim := template.Claim(rbln.DRADriver)
		count := shape.PlainCount(claim, func(string) bool { return true })
		if len(claim.Requests) != template.NPUs || len(claim.Constraints) > 32 || count > shape.MaxPlainCount {
			t.Errorf("%s has %d requests, %d constraints and a plain count of %d", name, len(claim.Requests), len(claim.Constraints), count)
		}
	}
}
