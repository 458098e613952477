package why

import (
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
)

// chip is a device of a ResourceSlice, or a device that only the RBLNNode lists. It is an NPU, except where
// addNICs makes one of a NIC.
type chip struct {
	resourcev1.Device
	// published is false for a chip that is in no ResourceSlice. Such a chip has only the attributes that the RBLNNode
	// gives.
	published     bool
	holder, fault string
}

// obstacle says what keeps a request from the chip, if anything does.
func (c *chip) obstacle(r *request) string {
	taint := c.untolerated(r)
	switch {
	case c.heldAgainst(r):
		return "held by " + c.holder
	case taint != nil && c.fault != "":
		return c.fault + " (device taint " + taint.String() + ")"
	case taint != nil:
		return "device taint " + taint.String()
	case !c.published:
		return c.fault
	}
	return ""
}

// heldAgainst reports whether a holder keeps the request from the chip. A request with admin access ignores holders.
func (c *chip) heldAgainst(r *request) bool { return c.holder != "" && !r.admin }

func (c *chip) usable(r *request) bool {
	// The fault of a published chip matters to the scheduler only through the chip's taints.
	offered := c.published || c.fault == ""
	return offered && !c.heldAgainst(r) && c.untolerated(r) == nil
}

// usableIfTolerated reports whether the chip would be usable if the request tolerated every taint except the taint
// of an unhealthy chip.
func (c *chip) usableIfTolerated(r *request) bool {
	if c.usable(r) {
		return true
	}
	unhealthy := slices.ContainsFunc(c.Taints, func(t resourcev1.DeviceTaint) bool { return t.Key == rbln.UnhealthyTaint })
	return !c.heldAgainst(r) && c.fault == "" && !unhealthy
}

// untolerated returns the first taint that keeps the request from the chip, or nil.
func (c *chip) untolerated(r *request) *resourcev1.DeviceTaint {
	for i, taint := range c.Taints {
		blocks := taint.Effect == resourcev1.DeviceTaintEffectNoSchedule || taint.Effect == resourcev1.DeviceTaintEffectNoExecute
		tolerates := func(t resourcev1.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) }
		if blocks && !slices.ContainsFunc(r.tolerations, tolerates) {
			return &c.Taints[i]
		}
	}
	return nil
}

// reportedChips returns an RBLNNode's devices, without attributes.
func reportedChips(rblnNode *v1alpha1.RBLNNode) (chips []*chip) {
	holders := map[string]string{}
	for _, holder := range rblnNode.Status.Holders {
		holderName := strings.TrimPrefix(holder.Namespace+"/"+holder.Name, "/")
		for _, name := range holder.Devices {
			holders[name] = strings.TrimSpace(strings.ToLower(string(holder.Kind)) + " " + holderName)
		}
	}
	for _, device := range rblnNode.Status.Devices {
		if device.BookedFor != "" && holders[device.Name] == "" {
			holders[device.Name] = "pod " + device.BookedFor
		}
		chips = append(chips, &chip{
			Device: resourcev1.Device{Name: device.Name}, holder: holders[device.Name], fault: device.Reason,
		})
	}
	return chips
}

// chips joins a node's ResourceSlice and its RBLNNode. The RBLNNode adds the chips that the slice leaves out, such as
// faulty chips and all chips of a node under upgrade.
func (e *nodeEvaluator) chips(node string) []*chip {
	var chips []*chip
	rblnNode := e.rblnNodes[node]
	if rblnNode != nil {
		chips = reportedChips(rblnNode)
	}
	for _, device := range e.devices[node] {
		i := slices.IndexFunc(chips, func(c *chip) bool { return c.Name == device.Name })
		if i < 0 {
			i = len(chips)
			chips = append(chips, &chip{})
		}
		chips[i].Device, chips[i].published = device, true
	}
	for i, c := range chips {
		// The scheduler goes by allocations, which change before the agent reports them. They therefore replace the
		// RBLNNode's holder wherever they are known.
		holder := e.holders[deviceID{node, c.Name}]
		allocationKnown := e.claimsRead && c.published
		if holder != "" || allocationKnown {
			c.holder = holder
		}
		if !c.published {
			c.Attributes = kube.ReportedAttributes(rblnNode, rblnNode.Status.Devices[i])
			if c.fault == "" && e.slicesRead {
				c.fault = "it is not in the node's ResourceSlice"
			}
		}
		c.Taints = slices.Concat(c.Taints, kube.TaintsByRules(e.rules, e.driver, node, c.Name))
	}
	return chips
}

// describeObstacles returns a line for each obstacle, with the chips that have that obstacle.
func describeObstacles(chips []*chip, obstacle func(*chip) string) (lines []string) {
	names := map[string][]string{}
	for _, c := range chips {
		text := obstacle(c)
		if names[text] == nil {
			lines = append(lines, text)
		}
		names[text] = append(names[text], c.Name)
	}
	for i, text := range lines {
		lines[i] = strings.Join(prose.Few(names[text], 8), ", ") + ": " + text
	}
	return lines
}
