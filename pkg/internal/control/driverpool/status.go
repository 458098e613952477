package driverpool

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/metrics"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/refusal"
)

const (
	conditionReady = "Ready"
	conditionError = "Error"

	reasonReady         = "AllDriverPoolsReady"
	reasonNoPolicy      = "MissingClusterPolicy"
	reasonInvalid       = "InvalidSpec"
	reasonError         = "Error"
	reasonNoFamily      = "DriverFamilyLabelMissing"
	reasonImageNotFound = "DriverImageNotFound"
	reasonTooManyPools  = "TooManyDriverPools"
	reasonPoolNotReady  = "DriverPoolNotReady"
	reasonSMDNotReady   = "SmdNotReady"
	reasonConflict      = "ConflictingNodeSelector"
	reasonNoDrives      = "RDSDrivesNotBound"

	// listedNodes is how many waiting nodes a status lists, and examples how many things a message names.
	listedNodes        = 20
	examples           = 3
	maxConditionLength = 2048
)

// observation is all that a driver's status is made from.
type observation struct {
	namespace string
	counts    driverCounts
	plan      plan
	// refusal says why there is no plan, and applyErr why carrying it out failed.
	refusal  obstacle
	applyErr error
	// podRefusals has what the cluster holds against the pods of the DaemonSets that exist.
	podRefusals podRefusals
}

// obstacles lists all that keeps a driver from being ready, in the vendor's order of precedence.
func (o observation) obstacles() []obstacle {
	found := map[string][]string{o.refusal.reason: {o.refusal.message}}
	add := func(reason, message string) { found[reason] = append(found[reason], message) }
	if o.applyErr != nil {
		add(reasonError, o.applyErr.Error())
	}
	for _, blocked := range o.plan.blocked {
		// Nodes that already run the driver do not wait for a check, such as the check after a restart.
		if blocked.reason != reasonPoolNotReady {
			add(blocked.reason, blocked.message)
		}
	}
	for name, node := range o.counts.troubled {
		if node.tied != "" {
			add(reasonConflict, fmt.Sprintf("the selectors of %s tie on node %s: "+
				"make one contain the other, or select different nodes",
				strings.ReplaceAll(node.tied, ",", " and "), name))
		}
		if node.rdsProblem != "" {
			add(reasonNoDrives, "node "+name+": "+node.rdsProblem)
		}
		switch w := o.waitOf(node); {
		case w == wait{}:
		case o.podRefusals.of(node) != "":
			// One refusal fills a condition, and the pools' pods are nearly always refused for the same reason.
			found[refusal.Reason] = []string{slices.Min(append(found[refusal.Reason], o.podRefusals.of(node)))}
		case node.unplaceable:
			add(reasonNoFamily, "node "+name+": "+w.message)
		case node.ready:
			add(reasonSMDNotReady, "node "+name+": "+w.message)
		default:
			add(reasonPoolNotReady, "node "+name+": "+w.message)
		}
	}
	var all []obstacle
	for _, reason := range []string{
		reasonNoPolicy, reasonInvalid, reasonError, reasonNoFamily, reasonImageNotFound,
		reasonTooManyPools, refusal.Reason, reasonPoolNotReady, reasonSMDNotReady, reasonConflict, reasonNoDrives,
	} {
		messages := found[reason]
		if len(messages) == 0 {
			continue
		}
		slices.Sort(messages)
		message := strings.Join(prose.Few(messages, examples), "; ")
		noteApplies := reason == reasonImageNotFound || reason == reasonPoolNotReady
		if o.plan.note != "" && noteApplies {
			message += "; " + o.plan.note
		}
		all = append(all, obstacle{reason, prose.Shorten(message, maxConditionLength)})
	}
	return all
}

// waitOf returns what a node waits for. A pool's obstacle takes precedence where the user would otherwise be told in
// vain to wait for a pod, or to delete the pod.
func (o observation) waitOf(node nodeSummary) wait {
	blocked := cmp.Or(o.refusal, o.plan.blocked[node.pool])
	waitsForPod := node.wait.state == stateInstalling || node.wait.state == stateOutdated
	if blocked != (obstacle{}) && waitsForPod {
		return wait{stateBlocked, blocked.message}
	}
	if refused := o.podRefusals.of(node); refused != "" {
		return wait{node.wait.state, refused}
	}
	return node.wait
}

