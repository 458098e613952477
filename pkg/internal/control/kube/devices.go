package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/npu"
)

// IsNPUClass reports whether a DeviceClass selects devices of the DRA driver with that name. An administrator may have made it.
func IsNPUClass(class *resourcev1.DeviceClass, driver string) bool {
	return strings.HasSuffix(class.Name, driver) || slices.ContainsFunc(class.Spec.Selectors, func(selector resourcev1.DeviceSelector) bool {
		return selector.CEL != nil && strings.Contains(selector.CEL.Expression, driver)
	})
}

// ReadTaintRules lists the DeviceTaintRules in the newest API version that the cluster serves. The fields used here are
// the same in all versions.
func ReadTaintRules(ctx context.Context, reader client.Reader) ([]resourcev1.DeviceTaintRule, error) {
	for _, version := range []string{"v1", "v1beta2", "v1alpha3"} {
		var raw unstructured.UnstructuredList
		raw.SetGroupVersionKind(schema.GroupVersionKind{
			Group: resourcev1.GroupName, Version: version, Kind: "DeviceTaintRuleList",
		})
		err := reader.List(ctx, &raw)
		if Absent(err) {
			continue
		}
		var rules resourcev1.DeviceTaintRuleList
		if err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(raw.UnstructuredContent(), &rules)
		}
		return rules.Items, err
	}
	return nil, nil
}

// TaintsByRules returns the taints that the rules put on one device.
func TaintsByRules(rules []resourcev1.DeviceTaintRule, driver, pool, device string) (taints []resourcev1.DeviceTaint) {
	for _, rule := range rules {
		if selectsDevice(rule.Spec.DeviceSelector, driver, pool, device) {
			taints = append(taints, rule.Spec.Taint)
		}
	}
	return taints
}

// selectsDevice reports whether a DeviceTaintRule's selector matches a device. A field that is not set matches any
// device, but a nil selector matches none.
func selectsDevice(selector *resourcev1.DeviceTaintSelector, driver, pool, device string) bool {
	return selector != nil &&
		ptr.Deref(selector.Driver, driver) == driver &&
		ptr.Deref(selector.Pool, pool) == pool &&
		ptr.Deref(selector.Device, device) == device
}

// ReportedAttributes rebuilds the attributes that a device has in its ResourceSlice, as far as the RBLNNode tells them.
func ReportedAttributes(
	rblnNode *v1alpha1.RBLNNode, device v1alpha1.Device,
) map[resourcev1.QualifiedName]resourcev1.DeviceAttribute {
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
		// A chip outside all blocks gets a negative number of its own, so that it agrees with no other chip.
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
