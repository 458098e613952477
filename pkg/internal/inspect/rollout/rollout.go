// Package rollout shows the plan and the progress of a driver upgrade, for kubectl rbln upgrade.
package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/control/upgrade"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/prose"
)

const (
	// shortRows keeps the output short. It also bounds the requests, since each waiting node's pods are read.
	shortRows = 15
	namedPods = 3
	// byHand is shown as the state of a node that waits while autoUpgrade is off.
	byHand = "by-hand"
)

// Report is the state of the rollout.
type Report struct {
	// Counts is nil while autoUpgrade applies to no node.
	Counts *v1beta1.DriverUpgradeStatus `json:"counts,omitempty"`
	// Nodes are the nodes that are not done, the most urgent first.
	Nodes []Node `json:"nodes"`
	// omitted counts the nodes that were cut from Nodes.
	omitted int
}

// Node is one node that is not done.
type Node struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// From is the loaded driver's version, and To the wanted one.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Message is what the controller has recorded.
	Message string `json:"message,omitempty"`
	// Plan says what will happen to a node that waits for its turn.
	Plan string `json:"plan,omitempty"`
}

// Read reads the rollout. Unless all is set, it stops after the first few nodes.
func Read(ctx context.Context, reader client.Reader, clientset kubernetes.Interface, all bool) (Report, error) {
	var policies v1beta1.RBLNClusterPolicyList
	if err := reader.List(ctx, &policies); err != nil {
		return Report{}, clusterinfo.ExplainReadError("rblnclusterpolicies", err)
	}
	policy := config.ActivePolicy(policies.Items)
	if policy == nil {
		return Report{}, errors.New("the cluster has no RBLNClusterPolicy: install the chart")
	}
	var drivers v1alpha1.RBLNDriverList
	if err := reader.List(ctx, &drivers); err != nil {
		return Report{}, clusterinfo.ExplainReadError("rblndrivers", err)
	}
	wanted := map[string]string{}
	for _, driver := range drivers.Items {
		wanted[driver.Name] = driver.Spec.Version
	}
	var nodes corev1.NodeList
	if err := reader.List(ctx, &nodes, client.HasLabels{driverpool.OwnerLabel}); err != nil {
		return Report{}, clusterinfo.ExplainReadError("nodes", err)
	}

	report := Report{Counts: config.CountUpgrades(nodes.Items), Nodes: []Node{}}
	left := slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool { return stateOf(&node) == config.UpgradeDone })
	slices.SortFunc(left, func(a, b corev1.Node) int { return cmp.Or(urgency(&a)-urgency(&b), cmp.Compare(a.Name, b.Name)) })
	if !all && len(left) > shortRows {
		left, report.omitted = left[:shortRows], len(left)-shortRows
	}
	for i := range left {
		node := &left[i]
		var rblnNode v1alpha1.RBLNNode
		if err := reader.Get(ctx, client.ObjectKey{Name: node.Name}, &rblnNode); client.IgnoreNotFound(err) != nil {
			return Report{}, clusterinfo.ExplainReadError("rblnnodes", err)
		}
		row := Node{
			Name: node.Name, State: stateOf(node), Message: node.Annotations[config.UpgradeMessageAnnotation],
			From: cmp.Or(rblnNode.Status.Driver.Version, rblnNode.Status.DriverVersion), To: wanted[node.Labels[driverpool.OwnerLabel]],
		}
		if upgrade.WaitsForTurn(node) {
			row.Plan = planOf(upgrade.Foresee(ctx, reader, clientset, policy, node))
		}
		report.Nodes = append(report.Nodes, row)
	}
	return report, nil
}

func stateOf(node *corev1.Node) string {
	state := node.Labels[config.UpgradeStateLabel]
	if state == "" && node.Annotations[config.UpgradeMessageAnnotation] != "" {
		return byHand
	}
	return cmp.Or(state, config.UpgradeDone)
}

func urgency(node *corev1.Node) int {
	switch {
	case stateOf(node) == config.UpgradeFailed:
		return 0
	case config.Upgrading(node):
		return 1
	case config.UpgradePassesOver(node):
		return 2
	}
	return 3
}

func planOf(forecast upgrade.Forecast, err error) string {
	switch {
	case err != nil:
		return "no plan: " + err.Error()
	case forecast.Blocked != "":
		return "will be skipped: " + forecast.Blocked
	case len(forecast.Evicts) == 0:
		return "will evict nothing"
	}
	return "will evict " + strings.Join(prose.Few(forecast.Evicts, namedPods), ", ")
}

// Text returns a headline, and a row for each node.
func (r Report) Text() string {
	var out strings.Builder
	switch c := r.Counts; {
	case c != nil:
		fmt.Fprintf(&out, "%s: %d of %s done, %d upgrading, %d waiting, %d skipped, %d failed.\n",
			c.State, c.Done, prose.Count(int(c.Total), "node"), c.InProgress, c.Pending, c.Skipped, c.Failed)
	case len(r.Nodes) > 0:
		out.WriteString("autoUpgrade is off, so these nodes wait for you.\n")
	default:
		out.WriteString("No node waits for a driver upgrade.\n")
	}
	if len(r.Nodes) == 0 {
		return out.String()
	}
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nNODE\tSTATE\tDRIVER\tDETAIL")
	for _, node := range r.Nodes {
		versions := cmp.Or(node.From, "none") + " -> " + cmp.Or(node.To, "none")
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n",
			node.Name, node.State, prose.Printable(versions), prose.Printable(cmp.Or(node.Plan, node.Message)))
	}
	_ = table.Flush() // A strings.Builder never fails.
	if r.omitted > 0 {
		fmt.Fprintf(&out, "and %d more, which -o wide shows\n", r.omitted)
	}
	return out.String()
}
