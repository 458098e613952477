package why

import (
	"rbln-npu-operator/pkg/internal/limits"
)

// explainConversion rewords an answer for a pod whose limits admission has converted into claims. The pod's author
// knows nothing of these claims, so a fix must not ask for a change to them.
func (a *podAnalysis) explainConversion(answer *Answer) {
	converted := limits.Converted(a.pod)
	if len(converted) == 0 {
		return
	}
	answer.Limits = limits.Describe(converted)
	switch answer.Reason {
	case NoWholeBlock:
		answer.Fix = "Free or repair the chips that break the block, or ask for fewer. " +
			"To start sooner on chips that are further apart, " +
			"create the pod anew with the annotation " + limits.PlacementAnnotation + ": " + string(limits.Anywhere) + "."
	case ClaimsNotServed:
		answer.Fix = "Create the pod anew, and it keeps its limits if a node that uses the device plugin has room for it. " +
			"The controller does that by itself for the pods of a Deployment."
	case TemplateMissing:
		answer.Fix = "The operator's controller makes that template. If it stays missing, run `kubectl rbln doctor`."
	case SelectorMatchesNothing:
		answer.Fix = "Ask for a resource that a node has: `kubectl get rblnnodes` shows their products."
	}
}
