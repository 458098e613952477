package admission

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/quota"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/shape"
)

// warnOfPlainClaim tells the author of a claim or a template with a plain count what to use instead. It cannot mend
// the claim: every form that spares the scheduler its search also rules out some sets of chips that the count allows.
func (c *caches) warnOfPlainClaim(ctx context.Context, request admission.Request) admission.Response {
	var claim resourcev1.ResourceClaim
	var template resourcev1.ResourceClaimTemplate
	spec, err := &claim.Spec, json.Unmarshal(request.Object.Raw, &claim)
	if request.Kind.Kind == "ResourceClaimTemplate" {
		spec, err = &template.Spec.Spec, json.Unmarshal(request.Object.Raw, &template)
	}
	if err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	driver, err := c.driverName(ctx)
	if err != nil {
		// An error would refuse the claim, and a warning is not worth that.
		return admission.Allowed("")
	}
	return admission.Allowed("").WithWarnings(plainClaimWarnings(spec.Devices, driver)...)
}

func plainClaimWarnings(claim resourcev1.DeviceClaim, driver string) []string {
	count := shape.PlainCount(claim, func(class string) bool { return slices.Contains(quota.Classes(driver), class) })
	var harm string
	switch {
	case count > shape.MaxPlainCount:
		harm = "can lie on any cards, and before Kubernetes 1.36 stall the scheduler for 10 s on a node that is a chip short"
	case count > 1 && len(claim.Constraints) == 0:
		harm = "can lie on any cards of a node"
	default:
		return nil
	}
	warnings := []string{fmt.Sprintf("%d NPUs by a plain count %s", count, harm)}
	for class, resource := range map[string]string{
		driver: rbln.Resource, "atom." + driver: rbln.AtomResource, "rebel100." + driver: rbln.RebelResource,
		rbln.VF1Class: rbln.VF1Resource, rbln.VF4Class: rbln.VF4Resource,
	} {
		// A limit gives the same devices only if the whole count is on that resource's class.
		if shape.PlainCount(claim, func(c string) bool { return c == class }) != count {
			continue
		}
		advice := fmt.Sprintf("for the closest chips, give the container `limits: {%s: %d}`", resource, count)
		if class == driver && slices.Contains(npu.BlockSizes[:], int(count)) {
			advice += fmt.Sprintf(", or use the shape that `kubectl rbln claim --npus %d` prints", count)
		}
		warnings = append(warnings, advice)
	}
	return warnings
}
