package eviction

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/maintenance"
)

const (
	// chipsPerCard is the number of chips on the largest card. If a card's serial number is unknown, each of its chips
	// looks like a card.
	chipsPerCard = 4
	// maxNPUsPerNode is the most NPUs that an agent lists. The cap keeps one node's false count from hiding an outage.
	maxNPUsPerNode = 128
)

// outage sums up the dead NPUs of the fleet.
type outage struct {
	npus, nodes                    int
	deadNPUs, deadCards, deadNodes int
}

// pausesEviction says whether so much looks dead at once that a common cause, such as a bad driver, is likelier
// than broken chips. Evictions would then stop work that may recover, and the evicted pods would have nowhere to go.
func (o outage) pausesEviction() bool {
	oneCard := o.deadCards <= 1 || o.deadNPUs <= chipsPerCard
	// Exempting a single node also keeps one node's report from stopping evictions on the other nodes.
	oneNodeOfSeveral := o.deadNodes == 1 && o.nodes > 1
	overAThird := 3*o.deadNPUs > o.npus
	return overAThird && !oneCard && !oneNodeOfSeveral
}

// measureOutage counts the NPUs of the nodes that are up and have reported since they booted.
func measureOutage(nodes []corev1.Node, rblnNodes []v1alpha1.RBLNNode) outage {
	byName := make(map[string]*corev1.Node, len(nodes))
	for i := range nodes {
		byName[nodes[i].Name] = &nodes[i]
	}
	var o outage
	for i := range rblnNodes {
		rblnNode := &rblnNodes[i]
		node := byName[rblnNode.Name]
		if node == nil || kube.NodeIsDown(node) || !isOfThisBoot(rblnNode, node) || rblnNode.Status.NPUs == 0 {
			continue
		}
		planned := plannedDevices(rblnNode)
		npus := min(int(rblnNode.Status.NPUs), maxNPUsPerNode) - len(planned)
		if npus <= 0 {
			continue
		}
		o.nodes++
		o.npus += npus
		cards := map[string]bool{}
		for _, device := range deadDevices(rblnNode) {
			if slices.Contains(planned, device.Name) {
				continue
			}
			o.deadNPUs++
			cards[device.Card] = true
		}
		o.deadCards += len(cards)
		if len(cards) > 0 {
			o.deadNodes++
		}
	}
	return o
}

// plannedDevices names the devices that are drained and have no holder. Evicted pods cannot go there, and someone may have
// pulled them on purpose, so they count neither as sound nor as dead.
func plannedDevices(rblnNode *v1alpha1.RBLNNode) (names []string) {
	drained := maintenance.Parse(rblnNode.Spec.OutOfService)
	for _, device := range rblnNode.Status.Devices {
		holds := func(holder v1alpha1.Holder) bool { return slices.Contains(holder.Devices, device.Name) }
		if drained.Covers(device) && !slices.ContainsFunc(rblnNode.Status.Holders, holds) {
			names = append(names, device.Name)
		}
	}
	return names
}

// deadDevices returns a node's dead devices. It returns none while the driver may be unloaded for an upgrade, because
// no chip answers then.
func deadDevices(rblnNode *v1alpha1.RBLNNode) (dead []v1alpha1.Device) {
	if rblnNode.Spec.Withdrawal != "" && rblnNode.Spec.PermittedDriver != "" {
		return nil
	}
	for _, device := range rblnNode.Status.Devices {
		if device.DeadSince != nil {
			dead = append(dead, device)
		}
	}
	return dead
}

// deadDevicesInService leaves out the devices that are out of service, which someone may have pulled on purpose.
func deadDevicesInService(rblnNode *v1alpha1.RBLNNode) []v1alpha1.Device {
	return slices.DeleteFunc(deadDevices(rblnNode), maintenance.Parse(rblnNode.Spec.OutOfService).Covers)
}

// isOfThisBoot is false for a report from before a reboot, which may have cured its devices.
func isOfThisBoot(rblnNode *v1alpha1.RBLNNode, node *corev1.Node) bool {
	return rblnNode.Status.BootID == node.Status.NodeInfo.BootID
}

func readOutage(ctx context.Context, cache client.Reader) (outage, error) {
	var nodes corev1.NodeList
	var rblnNodes v1alpha1.RBLNNodeList
	if err := cache.List(ctx, &rblnNodes, client.UnsafeDisableDeepCopy); err != nil {
		return outage{}, fmt.Errorf("list RBLNNodes: %w", err)
	}
	anyDead := false
	for i := range rblnNodes.Items {
		anyDead = anyDead || len(deadDevices(&rblnNodes.Items[i])) > 0
	}
	if !anyDead {
		return outage{}, nil // A sound fleet is spared the list of its nodes.
	}
	if err := cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return outage{}, fmt.Errorf("list nodes: %w", err)
	}
	return measureOutage(nodes.Items, rblnNodes.Items), nil
}
