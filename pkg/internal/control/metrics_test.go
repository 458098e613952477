package control_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// listenForMetrics returns the listener of a controller that is about to start, which scrape then uses.
func (s *site) listenForMetrics(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	s.metricsAddress = listener.Addr().String()
	return listener
}

func (s *site) tokenOf(t *testing.T, name string) string {
	account, request := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}, &authenticationv1.TokenRequest{}
	must(t, s.Create(t.Context(), account))
	must(t, s.SubResource("token").Create(t.Context(), account, request))
	return request.Status.Token
}

func (s *site) scrape(t *testing.T, token string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+s.metricsAddress+"/metrics", nil)
	must(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}).RoundTrip(request)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(text)
}

// awaitSeries waits for lines, given without their prefix. Text after "!" must appear nowhere.
func (s *site) awaitSeries(t *testing.T, token string, lines ...string) {
	t.Helper()
	eventually(t, func() error {
		status, body := s.scrape(t, token)
		if status != http.StatusOK {
			return fmt.Errorf("status %d: %s", status, body)
		}
		for _, line := range lines {
			if absent, found := strings.CutPrefix(line, "!"); found && strings.Contains(body, absent) || !found && !strings.Contains(body, "\nrbln_operator_"+line+"\n") {
				return fmt.Errorf("want %s in\n%s", line, body)
			}
		}
		return nil
	})
}

func (s poolSite) testMetrics(t *testing.T) {
	token := s.tokenOf(t, "scraper")
	for bearer, want := range map[string]int{"": http.StatusUnauthorized, "mistyped": http.StatusUnauthorized, token: http.StatusForbidden} {
		if status, body := s.scrape(t, bearer); status != want {
			t.Errorf("status %d, want %d: %s", status, want, body)
		}
	}
	s.run(t, s.kubectl, "create", "clusterrolebinding", "scraper", "--clusterrole=rbln-metrics-reader", "--serviceaccount="+namespace+":scraper")
	var reports v1alpha1.RBLNNodeList
	must(t, s.List(t.Context(), &reports))
	settled := []string{
		`clusterpolicy_reconcile_status 1`, fmt.Sprint(`npu_nodes{workload="container"} `, len(reports.Items)), `npu_nodes{workload="vm-passthrough"} 0`,
		`workload_coverage_state{workload="container"} 2`, `workload_coverage_state{workload="vm-passthrough"} 0`,
		`driver_reconcile_status{name="rbln-driver"} 0`, `driver_owned_nodes{driver="rbln-driver"} 2`, `driver_selector_conflict_nodes{driver="rbln-driver"} 0`,
		`driver_pool_ready_ratio{driver="rbln-driver",pool="` + atomSet + `"} 1`, `driver_uncovered_nodes 0`,
		`driver_upgrade_nodes{state="unknown"} 2`, `driver_upgrade_nodes{state="upgrade-failed"} 0`,
		`!reconcile_failed_total{controller="driver"} 0`, `!reconcile_total{controller="clusterpolicy"} 0`, `!"left"`, `!"right"`, `!6.9.0`,
	}
	s.awaitSeries(t, token, settled...)

	leader := s.metricsAddress
	stopStandby := s.startController(t)
	s.awaitSeries(t, token, "!rbln_operator_")
	stopStandby()
	s.metricsAddress = leader

	var drivers []*v1alpha1.RBLNDriver
	for _, name := range []string{"left", "right"} {
		driver := &v1alpha1.RBLNDriver{ObjectMeta: named(name), Spec: v1alpha1.RBLNDriverSpec{Registry: s.registry, Version: "3.2.2", NodeSelector: map[string]string{name: "yes"}}}
		must(t, s.Create(t.Context(), driver))
		drivers = append(drivers, driver)
	}
	s.awaitSeries(t, token, `driver_owned_nodes{driver="left"} 0`, `driver_owned_nodes{driver="right"} 0`)
	node := &corev1.Node{ObjectMeta: named("disputed")}
	node.Labels, node.Status.NodeInfo = map[string]string{"left": "yes", "right": "yes"}, corev1.NodeSystemInfo{BootID: "boot-1", KernelVersion: "6.9.0"}
	must(t, s.Create(t.Context(), node))
	s.patch(t, node, `{"spec":{"taints":null}}`)
	s.report(t, node.Name, bareStatus("atom", v1alpha1.DriverFromNowhere))
	s.awaitSeries(t, token, `driver_uncovered_nodes 1`, `driver_selector_conflict_nodes{driver="left"} 1`, `driver_reconcile_status{name="left"} 1`)
	s.awaitOneEvent(t, node.Name, "DriverNodeUncovered")

	for _, driver := range drivers {
		must(t, s.Delete(t.Context(), driver))
	}
	s.awaitLabel(t, node.Name, "npu.driver.owner", "rbln-driver")
	s.awaitSeries(t, token, `driver_uncovered_nodes 0`, `driver_pool_ready_ratio{driver="rbln-driver",pool="rbln-driver-atom-ubuntu22.04-6.9.0"} 0`)
	must(t, s.Delete(t.Context(), node))
	must(t, client.IgnoreNotFound(s.Delete(t.Context(), &v1alpha1.RBLNNode{ObjectMeta: named(node.Name)}))) // no garbage collector runs here

	s.setSpec(t, `{"podDefaults":{"labels":{"team":"not a label"}}}`)
	s.awaitSeries(t, token, `clusterpolicy_reconcile_status 2`)
	s.awaitOneEvent(t, policyName, "ComponentApplyFailed")
	s.setSpec(t, `{"podDefaults":{"labels":null}}`)
	s.awaitSeries(t, token, settled...)
}
