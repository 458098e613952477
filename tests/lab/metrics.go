package lab

import (
	"bytes"
	"context"
	"fmt"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

// SchedulerMetrics returns the scheduler's own metrics, by name.
func (c *Cluster) SchedulerMetrics(ctx context.Context) (map[string]*dto.MetricFamily, error) {
	config := rest.AnonymousClientConfig(c.rest)
	config.Host = "https://" + controlPlaneIP + ":10259"
	return c.Metrics(ctx, config)
}

// Metrics returns, by name, the metrics of a server in the lab's network, such as a pod.
func (c *Cluster) Metrics(ctx context.Context, server *rest.Config) (map[string]*dto.MetricFamily, error) {
	config := rest.CopyConfig(server)
	config.Dial = c.DialContext
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	defer httpClient.CloseIdleConnections()
	client, err := discovery.NewDiscoveryClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	text, err := client.RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the metrics of %s: %w", config.Host, err)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(text))
}
