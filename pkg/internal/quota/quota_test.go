package quota

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/shape"
)

const driver = rbln.DRADriver

func quotaOf(keys ...corev1.ResourceName) *corev1.ResourceQuota {
	q := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "npus"}, Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{}}}
	for _, key := range keys {
		q.Spec.Hard[key] = resource.MustParse("8")
	}
	return q
}

func limited(uid types.UID, name corev1.ResourceName, count int64) Pod {
	return Pod{UID: uid, Limits: map[corev1.ResourceName]int64{name: count}}
}

func converted(uid types.UID, name corev1.ResourceName, count int) Pod {
	return Pod{UID: uid, Claims: []PodClaim{{Name: "npus", Template: limits.Template{Resource: name, NPUs: count, Placement: limits.Aligned}.Name()}}}
}

func claim(name, class string, count int64) Claim {
	return Claim{Name: name, Requests: []Request{{{class, count}}}}
}

func madeFor(owner types.UID, c Claim) Claim {
	c.Owner, c.NameInPod = owner, "npus"
	return c
}

func TestEveryRouteCounts(t *testing.T) {
	const atomKey, vf4Key = "requests.rebellions.ai/ATOM", "requests.rebellions.ai/npu-vf4"
	servedByKubernetes := limited("p", rbln.Resource, 4)
	servedByKubernetes.LimitsClaim = "made"
	abandoned := claim("abandoned", driver, 4)
	abandoned.Abandoned = true
	for name, test := range map[string]struct {
		pods   []Pod
		claims []Claim
		// otherKey is in the quota beside the key that is counted.
		otherKey           corev1.ResourceName
		total, class, atom float64
	}{
		"limits on both APIs":       {pods: []Pod{limited("a", rbln.Resource, 4), converted("b", rbln.Resource, 2)}, total: 6, class: 2},
		"the families' names":       {pods: []Pod{limited("a", rbln.AtomResource, 1), converted("b", rbln.AtomResource, 2), converted("c", rbln.RebelResource, 4)}, total: 7, class: 6, atom: 3},
		"the families' classes":     {claims: []Claim{claim("a", "atom."+driver, 1), claim("b", "rebel100."+driver, 2), claim("c", driver, 4)}, total: 7, class: 7},
		"a pod and its claim":       {pods: []Pod{converted("p", rbln.AtomResource, 4)}, claims: []Claim{madeFor("p", claim("c", driver, 4))}, total: 4, class: 4, atom: 4},
		"an imitated template":      {pods: []Pod{converted("p", rbln.Resource, 1)}, claims: []Claim{madeFor("p", claim("c", driver, 32))}, total: 32, class: 32},
		"two claims for one name":   {pods: []Pod{converted("p", rbln.Resource, 4)}, claims: []Claim{madeFor("p", claim("c", driver, 4)), madeFor("p", claim("d", driver, 4))}, total: 8, class: 8},
		"the scheduler's claim":     {pods: []Pod{servedByKubernetes}, claims: []Claim{madeFor("p", claim("made", driver, 4))}, total: 4, class: 4},
		"an imitation of that":      {pods: []Pod{servedByKubernetes}, claims: []Claim{madeFor("p", claim("forged", driver, 4))}, total: 8, class: 4},
		"a class's name in limits":  {pods: []Pod{limited("a", corev1.ResourceName(ClassResource(driver)), 4), limited("b", corev1.ResourceName(ClassResource("gpu.example.com")), 2)}, total: 4, class: 4},
		"a pod that changes scope":  {pods: []Pod{converted("p", rbln.Resource, 4), converted("p", rbln.Resource, 4)}, total: 4, class: 4},
		"a lost pod's claim":        {claims: []Claim{abandoned}},
		"that claim in other hands": {pods: []Pod{{UID: "q", Claims: []PodClaim{{Claim: abandoned.Name}}}}, claims: []Claim{abandoned}, total: 4, class: 4},
		"alternatives":              {claims: []Claim{{Name: "c", Requests: []Request{{{driver, 2}, {"atom." + driver, 4}}}}}, total: 4, class: 4},
		"functions and VMs": {
			pods:   []Pod{converted("a", rbln.VF4Resource, 2), limited("b", "rebellions.ai/RBLN-CA25_PF", 1)},
			claims: []Claim{claim("c", "vfio-"+driver, 1), claim("d", rbln.VF1Class, 1)}, total: 3.5, class: 2.5,
		},
		"functions with their own key": {pods: []Pod{converted("a", rbln.VF4Resource, 8), limited("b", rbln.VF4Resource, 8)}, otherKey: vf4Key},
		"chips beside that key":        {pods: []Pod{converted("a", rbln.VF4Resource, 1)}, claims: []Claim{madeFor("a", claim("c", driver, 4))}, otherKey: vf4Key, total: 4, class: 4},
	} {
		namespace := Namespace{driver, test.pods, test.claims}
		for key, want := range map[corev1.ResourceName]float64{TotalKey: test.total, ClassKey(driver): test.class, atomKey: test.atom} {
			q := quotaOf(key)
			if test.otherKey != "" {
				q = quotaOf(key, test.otherKey)
			}
			if got := namespace.Used(q, key); got != want {
				t.Errorf("%s: %s counts %v, want %v", name, key, got, want)
			}
		}
	}
}

