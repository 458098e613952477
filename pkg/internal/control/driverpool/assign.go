package driverpool

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	deployDriverLabel = rbln.DeployPrefix + "driver"

	nfdPrefix          = "feature.node.kubernetes.io/"
	osLabel            = nfdPrefix + "system-os_release.ID"
	osVersionLabel     = nfdPrefix + "system-os_release.VERSION_ID"
	kernelVersionLabel = nfdPrefix + "kernel-version.full"

	// recordAnnotation holds a node's record.
	recordAnnotation = "rebellions.ai/npu.driver.assignment"
)

var errNoReport = errors.New("its agent has not reported since the node booted: " +
	"check its rbln-node pod and podDefaults.tolerations")

// record is what a node was last given. It carries the node through missing inputs, even across a restart of the
// controller. The owner's UID tells a current record from the leftover of an earlier installation. The labels cannot
// tell that, so they are only ever outputs.
type record struct {
	Owner    types.UID `json:"owner,omitempty"`
	Platform platform  `json:"platform,omitzero"`
	// Basis is a digest of the boot and of what the node said about itself.
	Basis string `json:"basis,omitempty"`
	// PreInstalled says that the controller, and not a user, set the driver's deploy label to config.PreInstalled.
	PreInstalled bool `json:"preInstalled,omitempty"`
}

// assignment is the decision about one node.
type assignment struct {
	// labels lists what to set. An empty value removes its key, and a key that is not listed is left alone.
	labels map[string]string
	record record
	// owner is the RBLNDriver whose status counts the node. The labels name the owner only once the node is known to
	// have no driver of its own.
	owner *v1alpha1.RBLNDriver
	tied  []string
	pool  string
	// problem says why the node has no pool, or may have the wrong pool.
	problem error
	// rdsProblem says why a node with the label for RDS binds no drive.
	rdsProblem error
}

// poolTaken reports whether a driver's pool of that name exists for another platform.
type poolTaken func(driver, pool string, p platform) bool

// isOurs says whether an operator, and not a user, wrote the value of a deploy label. The vendor's driver-manager
// leaves config.Paused behind when it is killed.
func isOurs(value string) bool {
	return value == "true" || value == config.Paused
}

// reported says whether a status describes the node's current boot.
func reported(node *corev1.Node, status *v1alpha1.RBLNNodeStatus) bool {
	return status.BootID != "" && status.BootID == node.Status.NodeInfo.BootID
}

// forVMs says whether a node must be without driver pods. A node that has driver pods keeps them until its agent
// reports the change, because only the agent knows of a pod that has been given NPUs and has yet to start.
func forVMs(rblnNode *v1alpha1.RBLNNode, hasOwner bool) bool {
	if rblnNode.Status.Workload == v1alpha1.WorkloadVMPassthrough {
		return true
	}
	return rblnNode.Spec.Workload == v1alpha1.WorkloadVMPassthrough && !hasOwner && len(rblnNode.Status.Holders) == 0
}

// assign decides a node's deploy labels, owner and pool. rblnNode is empty if the node has no RBLNNode.
func assign(node *corev1.Node, rblnNode *v1alpha1.RBLNNode, drivers []v1alpha1.RBLNDriver, rds *v1beta1.RDS, taken poolTaken) assignment {
	status := &rblnNode.Status
	a := assignment{labels: map[string]string{OwnerLabel: "", NodePoolLabel: ""}}
	last, current := lastRecord(node, drivers)
	a.record.PreInstalled = last.PreInstalled && node.Labels[deployDriverLabel] == config.PreInstalled
	mayWrite := func(key string) bool {
		have, set := node.Labels[key]
		ourPreInstalled := key == deployDriverLabel && a.record.PreInstalled
		return !set || isOurs(have) || ourPreInstalled
	}
	deploy := func(key, value string) {
		if !mayWrite(key) {
			return
		}
		a.labels[key] = value
		if key == deployDriverLabel {
			a.record.PreInstalled = value == config.PreInstalled
		}
	}
	// Selectors may use the labels that come from the agent's report, so a first choice waits for those labels too.
	labelsSuffice := current != nil || node.Labels[config.CountLabel] == strconv.Itoa(int(status.NPUs))
	known := reported(node, status) && status.Driver.Source != "" && labelsSuffice
	present := node.Labels[config.PresentLabel]
	// The agent stays on a skipped node until its holders have gone, and the holders need the driver pod as long.
	skipped := node.Labels[config.SkipLabel] == "true" && node.Labels[config.AgentLabel] != "true"
	switch {
	case skipped, present == "false", forVMs(rblnNode, current != nil):
		deploy(deployDriverLabel, "")
		deploy(DeploySMDLabel, "")
		return a
	case len(drivers) == 0, present != "true" && current == nil:
		return a
	case known && status.Driver.Source == v1alpha1.DriverFromHost:
		deploy(deployDriverLabel, config.PreInstalled)
		deploy(DeploySMDLabel, "")
		return a
	case !mayWrite(deployDriverLabel), a.record.PreInstalled && !known:
		return a
	}

	a.owner, a.tied = chooseOwner(withMissingLabels(node.Labels, current), drivers, current)
	if !known && current == nil {
		a.problem = errNoReport
		return a
	}
	deploy(deployDriverLabel, "true")
	deploy(DeploySMDLabel, "true")
	if a.owner == nil {
		return a
	}
	a.record = last
	if known {
		a.record, a.problem = nextRecord(node, status, last)
	}
	a.record.Owner, a.record.PreInstalled, a.labels[OwnerLabel] = a.owner.UID, false, a.owner.Name
	if a.record.Platform == (platform{}) {
		a.problem = cmp.Or(a.problem, errNoReport)
		return a
	}
	a.record.Platform.Drives, a.rdsProblem = drivesOf(rds, node, a.record.Platform.Family)
	p := a.record.Platform
	a.pool = p.poolName()
	unique := p.uniquePoolName()
	hasUniqueName := a.owner == current && node.Labels[NodePoolLabel] == unique
	if taken(a.owner.Name, a.pool, p) || hasUniqueName {
		a.pool = unique
	}
	a.labels[NodePoolLabel] = a.pool
	return a
}

