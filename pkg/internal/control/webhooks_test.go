package control_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/admission"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/quota"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/tests/lab/tools"
)

// TestWebhooks has a real API server call the webhooks. The end-to-end tests show that the pods then run.
func TestWebhooks(t *testing.T) {
	t.Parallel()
	s := newSite(t, tools.DefaultKubernetes)
	// Until the Service is mended, it leads to a closed port of this machine.
	s.leadServiceHere(t)
	s.patch(t, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: admission.Name}}, `{"spec": {"externalName": "127.0.0.2"}}`)
	leader, stopLeader := s.startWithWebhooks(t)
	s.addChips(t, "claims", v1alpha1.APIDRA)

	t.Run("out of reach", s.testWebhooksOutOfReach)
	t.Run("conversion", s.testConversion)
	t.Run("second apply", s.testSecondApply)
	t.Run("LimitRange", s.testLimitRange)
	t.Run("plain claims", s.testPlainClaims)
	t.Run("quota", s.testQuota)
	t.Run("scoped quota", s.testScopedQuota)
	t.Run("two replicas", func(t *testing.T) { s.testQuotaOnTwoReplicas(t, leader) })
	t.Run("renewal", s.testCertificateRenewal)
	t.Run("both APIs", s.testBothAPIs)
	stopLeader()
	t.Run("controller down", s.testWebhooksDown)
}

func (s *site) testWebhooksOutOfReach(t *testing.T) {
	s.awaitCondition(t, v1beta1.PolicyLimitsThroughDRA, "AdmissionNotReady", "/.../probe")
	early := limitsPod("early", rbln.Resource, 1)
	s.addTeam(t, "early").create(early, client.DryRunAll)

	s.leadServiceHere(t)
	s.awaitCondition(t, v1beta1.PolicyLimitsThroughDRA, "ConvertedToClaims", "")
}

func (s *site) testConversion(t *testing.T) {
	team := s.addTeam(t, "conversion")
	team.create(limitsPod("dry", rbln.Resource, 2), client.DryRunAll)
	pod := limitsPod("job", rbln.Resource, 7)
	team.create(pod)
	if templateOf(pod) != "rbln-limits-npu-7" || len(pod.Spec.Containers[0].Resources.Limits) > 0 || pod.Annotations[limits.Annotation] != "main: rebellions.ai/npu=7" {
		t.Fatalf("the pod has the annotations %v and the spec %+v", pod.Annotations, pod.Spec)
	}
	template := &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: team.name, Name: templateOf(pod)}}
	s.await(t, template, exists)
	first := template.UID
	must(t, s.Delete(t.Context(), template))
	s.await(t, template, func() bool { return template.UID != first })
	var templates resourcev1.ResourceClaimTemplateList
	must(t, team.List(t.Context(), &templates))
	if len(templates.Items) != 1 {
		t.Errorf("there are %d templates after one pod and one dry run", len(templates.Items))
	}

	token := s.tokenOf(t, "scraper")
	s.run(t, s.kubectl, "create", "clusterrolebinding", "scraper", "--clusterrole=rbln-metrics-reader", "--serviceaccount="+namespace+":scraper")
	s.awaitSeries(t, token, `pod_npu_limits{resource="rebellions.ai/npu",workload_container="main",workload_namespace="conversion",workload_pod="job"} 7`)
	s.awaitSeries(t, token, "!pod_waiting_npus")
	unschedulable := `{"status":{"conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable"}]}}`
	must(t, s.Status().Patch(t.Context(), pod.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(unschedulable))))
	s.awaitSeries(t, token, `pod_waiting_npus{workload_namespace="conversion",workload_pod="job"} 7`)

	copied := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "copy", Annotations: pod.Annotations}, Spec: *pod.Spec.DeepCopy()}
	copied.Spec.NodeName = "claims"
	team.create(copied, client.DryRunAll)
	if len(copied.Spec.ResourceClaims) != 1 || copied.Spec.NodeName != "" || !strings.Contains(copied.Spec.Affinity.String(), "Values:[claims]") {
		t.Errorf("a copy with a nodeName has the spec %+v", copied.Spec)
	}
	none := limitsPod("none", rbln.Resource, 0)
	if team.create(none, client.DryRunAll); templateOf(none) != "" {
		t.Errorf("a limit of 0 got %s", templateOf(none))
	}

	loose := limitsPod("loose", rbln.Resource, 16)
	loose.Annotations = map[string]string{limits.PlacementAnnotation: "yes"}
	team.awaitRefusal(loose, `is "yes": set it to aligned or any`)
	loose.Annotations[limits.PlacementAnnotation] = "Any"
	if team.create(loose, client.DryRunAll); templateOf(loose) != "rbln-limits-npu-16-any" || len(team.warnings) != 1 {
		t.Errorf("any 16 got %s, and the warnings %q", templateOf(loose), team.warnings)
	}
	several := limitsPod("several", rbln.Resource, 64)
	several.Annotations = map[string]string{limits.PlacementAnnotation: "any"}
	if team.create(several, client.DryRunAll); templateOf(several) != "rbln-limits-npu-32" {
		t.Errorf("any 64 got %s", templateOf(several))
	}
	unequal := limitsPod("unequal", rbln.Resource, 2)
	unequal.Spec.Containers[0].Resources.Requests = amount(rbln.Resource, 1)
	team.awaitRefusal(unequal, "must be equal to rebellions.ai/npu limit")
	team.awaitRefusal(limitsPod("huge", rbln.Resource, 129), "no node has more than 128")
	team.awaitRefusal(&corev1.Pod{ObjectMeta: named("empty")}, "spec.containers: Required value")
}

