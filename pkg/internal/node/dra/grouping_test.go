package dra

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// readSets reads "ab cd" as two sets of two devices.
func readSets(text string) (all []npu.Set) {
	for word := range strings.FieldsSeq(text) {
		var set npu.Set
		for _, letter := range word {
			set = append(set, npu.Address(letter))
		}
		all = append(all, npu.NewSet(set...))
	}
	return all
}

func spell(all ...npu.Set) string {
	var words []string
	for _, set := range all {
		var word string
		for _, address := range set {
			word += string(address)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// demandOf reads "abcd > ab cd" as a pod with two stages, and "! ab cd" as one past its init container. Pods are as old as their names sort.
func demandOf(name, text string) demand {
	d := demand{pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}}}
	text, d.pastInit = strings.CutPrefix(text, "!")
	for groups := range strings.SplitSeq(text, ">") {
		d.stages = append(d.stages, stage{groups: readSets(groups)})
	}
	return d
}

func TestPlanGroups(t *testing.T) {
	for name, c := range map[string]struct {
		claims, present string
		pods            []string
		groups, staged  string
		unserved        string
	}{
		"no pod yet":                      {claims: "ab cd", groups: "ab cd"},
		"two claims in a container":       {claims: "ab", pods: []string{"abcd"}, groups: "abcd"},
		"a claim over two containers":     {claims: "abcd", pods: []string{"a b"}, groups: "a b cd"},
		"an init container first":         {claims: "abcd", pods: []string{"abcd > ab cd"}, groups: "abcd", staged: "abcd"},
		"an init container that fits":     {claims: "abcd", pods: []string{"ab > ab c d"}, groups: "ab c d"},
		"after an init container":         {claims: "abcd", present: "abcd", pods: []string{"ab cd"}, groups: "ab cd"},
		"the older pod first":             {claims: "ab cd", pods: []string{"ab", "abcd"}, groups: "ab cd", unserved: "1"},
		"the pod that has its groups":     {claims: "ab cd", present: "abcd", pods: []string{"ab", "abcd"}, groups: "abcd", unserved: "0"},
		"the pod that is past its init":   {claims: "abcd", present: "abcd", pods: []string{"abcd > ab cd", "! ab cd"}, groups: "ab cd", unserved: "0"},
		"containers that overlap":         {claims: "ab", pods: []string{"a > ab b"}, groups: "ab", unserved: "0"},
		"a group that nobody asks for":    {claims: "ab cd", present: "abcd", groups: "abcd"},
		"a claim that has been given up":  {claims: "ab", present: "abcd", groups: "ab"},
		"a claim that is yet to be ready": {claims: "ab", present: "abcd", pods: []string{"abcd"}, groups: "abcd"},
	} {
		t.Run(name, func(t *testing.T) {
			var demands []demand
			for i, text := range c.pods {
				demands = append(demands, demandOf(fmt.Sprint(i), text))
			}
			plan := planGroups(readSets(c.claims), readSets(c.present), demands)
			var unserved string
			for pod := range plan.unserved {
				unserved += pod
			}
			if spell(plan.Groups...) != c.groups || spell(plan.Staged) != c.staged || unserved != c.unserved {
				t.Errorf("groups %q, staged %q, unserved %v", spell(plan.Groups...), spell(plan.Staged), plan.unserved)
			}
		})
	}
}

// A plan that changed at the next pass would regroup for ever.
func TestPlansAreExactAndSettle(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	claims := readSets("ab c def")
	for range 2000 {
		var demands []demand
		for i := range random.IntN(4) {
			var text string
			for range 1 + random.IntN(4) {
				text += []string{"ab", "abc", "a", "c", "def", "de", "f", "cdef"}[random.IntN(8)] + []string{" ", " > "}[random.IntN(2)]
			}
			demands = append(demands, demandOf(fmt.Sprint(i), text))
		}
		plan := planGroups(claims, nil, demands)
		if all := slices.Concat(plan.Groups...); len(all) != 6 || len(npu.NewSet(all...)) != 6 {
			t.Fatalf("%v: the groups %q do not have each device once", demands, spell(plan.Groups...))
		}
		for _, d := range demands {
			if served := d.isServedBy(plan.Groups); !served && plan.unserved[d.pod.Name] == nil {
				t.Fatalf("%v: pod %s has neither its groups nor a reason", demands, d.pod.Name)
			}
		}
		second := planGroups(claims, plan.Groups, demands)
		if third := planGroups(claims, second.Groups, demands); spell(third.Groups...) != spell(second.Groups...) {
			t.Fatalf("%v: the groups %q became %q", demands, spell(second.Groups...), spell(third.Groups...))
		}
	}
}

func TestSidecarRunsBesideLaterStages(t *testing.T) {
	uses := func(name string, requests ...string) corev1.Container {
		container := corev1.Container{Name: name}
		for _, request := range requests {
			container.Resources.Claims = append(container.Resources.Claims, corev1.ResourceClaim{Name: "npus", Request: request})
		}
		return container
	}
	sidecar := uses("sidecar", "c")
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		ResourceClaims: []corev1.PodResourceClaim{{Name: "npus", ResourceClaimName: new("claim")}},
		InitContainers: []corev1.Container{uses("first", ""), uses("plain"), sidecar, uses("second", "a")},
		Containers:     []corev1.Container{uses("main", "a", "b")},
	}}
	claim := ledger.Record{Devices: []ledger.AllocatedDevice{{Address: "a", Request: "a"}, {Address: "b", Request: "b"}, {Address: "c", Request: "c"}}}
	var got []string
	for _, stage := range stagesOf(pod, map[string]ledger.Record{"claim": claim}, func(npu.Address) bool { return true }) {
		got = append(got, stage.initContainer+": "+spell(stage.groups...))
	}
	if want := []string{"first: abc", "second: c a", ": c ab"}; !slices.Equal(got, want) {
		t.Errorf("stages = %q, want %q", got, want)
	}
}
