package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/tools"
)

const prometheusAddress = lab.GuestIP + ":9090"

// Prometheus is a real one in the lab's network. The test plays the Prometheus operator for it.
type Prometheus struct {
	// Dashboard is the JSON in the chart's ConfigMap.
	Dashboard string
	// Targets holds the URLs that it scrapes, by job.
	Targets map[string][]string

	client *http.Client
}

// serviceMonitor has the fields that scrapeConfigs follows. Decoding fails on any other.
type serviceMonitor struct {
	Selector  metav1.LabelSelector
	Endpoints []struct {
		Port, Path, Scheme, Interval, ScrapeTimeout, BearerTokenFile string
		HonorLabels                                                  bool
		TLSConfig                                                    struct{ InsecureSkipVerify bool }
		Relabelings                                                  []struct {
			Action, Regex, TargetLabel string
			SourceLabels               []string
		}
	}
}

// section is a part of Prometheus's configuration.
type section = map[string]any

// StartPrometheus runs Prometheus until the test ends, with what the chart renders for a cluster that
// has the Prometheus operator. It scrapes every second, and token is that of its ServiceAccount.
func (c *Cluster) StartPrometheus(t testing.TB, token string) *Prometheus {
	t.Helper()
	programs, err := tools.Prometheus(t.Context())
	Check(t, err)
	manifest, err := c.Helm(t.Context(), "template", release, filepath.Join(c.Repository, "chart"), "-n", SystemNamespace,
		"--api-versions=monitoring.coreos.com/v1/ServiceMonitor,monitoring.coreos.com/v1/PrometheusRule", "--show-only=templates/monitoring.yaml",
		"--set=operator.image.repository="+repository+",operator.image.tag="+tag,
		"--set=operator.metrics.serviceMonitor.enabled=true,operator.metrics.serviceMonitor.interval=1s,operator.metrics.serviceMonitor.scrapeTimeout=1s",
		"--set=metricsExporter.serviceMonitor.enabled=true,metricsExporter.serviceMonitor.interval=1s,metricsExporter.serviceMonitor.scrapeTimeout=1s",
		"--set=monitoring.prometheusRule.enabled=true,monitoring.dashboard.enabled=true")
	Check(t, err)

	p := &Prometheus{Targets: map[string][]string{}, client: &http.Client{Transport: &http.Transport{DialContext: c.DialContext}}}
	dir := t.TempDir()
	var jobs []section
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		var object struct {
			Kind string
			Spec json.RawMessage
			Data map[string]string
		}
		Check(t, yaml.Unmarshal([]byte(document), &object))
		switch object.Kind {
		case "ServiceMonitor":
			var monitor serviceMonitor
			Check(t, yaml.UnmarshalStrict(object.Spec, &monitor))
			jobs = append(jobs, p.scrapeConfigs(t, c, monitor, token)...)
		case "PrometheusRule":
			Check(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), object.Spec, 0o600))
		case "ConfigMap":
			p.Dashboard = object.Data["rbln-npus.json"]
		}
	}
	config, err := yaml.Marshal(section{"global": section{"evaluation_interval": "1s"}, "rule_files": []string{"rules.yaml"}, "scrape_configs": jobs})
	Check(t, err)
	Check(t, os.WriteFile(filepath.Join(dir, "prometheus.yaml"), config, 0o600))

	var log strings.Builder
	server := exec.Command(filepath.Join(programs, "prometheus"), "--config.file="+filepath.Join(dir, "prometheus.yaml"),
		"--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+prometheusAddress)
	server.Stdout, server.Stderr = &log, &log
	Check(t, c.StartGuest(server))
	t.Cleanup(func() {
		p.client.CloseIdleConnections()
		_ = server.Process.Kill()
		_ = server.Wait()
		if t.Failed() {
			logTail(t, "log of Prometheus", log.String(), nil)
		}
	})
	return p
}

// scrapeConfigs follows a ServiceMonitor to its pods, and labels them as the Prometheus operator does.
func (p *Prometheus) scrapeConfigs(t testing.TB, c *Cluster, monitor serviceMonitor, token string) (jobs []section) {
	t.Helper()
	var services corev1.ServiceList
	Check(t, c.API.List(t.Context(), &services, client.InNamespace(SystemNamespace), client.MatchingLabels(monitor.Selector.MatchLabels)))
	if len(services.Items) != 1 {
		t.Fatalf("%d Services match %v, want 1", len(services.Items), monitor.Selector.MatchLabels)
	}
	service := services.Items[0].Name
	var found discoveryv1.EndpointSliceList
	Check(t, c.API.List(t.Context(), &found, client.InNamespace(SystemNamespace), client.MatchingLabels{discoveryv1.LabelServiceName: service}))
	for _, endpoint := range monitor.Endpoints {
		var targets, relabelings []section
		for _, slice := range found.Items {
			for _, port := range slice.Ports {
				if *port.Name != endpoint.Port {
					continue
				}
				for _, backend := range slice.Endpoints {
					var pod corev1.Pod
					Check(t, c.API.Get(t.Context(), client.ObjectKey{Namespace: SystemNamespace, Name: backend.TargetRef.Name}, &pod))
					address := net.JoinHostPort(backend.Addresses[0], strconv.Itoa(int(*port.Port)))
					p.Targets[service] = append(p.Targets[service], endpoint.Scheme+"://"+address+endpoint.Path)
					targets = append(targets, section{"targets": []string{address}, "labels": section{
						"service": service, "endpoint": endpoint.Port, "namespace": pod.Namespace, "pod": pod.Name,
						"container": pod.Spec.Containers[0].Name, "__meta_kubernetes_pod_node_name": pod.Spec.NodeName,
					}})
				}
			}
		}
		for _, r := range endpoint.Relabelings {
			relabeling := section{"action": r.Action}
			if r.Regex != "" {
				relabeling["regex"] = r.Regex
			}
			if r.TargetLabel != "" {
				relabeling["source_labels"], relabeling["target_label"] = r.SourceLabels, r.TargetLabel
			}
			relabelings = append(relabelings, relabeling)
		}
		job := section{
			"job_name": service, "scheme": endpoint.Scheme, "metrics_path": endpoint.Path, "honor_labels": endpoint.HonorLabels,
			"scrape_interval": endpoint.Interval, "scrape_timeout": endpoint.ScrapeTimeout, "static_configs": targets, "relabel_configs": relabelings,
			"tls_config": section{"insecure_skip_verify": endpoint.TLSConfig.InsecureSkipVerify},
		}
		if endpoint.BearerTokenFile == "/var/run/secrets/kubernetes.io/serviceaccount/token" {
			job["bearer_token"] = token
		}
		jobs = append(jobs, job)
	}
	return jobs
}

// Query evaluates PromQL now.
func (p *Prometheus) Query(ctx context.Context, query string) (model.Vector, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+prometheusAddress+"/api/v1/query?query="+url.QueryEscape(query), nil)
	if err != nil {
		return nil, err
	}
	response, err := p.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	var answer struct {
		Error string
		Data  struct{ Result model.Vector }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return nil, fmt.Errorf("query %s: %s: %w", query, response.Status, err)
	}
	if answer.Error != "" {
		return nil, fmt.Errorf("query %s: %s", query, answer.Error)
	}
	return answer.Data.Result, nil
}