// ownedBy drops what concerns other drivers: the waits of their nodes, and their ties.
func (t driverCounts) ownedBy(driver string) driverCounts {
	for name, node := range t.troubled {
		if node.owner != driver {
			t.troubled[name] = nodeSummary{tied: node.tied}
		} else if !slices.Contains(strings.Split(node.tied, ","), driver) {
			node.tied = ""
			t.troubled[name] = node
		}
	}
	return t
}

func (o observation) figures(status *v1alpha1.RBLNDriverStatus) metrics.Driver {
	found := metrics.Driver{
		Outcome: metrics.OutcomeOf(o.refusal == obstacle{} && o.applyErr == nil, status.State == v1alpha1.DriverReady),
		Owned:   status.DesiredNodes, Pools: status.NodePools,
	}
	for _, node := range o.counts.troubled {
		if node.tied != "" {
			found.Disputed++
		}
	}
	return found
}

func rollout(c count) v1alpha1.Rollout {
	state := v1alpha1.PoolProgressing
	if c.desired > 0 && c.ready == c.desired {
		state = v1alpha1.PoolReady
	}
	return v1alpha1.Rollout{Desired: c.desired, Ready: c.ready, State: state}
}

// urgency ranks failed nodes first, and last the nodes that only wait for their upgrade to start.
func urgency(state string) int {
	switch state {
	case config.UpgradeFailed:
		return 0
	case config.UpgradeRequired, stateOutdated:
		return 2
	default:
		return 1
	}
}

// mostUrgent lists the first few waiting nodes. It avoids sorting the other nodes, because in an upgrade every node
// waits.
func (o observation) mostUrgent() (listed []v1alpha1.WaitingNode) {
	type rank struct {
		urgency int
		name    string
	}
	byRank := func(x, y rank) int { return cmp.Or(x.urgency-y.urgency, cmp.Compare(x.name, y.name)) }
	var first []rank
	for name, node := range o.counts.troubled {
		if node.wait == (wait{}) {
			continue
		}
		next := rank{urgency(node.wait.state), name}
		at, _ := slices.BinarySearchFunc(first, next, byRank)
		first = slices.Insert(first, at, next)
		first = first[:min(len(first), listedNodes)]
	}
	for _, node := range first {
		w := o.waitOf(o.counts.troubled[node.name])
		listed = append(listed, v1alpha1.WaitingNode{
			Name: node.name, State: w.state, Message: prose.Shorten(w.message, maxMessageLength),
		})
	}
	return listed
}

func statusOf(driver *v1alpha1.RBLNDriver, seen observation, obstacles []obstacle) v1alpha1.RBLNDriverStatus {
	status := v1alpha1.RBLNDriverStatus{
		State: v1alpha1.DriverReady, Namespace: seen.namespace, Conditions: slices.Clone(driver.Status.Conditions),
	}
	for _, nodes := range seen.counts.pools {
		status.DesiredNodes += nodes.desired
		status.ReadyNodes += nodes.ready
	}
	for _, p := range seen.plan.pools {
		status.NodePools = append(status.NodePools, v1alpha1.NodePool{
			Name: poolSetName(driver.Name, p.name), Rollout: rollout(seen.counts.pools[p]),
		})
	}
	if seen.counts.smd.desired > 0 {
		status.SMD = new(rollout(seen.counts.smd))
	}
	status.WaitingNodes = seen.mostUrgent()

	ready := metav1.Condition{
		Type: conditionReady, Status: metav1.ConditionTrue, ObservedGeneration: driver.Generation,
		Reason:  reasonReady,
		Message: fmt.Sprintf("%d of %d nodes run version %s", status.ReadyNodes, status.DesiredNodes, version(&driver.Spec)),
	}
	// Kubernetes 1.20 refuses an empty message.
	failed := metav1.Condition{
		Type: conditionError, Status: metav1.ConditionFalse, ObservedGeneration: driver.Generation,
		Reason: "ReconcileSucceeded", Message: "no error",
	}
	if len(obstacles) > 0 {
		status.State = v1alpha1.DriverNotReady
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, obstacles[0].reason, obstacles[0].message
	}
	if ready.Reason == reasonError {
		failed.Status, failed.Reason, failed.Message = metav1.ConditionTrue, "ReconcileFailed", ready.Message
	}
	meta.SetStatusCondition(&status.Conditions, ready)
	meta.SetStatusCondition(&status.Conditions, failed)
	return status
}
