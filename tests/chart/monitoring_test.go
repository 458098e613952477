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
	if out, err := exec.CommandContext(t.Context(), filepath.Join(programs, "promtool"), "test", "rules", "testdata/alerts.yaml").CombinedOutput(); err != nil {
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
				Annotations struct{ Summary, Description string }
			}
		}
	}
	read(t, "../../chart/files/alerts.yaml", &file)
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			if !strings.Contains(string(cases), `"`+rule.Alert+`"`) || rule.Annotations.Summary == "" || rule.Annotations.Description == "" {
				t.Errorf("%s needs a case in testdata/alerts.yaml, a summary and a description", rule.Alert)
			}
		}
	}
}