const appliedPod = `
apiVersion: v1
kind: Pod
metadata: {name: job}
spec:
  nodeName: claims
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: spot, operator: DoesNotExist}]}]}}}
  resourceClaims: [{name: nic, resourceClaimName: nic}]
  initContainers: [{name: compile, image: job, resources: {limits: {rebellions.ai/npu: 4}}}]
  containers:
    - {name: left, image: job, resources: {claims: [{name: nic}], requests: {rebellions.ai/npu: 2}, limits: {rebellions.ai/npu: 2}}}
    - {name: right, image: job, resources: {limits: {rebellions.ai/npu: 2, cpu: 1}}}
`

func (s *site) testSecondApply(t *testing.T) {
	file := filepath.Join(t.TempDir(), "pod.yaml")
	must(t, os.WriteFile(file, []byte(appliedPod), 0o600))
	for _, serverSide := range []bool{false, true} {
		team := s.addTeam(t, fmt.Sprint("server-side-", serverSide))
		for range 2 {
			s.run(t, s.kubectl, "apply", "-n", team.name, "-f", file, fmt.Sprint("--server-side=", serverSide))
		}
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: team.name, Name: "job"}}
		s.await(t, pod, exists)
		pod.Spec.Containers[0].Resources.Limits = amount(rbln.Resource, 8)
		if err := team.Update(t.Context(), pod); err == nil || !strings.Contains(err.Error(), "pod updates may not change") {
			t.Errorf("changing the limit gave %v", err)
		}
	}
}

func (s *site) testLimitRange(t *testing.T) {
	team := s.addTeam(t, "ranges")
	item := corev1.LimitRangeItem{Type: corev1.LimitTypeContainer, Default: amount(rbln.Resource, 1), Max: amount(rbln.Resource, 4)}
	ranges := &corev1.LimitRange{ObjectMeta: named("npus"), Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{item}}}
	team.create(ranges)
	team.awaitRefusal(limitsPod("large", rbln.Resource, 8), "maximum rebellions.ai/npu usage per Container is 4, but limit is 8")
	pod := limitsPod("job", rbln.Resource, 2)
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "defaulted", Image: "job"})
	if team.create(pod); limits.Describe(limits.Converted(pod)) != "main: rebellions.ai/npu=2, defaulted: rebellions.ai/npu=1" || len(limits.Stated(pod)) > 0 {
		t.Errorf("the pod has the spec %+v", pod.Spec)
	}

	ranges.Spec.Limits[0].Min = amount(rbln.Resource, 1)
	must(t, team.Update(t.Context(), ranges))
	team.awaitRefusal(limitsPod("none", rbln.Resource, 0), "minimum")
	eventually(t, func() error { return team.Create(t.Context(), limitsPod("kept", rbln.Resource, 2), client.DryRunAll) })
	if !strings.Contains(fmt.Sprint(team.warnings), "LimitRange npus has a min") {
		t.Errorf("the warnings are %q", team.warnings)
	}
}

func (s *site) testPlainClaims(t *testing.T) {
	team := s.addTeam(t, "plain")
	template := &resourcev1.ResourceClaimTemplate{ObjectMeta: named("four")}
	template.Spec.Spec = countClaim("", rbln.DRADriver, 4).Spec
	shaped := countClaim("shape", "", 0)
	shaped.Spec.Devices = limits.Template{Resource: rbln.Resource, NPUs: 16}.Claim(rbln.DRADriver)
	for object, want := range map[client.Object][]string{
		countClaim("sixteen", rbln.DRADriver, 16): {"stall the scheduler", "kubectl rbln claim --npus 16"},
		template:                             {"can lie on any cards", "limits: {rebellions.ai/npu: 4}"},
		countClaim("one", rbln.DRADriver, 1): nil, countClaim("gpus", "gpu.example.com", 16): nil, shaped: nil,
	} {
		team.warnings = nil
		if team.create(object); !slices.EqualFunc(team.warnings, want, strings.Contains) {
			t.Errorf("%s got the warnings %q, want %q", object.GetName(), team.warnings, want)
		}
	}
}

