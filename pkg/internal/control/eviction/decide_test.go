package eviction

import (
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

func owned(apiVersion, kind string, restart corev1.RestartPolicy) *target {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "pod"}, Spec: corev1.PodSpec{RestartPolicy: restart}}
	if kind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, UID: "owner", Controller: new(true)}}
	}
	return &target{pod: pod}
}

func TestDecide(t *testing.T) {
	const always, never = corev1.RestartPolicyAlways, corev1.RestartPolicyNever
	replica := func() *target { return owned("apps/v1", "ReplicaSet", always) }
	bare := func() *target { return owned("", "", always) }
	late := func(t *target) *target { t.late = true; return t }
	on := func(claim string, t *target) *target { t.namedClaims = map[string]string{claim: "npu"}; return t }
	static, foreign := owned("v1", "Node", always), on("c", bare())
	static.pod.Annotations, foreign.pod.Namespace = map[string]string{corev1.MirrorPodAnnotationKey: "x"}, "other"

	// The wants are part of the reason for which the first target stays, without force and with it.
	for _, tc := range []struct {
		name            string
		targets         []*target
		want, wantForce string
	}{
		{"ReplicaSet", []*target{replica()}, "", ""},
		{"StatefulSet", []*target{owned("apps/v1", "StatefulSet", always)}, "", ""},
		{"DaemonSet", []*target{owned("apps/v1", "DaemonSet", always)}, "", ""},
		{"custom service", []*target{owned("ray.io/v1", "RayCluster", always)}, "", ""},
		{"custom task", []*target{owned("argoproj.io/v1alpha1", "Workflow", never)}, "runs to completion", ""},
		{"another group's Job", []*target{owned("batch.volcano.sh/v1alpha1", "Job", never)}, "runs to completion", ""},
		{"deleted Job", []*target{owned("batch/v1", "Job", never)}, "no controller", ""},
		{"launcher", []*target{owned("kubevirt.io/v1", "VirtualMachineInstance", never)}, "virtual machine", ""},
		{"bare", []*target{bare()}, "no controller", ""},
		{"static", []*target{static}, "static pod", "static pod"},
		{"late", []*target{late(replica())}, "after that had died", "after that had died"},
		{"late on an older pod's claim", []*target{on("c", late(replica())), on("c", replica())}, "", ""},
		{"claim shared with a bare pod", []*target{on("c", replica()), on("c", bare())}, "keeps their claim c", ""},
		{"bare pod on another claim", []*target{on("c", replica()), on("d", bare())}, "", ""},
		{"another tenant's claim of that name", []*target{on("c", replica()), foreign}, "", ""},
	} {
		for force, want := range map[bool]string{false: tc.want, true: tc.wantForce} {
			for _, each := range tc.targets {
				each.skipReason = ""
			}
			decide(tc.targets, nil, force)
			if got := tc.targets[0].skipReason; !strings.Contains(got, want) || (got == "") != (want == "") {
				t.Errorf("%s, force %t: stays because %q, want %q", tc.name, force, got, want)
			}
		}
	}
}

func TestJobsPodsAreEvictedOnlyIfTheJobGoesOn(t *testing.T) {
	const onDisruption = `onPodConditions: [{type: DisruptionTarget, status: "True"}]`
	rules := func(limit, rules string) string {
		return "spec: {backoffLimit: " + limit + ", podFailurePolicy: {rules: [" + rules + "]}}"
	}
	for _, tc := range []struct {
		job  string
		pods int
		want bool
	}{
		{"spec: {backoffLimit: 0}", 1, false},
		{"spec: {backoffLimit: 1}", 1, true},
		{"spec: {backoffLimit: 1}", 2, false},
		{"{spec: {backoffLimit: 6}, status: {failed: 6}}", 1, false},
		{"{spec: {backoffLimit: 1}, status: {uncountedTerminatedPods: {failed: [uid]}}}", 1, false},
		{"{spec: {backoffLimit: 1, podReplacementPolicy: Failed}, status: {terminating: 1}}", 1, false},
		{"spec: {backoffLimit: 2147483647, backoffLimitPerIndex: 1}", 8, true},
		{"spec: {backoffLimit: 2147483647, backoffLimitPerIndex: 0}", 1, false},
		{rules("0", "{action: Ignore, "+onDisruption+"}"), 8, true},
		{rules("6", "{action: FailJob, "+onDisruption+"}"), 1, false},
		{rules("6", "{action: FailJob, onExitCodes: {operator: In, values: [42]}}"), 1, true},
		{rules("6", "{action: FailJob, onExitCodes: {operator: NotIn, values: [42]}}, {action: Ignore, "+onDisruption+"}"), 1, false},
	} {
		job := &batchv1.Job{}
		if err := yaml.UnmarshalStrict([]byte(tc.job), job); err != nil {
			t.Fatal(err)
		}
		var targets []*target
		for range tc.pods {
			targets = append(targets, owned("batch/v1", "Job", corev1.RestartPolicyNever))
		}
		decide(targets, map[types.UID]*batchv1.Job{"owner": job}, false)
		if got := targets[0].skipReason == ""; got != tc.want {
			t.Errorf("%d pods of %s: evicted = %t", tc.pods, tc.job, got)
		}
	}
}
