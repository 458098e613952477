package control_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/admission"
	"rbln-npu-operator/pkg/internal/rbln"
)

// startWithWebhooks starts a controller that serves the webhooks on a port of its own.
func (s *site) startWithWebhooks(t *testing.T) (address string, stop func()) {
	t.Helper()
	var err error
	s.admission, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	return s.admission.Addr().String(), s.startController(t)
}

// leadServiceHere makes the webhooks' Service lead to this process, since the site has no pods.
func (s *site) leadServiceHere(t *testing.T) {
	t.Helper()
	s.patch(t, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: admission.Name}},
		`{"spec": {"type": "ExternalName", "externalName": "127.0.0.1", "clusterIP": null, "clusterIPs": null, "ipFamilies": null, "ipFamilyPolicy": null}}`)
}

// addChips adds a ready node with two cards of four free chips.
func (s *site) addChips(t *testing.T, name string, api v1alpha1.API) {
	t.Helper()
	node := s.addNode(t, name)
	s.patch(t, node, fmt.Sprintf(`{"metadata": {"labels": {"rebellions.ai/npu.api": %q, "kubernetes.io/hostname": %q}}, "spec": {"taints": null}}`, api, name))
	s.awaitAPI(t, name, api, "label")
	status := readyStatus()
	status.API, status.Blocks = api, []v1alpha1.Blocks{{NPUs: 2, Starts: []int32{0, 2, 4, 6}}, {NPUs: 4, Starts: []int32{0, 4}}, {NPUs: 8, Starts: []int32{0}}}
	for position := range int32(8) {
		status.Devices = append(status.Devices, v1alpha1.Device{Name: fmt.Sprint("npu-", position), Position: position, Product: "RBLN-CA25", Healthy: true, Free: true})
	}
	s.report(t, name, status)
}

// team is a namespace. Its client records the API server's warnings.
type team struct {
	client.Client
	t        *testing.T
	name     string
	warnings []string
}

func (s *site) addTeam(t *testing.T, name string) *team {
	t.Helper()
	must(t, s.Create(t.Context(), &corev1.Namespace{ObjectMeta: named(name)}))
	team, config := &team{t: t, name: name}, rest.CopyConfig(s.restConfig)
	config.WarningHandlerWithContext = team
	team.Client = client.NewNamespacedClient(newClient(t, config), name)
	t.Cleanup(func() { must(t, team.DeleteAllOf(context.Background(), &corev1.Pod{}, client.GracePeriodSeconds(0))) })
	return team
}

func (team *team) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	team.warnings = append(team.warnings, text)
}

func (team *team) create(object client.Object, options ...client.CreateOption) {
	team.t.Helper()
	must(team.t, team.Create(team.t.Context(), object, options...))
}

// awaitRefusal tries dry runs until one is refused with the text. The webhooks' caches lag a little.
func (team *team) awaitRefusal(object client.Object, text string) {
	team.t.Helper()
	eventually(team.t, func() error {
		if err := team.Create(team.t.Context(), object.DeepCopyObject().(client.Object), client.DryRunAll); err == nil || !strings.Contains(err.Error(), text) {
			return fmt.Errorf("creating %s gave %w, want %q", object.GetName(), err, text)
		}
		return nil
	})
}

// setQuota returns once the webhook knows of the quota.
func (team *team) setQuota(key corev1.ResourceName, npus int64) {
	team.t.Helper()
	team.create(&corev1.ResourceQuota{ObjectMeta: named("npus"), Spec: corev1.ResourceQuotaSpec{Hard: amount(key, npus)}})
	team.awaitRefusal(limitsPod("too-large", rbln.AtomResource, npus+1), "exceeded quota: npus")
}

func amount(name corev1.ResourceName, count int64) corev1.ResourceList {
	return corev1.ResourceList{name: *resource.NewQuantity(count, resource.DecimalSI)}
}

func limitsPod(name string, kind corev1.ResourceName, npus int64) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: named(name), Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "main", Image: "job", Resources: corev1.ResourceRequirements{Limits: amount(kind, npus)}}},
	}}
}

func countClaim(name, class string, npus int64) *resourcev1.ResourceClaim {
	return &resourcev1.ResourceClaim{ObjectMeta: named(name), Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{
		Requests: []resourcev1.DeviceRequest{{Name: "npus", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: class, Count: npus}}},
	}}}
}

// templateOf names the template of a pod's last claim, or nothing.
func templateOf(pod *corev1.Pod) (name string) {
	for _, claim := range pod.Spec.ResourceClaims {
		name = *claim.ResourceClaimTemplateName
	}
	return name
}

func (s *site) quotaWebhook(t *testing.T) registration.WebhookClientConfig {
	t.Helper()
	configuration := &registration.ValidatingWebhookConfiguration{ObjectMeta: named(admission.Name)}
	s.await(t, configuration, func() bool { return len(configuration.Webhooks) > 0 })
	return configuration.Webhooks[0].ClientConfig
}

// review asks one replica to admit a pod, as an API server would. The pod is never stored.
func review(address string, webhook registration.WebhookClientConfig, pod *corev1.Pod) (allowed bool, err error) {
	body, err := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			Kind: metav1.GroupVersionKind{Version: "v1", Kind: "Pod"}, Operation: admissionv1.Create, Namespace: pod.Namespace, Object: runtime.RawExtension{Object: pod},
		},
	})
	if err != nil {
		return false, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(webhook.CABundle)
	caller := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: admission.Name + "." + namespace + ".svc"},
	}}
	response, err := caller.Post("https://"+address+*webhook.Service.Path, "application/json", bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	var answer admissionv1.AdmissionReview
	if response.StatusCode != http.StatusOK || json.NewDecoder(response.Body).Decode(&answer) != nil {
		return false, fmt.Errorf("the webhook answered %s", response.Status)
	}
	return answer.Response.Allowed, nil
}
