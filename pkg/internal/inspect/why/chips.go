package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
)

// chip is a device of a slice, or one that only the node's agent reports.
type chip struct {
	resourcev1.Device
	// published is false for a chip that has only the attributes that an RBLNNode gives.
	published     bool
	holder, fault string
}

// obstacle says what keeps a request from the chip, if anything does.
func (c *chip) obstacle(r *request) string {
	taint := c.untolerated(r)
	switch {
	case c.holder != "" && !r.admin:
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

func (c *chip) usable(r *request) bool {
	return (c.holder == "" || r.admin) && (c.published || c.fault == "") && c.untolerated(r) == nil
}

// usableIfTolerated is usable for a request that tolerates all taints but that of a fault.
func (c *chip) usableIfTolerated(r *request) bool {
	return c.usable(r) || (c.holder == "" || r.admin) && c.fault == "" &&
		!slices.ContainsFunc(c.Taints, func(t resourcev1.DeviceTaint) bool { return t.Key == rbln.UnhealthyTaint })
}

func (c *chip) untolerated(r *request) *resourcev1.DeviceTaint {
	for i, taint := range c.Taints {
		if (taint.Effect == resourcev1.DeviceTaintEffectNoSchedule || taint.Effect == resourcev1.DeviceTaintEffectNoExecute) &&
			!slices.ContainsFunc(r.tolerations, func(t resourcev1.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) }) {
			return &c.Taints[i]
		}
	}
	return nil
}

// reportedChips returns an RBLNNode's devices, without attributes.
func reportedChips(rblnNode *v1alpha1.RBLNNode) (chips []*chip) {
	holders := map[string]string{}
	for _, holder := range rblnNode.Status.Holders {
		for _, name := range holder.Devices {
			holders[name] = strings.TrimSpace(strings.ToLower(string(holder.Kind)) + " " + strings.TrimPrefix(holder.Namespace+"/"+holder.Name, "/"))
		}
	}
	for _, device := range rblnNode.Status.Devices {
		chips = append(chips, &chip{Device: resourcev1.Device{Name: device.Name}, holder: holders[device.Name], fault: device.Reason})
	}
	return chips
}

// chips joins a node's slice and its report. The report adds the chips that the slice leaves out,
// as it does the faulty ones and all those of a node under upgrade.
func (j *nodeEvaluator) chips(node string) []*chip {
	var chips []*chip
	rblnNode := j.rblnNodes[node]
	if rblnNode != nil {
		chips = reportedChips(rblnNode)
	}
	for _, device := range j.devices[node] {
		i := slices.IndexFunc(chips, func(c *chip) bool { return c.Name == device.Name })
		if i < 0 {
			i, chips = len(chips), append(chips, &chip{})
		}
		chips[i].Device, chips[i].published = device, true
	}
	for i, c := range chips {
		// The scheduler goes by allocations, which run ahead of the agent.
		if holder := j.holders[deviceID{node, c.Name}]; holder != "" || j.claimsRead && c.published {
			c.holder = holder
		}
		if !c.published {
			c.Attributes = reportedAttributes(rblnNode, rblnNode.Status.Devices[i])
			if c.fault == "" && j.slicesRead {
				c.fault = "it is not in the node's ResourceSlice"
			}
		}
		for _, rule := range j.rules {
			if s := rule.Spec.DeviceSelector; s != nil && ptr.Deref(s.Driver, j.driver) == j.driver && ptr.Deref(s.Pool, node) == node && ptr.Deref(s.Device, c.Name) == c.Name {
				c.Taints = append(slices.Clip(c.Taints), rule.Spec.Taint)
			}
		}
	}
	return chips
}

func reportedAttributes(rblnNode *v1alpha1.RBLNNode, device v1alpha1.Device) map[resourcev1.QualifiedName]resourcev1.DeviceAttribute {
	kind := "npu"
	if rblnNode.Spec.Workload == v1alpha1.WorkloadVMPassthrough {
		kind = "vfio"
	} else if device.PartitionMode != "" {
		kind = "npu-vf"
	}
	attributes := map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
		"type":          {StringValue: &kind},
		"partitionMode": {StringValue: new(cmp.Or(device.PartitionMode, "none"))},
		"product":       {StringValue: &device.Product},
		"productName":   {StringValue: &device.Product},
		"family":        {StringValue: new(npu.Device{CardName: device.Product}.Family())},
		"sid":           {StringValue: &device.Card},
		"position":      {IntValue: new(int64(device.Position))},
	}
	for _, size := range npu.BlockSizes {
		block := -1 - int(device.Position)
		for _, blocks := range rblnNode.Status.Blocks {
			for i, start := range blocks.Starts {
				if int(blocks.NPUs) == size && start <= device.Position && device.Position < start+blocks.NPUs {
					block = i
				}
			}
		}
		attributes[resourcev1.QualifiedName(fmt.Sprint("block", size))] = resourcev1.DeviceAttribute{IntValue: new(int64(block))}
	}
	return attributes
}

// describe gives a line for each obstacle, with the chips that have it.
func describe(chips []*chip, obstacle func(*chip) string) (lines []string) {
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
