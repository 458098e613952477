package e2e_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/model"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/sim"
)

const controllerJob = "rbln-operator-controller-manager-metrics-service"

// testPrometheus wants an idle node of eight CA25 cards on DRA, and one of four CR13 on the device plugin.
func testPrometheus(t *testing.T, c *harness.Cluster, dra, plugin npuNode) {
	ns := c.Namespace(t)
	account, request := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "prometheus"}}, &authenticationv1.TokenRequest{}
	ns.Create(account)
	harness.Check(t, c.API.SubResource("token").Create(t.Context(), account, request))
	token := request.Status.Token
	p := c.StartPrometheus(t, token)
	harness.Check(t, differs(1, len(p.Targets[controllerJob])))
	for bearer, want := range map[string]int{"": http.StatusUnauthorized, token: http.StatusForbidden} {
		harness.Check(t, differs(want, scrapeStatus(t, c, p.Targets[controllerJob][0], bearer)))
	}
	_, err := c.Kubectl(t.Context(), "create", "clusterrolebinding", "prometheus", "--clusterrole=rbln-metrics-reader", "--serviceaccount="+ns.Name+":prometheus")
	harness.Check(t, err)

	expect := func(query string, want ...string) {
		t.Helper()
		slices.Sort(want)
		harness.Eventually(t, query, func(ctx context.Context) error {
			samples, err := p.Query(ctx, query)
			var got []string
			for _, sample := range samples {
				got = append(got, fmt.Sprint(sample.Metric, " ", sample.Value))
			}
			slices.Sort(got)
			return errors.Join(err, differs(want, got))
		})
	}
	expect(`sum by (hostname) (up)`, `{} 1`, fmt.Sprintf(`{hostname=%q} 1`, dra.name), fmt.Sprintf(`{hostname=%q} 1`, plugin.name))
	expect(`ALERTS{alertname="RBLNChipFaulted"}`)

	// The rule waits ten seconds, which the other checks fill.
	host := c.Hardware(t, dra.name)
	faulted := host.Devices()[0]
	harness.Check(t, host.SetStatus(faulted.Address, sim.Fault))
	t.Cleanup(func() {
		harness.Check(t, host.SetStatus(faulted.Address, sim.Ready))
		dra.awaitOffered(t, c, 0)
	})
	dra.awaitOffered(t, c, 1)

	var held []string
	nodes := []npuNode{dra, plugin}
	for _, node := range nodes {
		node.create(ns, "on-"+node.name, 2)
	}
	for _, node := range nodes {
		pod := "on-" + node.name
		ns.AwaitReady(pod)
		given := node.given(ns, pod)
		for _, device := range c.Hardware(t, node.name).Devices() {
			if slices.Contains(given.Addresses, device.Address) {
				held = append(held, fmt.Sprintf(`{container="main", hostname=%q, name=%q, namespace=%q, pod=%q} 1`, node.name, strings.TrimPrefix(device.Node, "/dev/"), ns.Name, pod))
			}
		}
	}
	// No other series of an agent's has a holder, not even the agent.
	agents := `{job="rbln-metrics-exporter-service",__name__=~".+",`
	expect(`group by (hostname, name, namespace, pod, container) (`+agents+`pod!=""}) or group by (namespace, container) (`+agents+`pod="",namespace!=""})`, held...)

	var dashboard struct {
		Panels []struct {
			Title, Type string
			Targets     []struct{ Expr string }
		}
	}
	harness.Check(t, json.Unmarshal([]byte(p.Dashboard), &dashboard))
	variables, queries := strings.NewReplacer("$hostname", ".*", "$namespace", ".*", "$__rate_interval", "5m"), map[string]string{}
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 && panel.Type != "row" {
			t.Errorf("panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries[panel.Title] = variables.Replace(target.Expr)
			harness.Eventually(t, "data in the panel "+panel.Title, func(ctx context.Context) error {
				samples, err := p.Query(ctx, queries[panel.Title])
				if err == nil && !slices.ContainsFunc(samples, func(s *model.Sample) bool { return !math.IsNaN(float64(s.Value)) }) {
					err = fmt.Errorf("%s gives %v", queries[panel.Title], samples)
				}
				return err
			})
		}
	}
	// Each simulated card draws 18.5 W.
	expect(queries["Power by node"], fmt.Sprintf(`{hostname=%q} 148`, dra.name), fmt.Sprintf(`{hostname=%q} 74`, plugin.name))
	expect(queries["Power"], `{} 222`)
	expect(queries["NPUs by state"], `{state="free"} 31`, `{state="held"} 4`, `{state="faulty"} 1`, `{state="withheld"} 0`)
	expect(queries["NPU nodes"], `{} 2`)
	expect(`count by (alertname, hostname, name, pod) (ALERTS{alertstate="firing"})`,
		fmt.Sprintf(`{alertname="RBLNChipFaulted", hostname=%q, name=%q} 1`, dra.name, strings.TrimPrefix(faulted.Node, "/dev/")))
}

func scrapeStatus(t *testing.T, c *harness.Cluster, url, token string) int {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	harness.Check(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	transport := &http.Transport{DialContext: c.DialContext, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	harness.Check(t, err)
	harness.Check(t, response.Body.Close())
	return response.StatusCode
}
