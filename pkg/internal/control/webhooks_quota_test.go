package control_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/quota"
	"rbln-npu-operator/pkg/internal/rbln"
)

func (s *site) testQuota(t *testing.T) {
	team := s.addTeam(t, "quota")
	team.setQuota(quota.TotalKey, 8)
	team.create(limitsPod("dry", rbln.Resource, 8), client.DryRunAll)
	converted, kept := limitsPod("converted", rbln.AtomResource, 4), limitsPod("kept", rbln.Resource, 2)
	kept.Spec.NodeSelector = map[string]string{"rebellions.ai/npu.api": "device-plugin"}
	for _, object := range []client.Object{converted, kept, countClaim("family", "rebel100."+rbln.DRADriver, 2)} {
		team.create(object)
	}
	const full = "used: requests.rebellions.ai/npu=8,"
	team.awaitRefusal(limitsPod("more", rbln.Resource, 1), full)
	team.awaitRefusal(countClaim("more", rbln.DRADriver, 1), full)

	// The claims that Kubernetes makes for these pods add nothing, but a tenant's imitation would.
	madeFor := func(pod *corev1.Pod, npus int64, annotation, value string) *resourcev1.ResourceClaim {
		claim := countClaim(pod.Name, rbln.DRADriver, npus)
		claim.Namespace, claim.Annotations = team.name, map[string]string{annotation: value}
		claim.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)}}
		return claim
	}
	team.create(madeFor(converted, 4, resourcev1.PodResourceClaimAnnotation, converted.Spec.ResourceClaims[0].Name), client.DryRunAll)
	team.create(madeFor(kept, 2, resourcev1.ExtendedResourceClaimAnnotation, "true"), client.DryRunAll)
	s.run(t, s.kubectl, "create", "rolebinding", "tenant", "-n", team.name, "--clusterrole=cluster-admin", "--user=tenant")
	config := rest.CopyConfig(s.restConfig)
	config.Impersonate.UserName = "tenant"
	tenant := *team
	tenant.Client = newClient(t, config)
	tenant.awaitRefusal(madeFor(kept, 2, resourcev1.ExtendedResourceClaimAnnotation, "true"), full)

	// A pod's room comes free with the pod, long before its reservation would expire.
	must(t, team.Delete(t.Context(), converted))
	team.awaitRefusal(limitsPod("more", rbln.Resource, 5), "used: requests.rebellions.ai/npu=4,")
	var reservations corev1.ConfigMap
	must(t, s.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "rbln-quota-" + team.name}, &reservations))
	if !strings.Contains(fmt.Sprint(reservations.Data), string(converted.UID)) {
		t.Errorf("the reservations are %v", reservations.Data)
	}
}

func (s *site) testScopedQuota(t *testing.T) {
	team := s.addTeam(t, "scoped")
	must(t, s.Create(t.Context(), &schedulingv1.PriorityClass{ObjectMeta: named("urgent"), Value: 1000}))
	scoped := &corev1.ResourceQuota{ObjectMeta: named("urgent"), Spec: corev1.ResourceQuotaSpec{
		Hard: amount(quota.ClassKey(rbln.DRADriver), 2),
		ScopeSelector: &corev1.ScopeSelector{MatchExpressions: []corev1.ScopedResourceSelectorRequirement{
			{ScopeName: corev1.ResourceQuotaScopePriorityClass, Operator: corev1.ScopeSelectorOpIn, Values: []string{"urgent"}},
		}},
	}}
	team.create(scoped)
	byLimits, byClaim := limitsPod("limits", rbln.Resource, 4), limitsPod("claim", corev1.ResourceCPU, 1)
	byClaim.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "npus", ResourceClaimName: new("named")}}
	team.create(countClaim("named", rbln.DRADriver, 4))
	for _, pod := range []*corev1.Pod{byLimits, byClaim} {
		urgent := pod.DeepCopy()
		urgent.Spec.PriorityClassName = "urgent"
		team.awaitRefusal(urgent, "exceeded quota: urgent")
		team.create(pod)
	}

	byClass := limitsPod("class", corev1.ResourceName(quota.ClassResource(rbln.DRADriver)), 4)
	byClass.Spec.PriorityClassName = "urgent"
	team.awaitRefusal(byClass, "exceeded quota: urgent")

	terminating := &corev1.ResourceQuota{ObjectMeta: named("terminating"), Spec: corev1.ResourceQuotaSpec{
		Hard: amount(quota.TotalKey, 2), Scopes: []corev1.ResourceQuotaScope{corev1.ResourceQuotaScopeTerminating},
	}}
	team.create(terminating)
	addDeadline := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"activeDeadlineSeconds": 3600}}`))
	eventually(t, func() error {
		if err := team.Patch(t.Context(), byLimits, addDeadline, client.DryRunAll); err == nil || !strings.Contains(err.Error(), "exceeded quota: terminating") {
			return fmt.Errorf("moving a pod into a full scope gave: %w", err)
		}
		return nil
	})

	must(t, team.Delete(t.Context(), terminating))
	must(t, team.Delete(t.Context(), scoped))
	s.awaitGone(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "rbln-quota-" + team.name}})
}

// testQuotaOnTwoReplicas stores no pod, so only the reservations can hold the quota.
func (s *site) testQuotaOnTwoReplicas(t *testing.T, leader string) {
	team := s.addTeam(t, "replicas")
	team.setQuota(quota.TotalKey, 8)
	standby, _ := s.startWithWebhooks(t)
	webhook := s.quotaWebhook(t)
	pod := func(number int, npus int64) *corev1.Pod {
		pod := limitsPod(fmt.Sprint("job-", number), rbln.Resource, npus)
		pod.Namespace, pod.UID = team.name, types.UID(pod.Name)
		return pod
	}
	eventually(t, func() error {
		_, err := review(standby, webhook, pod(0, 9))
		return err
	})
	guessed := *webhook.DeepCopy()
	guessed.Service.Path = new("/" + strings.Repeat("0", 32) + "/quota")
	if _, err := review(standby, guessed, pod(0, 8)); err == nil || !strings.Contains(err.Error(), "404") {
		t.Errorf("a request without the token gave %v", err)
	}

	var admitted atomic.Int32
	var requests sync.WaitGroup
	for number := range 24 {
		requests.Go(func() {
			allowed, err := review([]string{leader, standby}[number%2], webhook, pod(number, 1))
			if err != nil {
				t.Error(err)
			} else if allowed {
				admitted.Add(1)
			}
		})
	}
	requests.Wait()
	if admitted.Load() != 8 {
		t.Errorf("%d of 24 pods were admitted under a quota of 8", admitted.Load())
	}
}
