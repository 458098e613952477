package packing

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func podOf(t *testing.T, manifest string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{}
	if err := yaml.UnmarshalStrict([]byte(manifest), pod); err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestWhichPodsArePacked(t *testing.T) {
	const preferred, required = "preferredDuringSchedulingIgnoredDuringExecution", "requiredDuringSchedulingIgnoredDuringExecution"
	for manifest, want := range map[string]bool{
		`{}`:                              true,
		`spec: {nodeSelector: {pool: a}}`: true,
		`spec: {affinity: {nodeAffinity: {` + required + `: {nodeSelectorTerms: []}}}}`: true,
		`spec: {affinity: {podAffinity: {` + required + `: [{topologyKey: zone}]}}}`:    true,
		`spec: {affinity: {podAntiAffinity: {}}}`:                                       true,
		`metadata: {annotations: {rebellions.ai/npu.packing: ""}}`:                      true,
		`metadata: {annotations: {rebellions.ai/npu.packing: " False "}}`:               false,
		`metadata: {ownerReferences: [{kind: DaemonSet, controller: true}]}`:            false,
		`spec: {nodeName: a}`: false,
		`spec: {topologySpreadConstraints: [{topologyKey: zone}]}`:                       false,
		`spec: {affinity: {nodeAffinity: {` + preferred + `: [{weight: 1}]}}}`:           false,
		`spec: {affinity: {podAffinity: {` + preferred + `: [{weight: 1}]}}}`:            false,
		`spec: {affinity: {podAntiAffinity: {` + preferred + `: [{weight: 1}]}}}`:        false,
		`spec: {affinity: {podAntiAffinity: {` + required + `: [{topologyKey: zone}]}}}`: false,
	} {
		if got, err := Wanted(podOf(t, manifest)); got != want || err != nil {
			t.Errorf("%s: got %t and %v, want %t", manifest, got, err, want)
		}
	}
	_, err := Wanted(podOf(t, `metadata: {annotations: {rebellions.ai/npu.packing: "off"}}`))
	if err == nil || !strings.Contains(err.Error(), `is "off": set it to "true" or "false"`) {
		t.Errorf("an unknown value gave %v", err)
	}
}

func TestRemoveLeavesWhatOthersHaveWritten(t *testing.T) {
	// The first term is the author's own, although it names our label.
	const own = `spec: {affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [
		{weight: 1, preference: {matchExpressions: [{key: KEY, operator: Exists}]}}]}}}`
	byTier := podOf(t, strings.NewReplacer("KEY", TierLabel, "\t", " ").Replace(own))
	before := byTier.DeepCopy()
	Remove(byTier)
	if diff := cmp.Diff(before, byTier); diff != "" {
		t.Errorf("a pod that was never packed has changed:\n%s", diff)
	}
	byZone := podOf(t, strings.NewReplacer("KEY", "zone", "\t", " ").Replace(own))
	before = byZone.DeepCopy()
	Add(byZone)
	Remove(byZone)
	if diff := cmp.Diff(before, byZone, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("Remove has not undone Add:\n%s", diff)
	}
}
