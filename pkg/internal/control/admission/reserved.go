package admission

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/preempt"
)

// guardReservedNode refuses to let the scheduler give NPUs of a reserved node to any pod but the winners. The node's
// taint keeps most pods off, but not a pod that tolerates every taint.
func (c *caches) guardReservedNode(ctx context.Context, request admission.Request) admission.Response {
	var claim, stored resourcev1.ResourceClaim
	if err := json.Unmarshal(request.Object.Raw, &claim); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	if err := json.Unmarshal(request.OldObject.Raw, &stored); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	// An error in the controller must not keep a pod from being scheduled, so every failed read allows the change.
	driver, err := c.driverName(ctx)
	if err != nil || claim.Status.Allocation == nil {
		return admission.Allowed("")
	}
	results := claim.Status.Allocation.Devices.Results
	i := slices.IndexFunc(results, func(result resourcev1.DeviceRequestAllocationResult) bool {
		return result.Driver == driver && !ptr.Deref(result.AdminAccess, false)
	})
	if i < 0 {
		return admission.Allowed("")
	}
	node, err := kube.ReadNode(ctx, c.shared, results[i].Pool)
	if err != nil {
		return admission.Allowed("")
	}
	reservation := preempt.ReservationOf(node)
	for _, consumer := range claim.Status.ReservedFor {
		isNew := !slices.Contains(stored.Status.ReservedFor, consumer)
		if isNew && !reservation.Admits(consumer.UID) {
			return admission.Denied(fmt.Sprintf("the NPUs of node %s are reserved for a pod that has preempted others there", node.Name))
		}
	}
	return admission.Allowed("")
}
