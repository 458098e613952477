package chart_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/tests/lab/tools"
)

const withPrometheusOperator = "--api-versions=monitoring.coreos.com/v1/ServiceMonitor,monitoring.coreos.com/v1/PrometheusRule"

type monitoringObject struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta
	Spec            json.RawMessage
}

func TestMonitoringValues(t *testing.T) {
	every := read(t, "testdata/every-key.yaml", &tree{})
	oldest, err := tools.HelmRelease(t.Context(), tools.OldestHelm)
	if err != nil {
		t.Fatal(err)
	}
	manifest, err := templateWith(t, oldest, every, "--kube-version=1.34.3", "--api-versions=monitoring.coreos.com/v1/ServiceMonitor", "--api-versions=monitoring.coreos.com/v1/PrometheusRule")
	if err != nil {
		t.Fatal(manifest)
	}
	found := slices.Concat(objects[monitoringObject](t, manifest, "ServiceMonitor"), objects[monitoringObject](t, manifest, "PrometheusRule"))
	for release, wanted := range map[string][]string{
		"prometheus": {`"interval":"1m"`, `"scrapeTimeout":"20s"`, `"regex":"pod"`, `"port":"https"`},
		"agents":     {`"interval":"15s"`, `"scrapeTimeout":"5s"`, `"regex":"namespace|pod|container"},{"action":"labeldrop","regex":"endpoint"}`, `"honorLabels":true`},
		"rules":      {`(rbln_npu_temperature) \u003e 78`, "{{ $labels.hostname }}"},
	} {
		i := slices.IndexFunc(found, func(o monitoringObject) bool { return o.Metadata.Labels["release"] == release })
		for _, want := range wanted {
			if i < 0 || !strings.Contains(string(found[i].Spec), want) {
				t.Errorf("nothing labelled release=%s has %s: %s", release, want, manifest)
			}
		}
	}
	board := objects[corev1.ConfigMap](t, manifest, "ConfigMap")[0]
	if board.Namespace != "default" || board.Labels["grafana_dashboard"] != "1" || board.Labels["example.com/board"] != "yes" ||
		board.Annotations["grafana_folder"] != "NPUs" || !json.Valid([]byte(board.Data["rbln-npus.json"])) {
		t.Errorf("dashboard: %+v", board.ObjectMeta)
	}
	port := objects[corev1.Service](t, manifest, "Service")[1].Spec.Ports[0]
	served := objects[appsv1.Deployment](t, manifest, "Deployment")[0].Spec.Template.Spec.Containers[0].Ports[1]
	if port.Port != 9443 || served.ContainerPort != 9443 || port.TargetPort.StrVal != served.Name {
		t.Errorf("the Service has %+v, and the controller %+v", port, served)
	}

	for name, tc := range map[string]struct {
		manifest string
		absent   []string
	}{
		"without the CRDs": {render(t, every), []string{"monitoring.coreos.com"}},
		"by default":       {render(t, image, withPrometheusOperator), []string{"monitoring.coreos.com", "grafana_dashboard"}},
		"with metrics off": {
			render(t, every, withPrometheusOperator, "--set-string=operator.metrics.enabled=False,metricsExporter.enabled=False,admissionWebhook.enabled=False"),
			[]string{"kind: ServiceMonitor", "kind: Service\n", "--metrics-bind-address", "tokenreviews", "name: rbln-metrics-reader", "rbln-admission", "--admission-port"},
		},
	} {
		for _, text := range tc.absent {
			if strings.Contains(tc.manifest, text) {
				t.Errorf("%s, the chart renders %q", name, text)
			}
		}
	}
}

func TestMonitoringMistakes(t *testing.T) {
	for values, want := range map[string]string{
		"  metrics: {port: 8081}": "operator.metrics.port",
		"  metrics: {port: 0}":    "operator.metrics.enabled=false",
		"  metrics: {serviceMonitor: {enabled: true, interval: '30'}}":        "operator.metrics.serviceMonitor.interval must be a duration",
		"metricsExporter: {serviceMonitor: {enabled: true, interval: ' 5S'}}": "metricsExporter.serviceMonitor.scrapeTimeout is longer",
	} {
		if out, err := template(t, image+values, withPrometheusOperator); err == nil || !strings.Contains(out, want) {
			t.Errorf("values %q: error %v, want %q in\n%.600s", values, err, want, out)
		}
	}
}

