package harness

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// settleTime is longer than the agent watches an empty node before it changes the node's API or driver.
const settleTime = 3 * time.Second

// ThroughPasses is for what must not happen. It ends the test unless condition keeps returning nil until every
// loop of the nodes' agents has made a whole pass, and another after settleTime. On a busy machine it takes
// longer, and proves no less.
func (c *Cluster) ThroughPasses(t testing.TB, nodes []string, what string, condition func(context.Context) error) {
	t.Helper()
	for _, delay := range []time.Duration{0, settleTime} {
		since := time.Now().Add(delay)
		Eventually(t, "the agents' passes", func(ctx context.Context) error {
			pending := c.passedSince(ctx, nodes, since)
			if err := condition(ctx); err != nil {
				t.Fatalf("expected %s: %v", what, err)
			}
			return pending
		})
	}
}

// AwaitPasses returns when a node's agent has acted on all that has happened so far.
func (c *Cluster) AwaitPasses(t testing.TB, node string) {
	t.Helper()
	c.ThroughPasses(t, []string{node}, "", func(context.Context) error { return nil })
}

func (c *Cluster) passedSince(ctx context.Context, nodes []string, since time.Time) error {
	const metric = "rbln_node_last_pass_timestamp_seconds"
	for _, node := range nodes {
		agent, err := c.Agent(ctx, node)
		if err != nil {
			return err
		}
		if agent == nil || agent.Status.PodIP == "" {
			return fmt.Errorf("no agent runs on %s", node)
		}
		metrics, err := c.Metrics(ctx, &rest.Config{Host: "http://" + agent.Status.PodIP + ":9090"})
		if err != nil {
			return err
		}
		if metrics[metric] == nil {
			return fmt.Errorf("the agent on %s has no %s", node, metric)
		}
		for _, loop := range metrics[metric].GetMetric() {
			if began := time.UnixMilli(int64(1000 * loop.GetGauge().GetValue())); began.Before(since) {
				return fmt.Errorf("the last pass of %v began at %s", loop.GetLabel(), began)
			}
		}
	}
	return nil
}

// AwaitControllerPasses waits until one of the controller's reconcilers has made that many passes since it started.
func (c *Cluster) AwaitControllerPasses(t testing.TB, reconciler string, count int) {
	t.Helper()
	token := c.scraperToken(t)
	Eventually(t, "the passes of the reconciler "+reconciler, func(ctx context.Context) error {
		pod, err := c.ReadyPod(ctx, controllerComponent, "")
		if err != nil {
			return err
		}
		metrics, err := c.Metrics(ctx, &rest.Config{
			Host: "https://" + pod.Status.PodIP + ":8443", BearerToken: token, TLSClientConfig: rest.TLSClientConfig{Insecure: true},
		})
		if err != nil {
			return err
		}
		for _, series := range metrics["controller_runtime_reconcile_time_seconds"].GetMetric() {
			if series.GetLabel()[0].GetValue() == reconciler && series.GetHistogram().GetSampleCount() >= uint64(count) {
				return nil
			}
		}
		return fmt.Errorf("it has made fewer than %d", count)
	})
}

// scraperToken returns a token with which the controller's metrics can be read.
func (c *Cluster) scraperToken(t testing.TB) string {
	t.Helper()
	ns := c.Namespace(t)
	_, err := c.Kubectl(t.Context(), "create", "clusterrolebinding", ns.Name, "--clusterrole=rbln-metrics-reader", "--serviceaccount="+ns.Name+":default")
	Check(t, err)
	token, err := c.Kubectl(t.Context(), "create", "token", "default", "--namespace="+ns.Name)
	Check(t, err)
	return strings.TrimSpace(token)
}