func TestScopesSelectPodsAndTheirClaims(t *testing.T) {
	read := func(count string, edit func(*corev1.Pod)) Pod {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(count)}}
		pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{rbln.Resource: resource.MustParse(count)}}}}
		edit(pod)
		return PodOf(pod)
	}
	urgentWithClaim := func(pod *corev1.Pod) {
		pod.Spec.PriorityClassName = "urgent"
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "npus", ResourceClaimName: new("shared")}}
	}
	namespace := Namespace{driver, []Pod{
		read("0", urgentWithClaim), read("1", urgentWithClaim),
		read("2", func(pod *corev1.Pod) { pod.Spec.ActiveDeadlineSeconds = new(int64(60)) }),
		read("4", func(pod *corev1.Pod) { pod.Status.QOSClass = corev1.PodQOSBestEffort }),
		read("8", func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{Namespaces: []string{"other"}}}}}
		}),
	}, []Claim{claim("shared", driver, 16), claim("unused", driver, 32)}}

	for scope, want := range map[string]float64{
		"": 63, "Terminating": 2, "NotTerminating": 29, "BestEffort": 4, "NotBestEffort": 27, "CrossNamespacePodAffinity": 8, "VolumeAttributesClass": 0,
		"PriorityClass": 17, "PriorityClass In urgent": 17, "PriorityClass In low": 0, "PriorityClass NotIn urgent": 14, "PriorityClass DoesNotExist": 14,
	} {
		q := quotaOf(TotalKey)
		if words := strings.Fields(scope); len(words) == 1 {
			q.Spec.Scopes = []corev1.ResourceQuotaScope{corev1.ResourceQuotaScope(scope)}
		} else if len(words) > 1 {
			q.Spec.ScopeSelector = &corev1.ScopeSelector{MatchExpressions: []corev1.ScopedResourceSelectorRequirement{
				{ScopeName: corev1.ResourceQuotaScope(words[0]), Operator: corev1.ScopeSelectorOperator(words[1]), Values: words[2:]},
			}}
		}
		if got := namespace.Used(q, TotalKey); got != want {
			t.Errorf("the scope %q counts %v, want %v", scope, got, want)
		}
	}
}

func TestSecondCreateDoesNotHideAClaimFromAScope(t *testing.T) {
	q := quotaOf(TotalKey)
	q.Spec.Scopes = []corev1.ResourceQuotaScope{corev1.ResourceQuotaScopeNotTerminating}
	namespace := Namespace{driver, []Pod{{UID: "p", Claims: []PodClaim{{Claim: "big"}}}}, []Claim{claim("big", driver, 8), claim("big", driver, 1)}}
	if got := namespace.Used(q, TotalKey); got < 8 {
		t.Errorf("the scope counts %v, but its pod holds 8", got)
	}
}

func TestClaimsAreChargedAsKubernetesDoes(t *testing.T) {
	c := &resourcev1.ResourceClaim{}
	c.Spec.Devices = limits.Template{Resource: rbln.Resource, NPUs: 7, Placement: limits.Aligned}.Claim(driver)
	for _, request := range []resourcev1.ExactDeviceRequest{
		{DeviceClassName: driver, AllocationMode: resourcev1.DeviceAllocationModeAll},
		{DeviceClassName: driver, Count: 100, AdminAccess: new(true)},
		{DeviceClassName: "gpu.example.com", Count: 100},
	} {
		c.Spec.Devices.Requests = append(c.Spec.Devices.Requests, resourcev1.DeviceRequest{Exactly: &request})
	}
	if got := (Namespace{Driver: driver, Claims: []Claim{ClaimOf(c, driver)}}).Used(quotaOf(TotalKey), TotalKey); got != 7+32 {
		t.Errorf("the claim counts %v, want 39", got)
	}
}

func TestCheckRefusesOnlyWhatAdds(t *testing.T) {
	q, six := quotaOf(TotalKey), Namespace{Driver: driver, Pods: []Pod{converted("p", rbln.Resource, 6)}}
	if err := Check(q, six, six.With(nil, []Claim{claim("c", driver, 2)})); err != nil {
		t.Errorf("filling the quota: %v", err)
	}
	over := six.With([]Pod{limited("q", rbln.AtomResource, 3)}, nil)
	const want = "exceeded quota: npus, requested: requests.rebellions.ai/npu=3, used: requests.rebellions.ai/npu=6, limited: requests.rebellions.ai/npu=8 "
	if err := Check(q, six, over); err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("going past it: %v", err)
	}
	if err := Check(q, over, over.With(nil, []Claim{madeFor("p", claim("c", driver, 6))})); err != nil {
		t.Errorf("an admitted pod's claim, after the quota was lowered: %v", err)
	}
}

func TestNICsAreNotCounted(t *testing.T) {
	withNICs := &resourcev1.ResourceClaim{}
	withNICs.Spec.Devices = shape.Shape{NPUs: 4, NICs: shape.NICs{Count: 2}}.Claim()
	if got := ClaimOf(withNICs, driver).Requests; len(got) != 1 || !slices.Equal(got[0], Request{{driver, 4}}) {
		t.Errorf("the claim counts as %v, want 4 NPUs", got)
	}
}