// TestAlerts has promtool play series to the plain file of rules.
func TestAlerts(t *testing.T) {
	programs, err := tools.Prometheus(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	promtool := exec.CommandContext(t.Context(), filepath.Join(programs, "promtool"),
		"test", "rules", "testdata/alerts.yaml", "testdata/oncall.yaml")
	if out, err := promtool.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, out)
	}
	cases, err := os.ReadFile("testdata/alerts.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations struct{ Summary, Description, Runbook string }
			}
		}
	}
	read(t, "../../chart/files/alerts.yaml", &file)
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			// TestLinksLeadSomewhere checks that the heading exists.
			if want := "docs/operate/alerts.md" + "#" + strings.ToLower(rule.Alert); rule.Annotations.Runbook != want {
				t.Errorf("%s needs the annotation runbook: %s", rule.Alert, want)
			}
			if !strings.Contains(string(cases), `"`+rule.Alert+`"`) || rule.Annotations.Summary == "" || rule.Annotations.Description == "" {
				t.Errorf("%s needs a case in testdata/alerts.yaml, a summary and a description", rule.Alert)
			}
		}
	}
}

// OpenShift's monitoring of user workloads drops a ServiceMonitor that names a file in Prometheus's pod.
func TestOpenShiftScrapesWithATokenFromASecret(t *testing.T) {
	const values = image + "  metrics: {serviceMonitor: {enabled: true}}\nmetricsExporter: {serviceMonitor: {enabled: true}}\n"
	const onOpenShift = "--api-versions=security.openshift.io/v1"
	manifest := render(t, values, withPrometheusOperator, onOpenShift, "--show-only=templates/monitoring.yaml")
	if strings.Contains(manifest, "File:") {
		t.Fatalf("a ServiceMonitor names a file:\n%s", manifest)
	}
	var spec struct {
		Endpoints []struct {
			Authorization struct{ Credentials corev1.SecretKeySelector }
		}
	}
	if err := json.Unmarshal(objects[monitoringObject](t, manifest, "ServiceMonitor")[0].Spec, &spec); err != nil {
		t.Fatal(err)
	}
	credentials := spec.Endpoints[0].Authorization.Credentials
	secret := objects[corev1.Secret](t, manifest, "Secret")[0]
	isToken := credentials.Key == corev1.ServiceAccountTokenKey && secret.Type == corev1.SecretTypeServiceAccountToken
	if credentials.Name != secret.Name || !isToken {
		t.Errorf("the credentials %+v are not the token in %+v", credentials, secret)
	}
	account := objects[corev1.ServiceAccount](t, manifest, "ServiceAccount")[0]
	binding := objects[rbacv1.ClusterRoleBinding](t, manifest, "ClusterRoleBinding")[0]
	owner := rbacv1.Subject{Kind: "ServiceAccount", Namespace: secret.Namespace, Name: secret.Annotations[corev1.ServiceAccountNameKey]}
	mayRead := slices.Equal(binding.Subjects, []rbacv1.Subject{owner}) && binding.RoleRef.Name == "rbln-metrics-reader"
	if account.Name != owner.Name || !mayRead {
		t.Errorf("the token is of %+v, but the account is %s and the binding %+v", owner, account.Name, binding)
	}

	plain := render(t, values, withPrometheusOperator)
	if !strings.Contains(plain, "bearerTokenFile") {
		t.Error("on plain Kubernetes, Prometheus does not use its own token")
	}
	for where, manifest := range map[string]string{
		"on plain Kubernetes": plain, "without a ServiceMonitor": render(t, image, withPrometheusOperator, onOpenShift),
	} {
		if strings.Contains(manifest, string(corev1.SecretTypeServiceAccountToken)) {
			t.Errorf("a token that never expires is made %s", where)
		}
	}
}