// lastRecord returns a node's record and its owner. If the owner has gone, the recorded platform is dropped too.
func lastRecord(node *corev1.Node, drivers []v1alpha1.RBLNDriver) (record, *v1alpha1.RBLNDriver) {
	var last record
	if json.Unmarshal([]byte(node.Annotations[recordAnnotation]), &last) != nil {
		return record{}, nil
	}
	i := slices.IndexFunc(drivers, func(d v1alpha1.RBLNDriver) bool { return d.UID == last.Owner && d.DeletionTimestamp == nil })
	if i < 0 {
		return record{PreInstalled: last.PreInstalled}, nil
	}
	if last.Platform.validate() != nil { // A kubelet can write its Node's annotations.
		last.Platform = platform{}
	}
	return last, &drivers[i]
}

// nextRecord finds a node's platform. A label that has gone still counts until the node reboots or changes.
func nextRecord(node *corev1.Node, status *v1alpha1.RBLNNodeStatus, last record) (record, error) {
	own := platform{
		Family: strings.ToLower(status.Family), OS: status.OS.ID, OSVersion: status.OS.VersionID,
		Kernel: kernelLabel(node.Status.NodeInfo.KernelVersion),
	}
	next := record{Basis: digest(status.BootID, own.String())}
	first, second := own, last.Platform
	if next.Basis == last.Basis {
		first, second = second, first
	}
	next.Platform = platform{
		Family:    cmp.Or(strings.ToLower(node.Labels[config.FamilyLabel]), first.Family, second.Family),
		OS:        cmp.Or(node.Labels[osLabel], first.OS, second.OS),
		OSVersion: cmp.Or(node.Labels[osVersionLabel], first.OSVersion, second.OSVersion),
		Kernel:    cmp.Or(node.Labels[kernelVersionLabel], first.Kernel, second.Kernel),
	}
	if err := next.Platform.validate(); err != nil {
		return last, err
	}
	return next, nil
}

// withMissingLabels fills in the discovered labels that the current owner selects on and that are merely missing. These
// are the labels that every node has and, while Node Feature Discovery labels nothing, all of its labels.
func withMissingLabels(nodeLabels map[string]string, current *v1alpha1.RBLNDriver) map[string]string {
	if current == nil || contains(nodeLabels, current.Spec.NodeSelector) {
		return nodeLabels
	}
	nfdRuns := false
	for key := range nodeLabels {
		nfdRuns = nfdRuns || strings.HasPrefix(key, nfdPrefix)
	}
	always := []string{
		config.PresentLabel, config.FamilyLabel, config.ProductLabel, config.CountLabel, osLabel, osVersionLabel, kernelVersionLabel,
	}
	filled := map[string]string{}
	for key, value := range current.Spec.NodeSelector {
		awaitsNFD := !nfdRuns && strings.HasPrefix(key, nfdPrefix)
		if slices.Contains(always, key) || awaitsNFD {
			filled[key] = value
		}
	}
	maps.Copy(filled, nodeLabels)
	return filled
}