func (s *site) testCertificateRenewal(t *testing.T) {
	team := s.addTeam(t, "renewal")
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: admission.Name + "." + namespace + ".svc", MaxAge: 25 * 24 * time.Hour})
	must(t, err)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: admission.Name}}
	awaitTrusted := func(slots ...string) {
		t.Helper()
		configuration := &registration.MutatingWebhookConfiguration{ObjectMeta: named(admission.Name)}
		var bundle []byte
		for _, slot := range slots {
			bundle = append(bundle, secret.Data[slot+".crt"]...)
		}
		s.await(t, configuration, func() bool { return bytes.Equal(configuration.Webhooks[0].ClientConfig.CABundle, bundle) })
		eventually(t, func() error { return team.Create(t.Context(), limitsPod("job", rbln.Resource, 1), client.DryRunAll) })
	}

	s.await(t, secret, exists)
	secret.Data = map[string][]byte{"current.crt": certPEM, "current.key": keyPEM}
	must(t, s.Update(t.Context(), secret))
	s.await(t, secret, func() bool { return bytes.Equal(secret.Data["previous.crt"], certPEM) })
	awaitTrusted("previous", "current")

	must(t, s.Delete(t.Context(), secret))
	secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: admission.Name}}
	s.await(t, secret, exists)
	awaitTrusted("current")
}

func (s *site) testBothAPIs(t *testing.T) {
	team := s.addTeam(t, "both")
	s.addChips(t, "plugin", v1alpha1.APIDevicePlugin)
	eventually(t, func() error {
		pinned := limitsPod("pinned", rbln.Resource, 4)
		pinned.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "plugin"}
		if team.create(pinned, client.DryRunAll); templateOf(pinned) != "" {
			return fmt.Errorf("a pod for the device plugin's node got %s", templateOf(pinned))
		}
		return nil
	})

	// A pod that was converted before the last node left DRA can run nowhere.
	replica, bare := limitsPod("replica", rbln.Resource, 4), limitsPod("bare", rbln.Resource, 4)
	replica.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "serve", UID: "1", Controller: new(true)}}
	for _, pod := range []*corev1.Pod{replica, bare} {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "claims"}
		team.create(pod)
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
		must(t, team.Status().Update(t.Context(), pod))
	}
	s.setAPILabel(t, "claims", `"device-plugin"`)
	s.awaitGone(t, replica)
	s.awaitEvent(t, "replica", "ReplacedForNPUAPI", "only nodes that use device-plugin")
	s.awaitEvent(t, "bare", "WrongNPUAPI", "create it again")
	s.await(t, bare, exists)

	must(t, team.Delete(t.Context(), bare))
	s.awaitGone(t, &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: team.name, Name: templateOf(bare)}})
}

func (s *site) testWebhooksDown(t *testing.T) {
	team := s.addTeam(t, "down")
	team.awaitRefusal(limitsPod("npus", rbln.Resource, 1), "failed calling webhook")
	gpus := limitsPod("gpus", "example.com/gpu", 1)
	gpus.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "nic", ResourceClaimName: new("nic")}}
	for _, object := range []client.Object{gpus, limitsPod("none", rbln.Resource, 0), countClaim("no-quota", rbln.DRADriver, 1)} {
		team.create(object)
	}

	limited := client.NewNamespacedClient(s.Client, "quota")
	must(t, limited.Create(t.Context(), limitsPod("gpus", "example.com/gpu", 1)))
	must(t, limited.Create(t.Context(), countClaim("gpus", "gpu.example.com", 1)))
	if err := limited.Create(t.Context(), countClaim("npus", rbln.DRADriver, 1)); err == nil {
		t.Error("a claim passed its quota unchecked")
	}
}

// testQuotaWithoutMatchConditions is for a cluster that has no DRA, and sends a webhook every pod.
func (s *site) testQuotaWithoutMatchConditions(t *testing.T) {
	s.leadServiceHere(t)
	s.setSpec(t, `{"devicePlugin": {"useGenericResourceName": false}}`)
	_, stop := s.startWithWebhooks(t)
	team := s.addTeam(t, "team")
	team.setQuota(quota.TotalKey, 8)
	team.create(limitsPod("atom", rbln.AtomResource, 6))
	team.awaitRefusal(limitsPod("rebel", rbln.RebelResource, 4), "used: requests.rebellions.ai/npu=6")
	stop()
	team.create(limitsPod("plain", corev1.ResourceCPU, 1))
}
