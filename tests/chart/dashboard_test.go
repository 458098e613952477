package chart_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"rbln-npu-operator/tests/lab/tools"
)

// TestDashboardFiltersByNamespace has promtool run the panels' queries on two teams' series, with one team selected.
func TestDashboardFiltersByNamespace(t *testing.T) {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	read(t, "../../chart/files/dashboard.json", &dashboard)
	type section = map[string]any
	var input, cases []section
	for series, value := range map[string]string{
		`rbln_node_devices{hostname="n",state="free"}`:                                  "3",
		`rbln_node_devices{hostname="n",state="held"}`:                                  "2",
		`rbln_node_devices{hostname="n",state="faulty"}`:                                "1",
		`rbln_npu_health{hostname="n",name="rbln0",namespace="a",pod="x"}`:              "0",
		`rbln_npu_health{hostname="n",name="rbln1",namespace="b",pod="y"}`:              "0",
		`rbln_operator_pod_waiting_npus{workload_namespace="a",workload_pod="waiting"}`: "4",
		`rbln_operator_pod_waiting_npus{workload_namespace="b",workload_pod="waiting"}`: "8",
		`rbln_node_build_info{hostname="n",version="v1"}`:                               "1",
	} {
		input = append(input, section{"series": series, "values": value})
	}
	sums := map[string][]int{
		"Demand and supply": {5, 1, 4}, "NPUs by namespace": {1}, "Holders": {1}, "Driver and firmware versions": {2}, "Agent versions": {1},
	}
	variables := strings.NewReplacer("$hostname", ".*", "$namespace", "a")
	for _, panel := range dashboard.Panels {
		for i, sum := range sums[panel.Title] {
			query := "sum(" + variables.Replace(panel.Targets[i].Expr) + ")"
			cases = append(cases, section{"expr": query, "exp_samples": []section{{"labels": "{}", "value": sum}}})
		}
		delete(sums, panel.Title)
	}
	if len(sums) > 0 {
		t.Errorf("panels are missing: %v", sums)
	}
	text, err := json.Marshal(section{"tests": []section{{"interval": "1m", "input_series": input, "promql_expr_test": cases}}})
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "cases.yaml")
	if err := os.WriteFile(file, text, 0o600); err != nil {
		t.Fatal(err)
	}
	programs, err := tools.Prometheus(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if out, err := exec.CommandContext(t.Context(), filepath.Join(programs, "promtool"), "test", "rules", file).CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, out)
	}
}
