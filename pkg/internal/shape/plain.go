package shape

import resourceapi "k8s.io/api/resource/v1"

// MaxPlainCount is the most interchangeable NPUs that a claim can ask for without harm. Before Kubernetes 1.36, the
// scheduler tries every ordering of a node's free chips before it finds them too few, and other pods wait meanwhile.
// Seven free chips take 0.17 s, each further chip multiplies that time, and eleven chips reach the scheduler's limit of
// 10 s.
const MaxPlainCount = 8

// PlainCount returns the largest number of interchangeable NPUs that a claim asks for. Requests with the same class and
// selectors add up. The requests of a shape never do, because their selectors differ.
func PlainCount(claim resourceapi.DeviceClaim, isNPUClass func(name string) bool) (largest int64) {
	totals := map[string]int64{}
	for _, request := range claim.Requests {
		most := map[string]int64{}
		for _, choice := range Alternatives(request) {
			if !isNPUClass(choice.DeviceClassName) || choice.AllocationMode == resourceapi.DeviceAllocationModeAll {
				continue
			}
			kind := choice.DeviceClassName
			for _, selector := range choice.Selectors {
				kind += " " + selector.String()
			}
			most[kind] = max(most[kind], choice.Count, 1)
		}
		for kind, count := range most {
			totals[kind] += count
			largest = max(largest, totals[kind])
		}
	}
	return largest
}

// Alternatives returns the ways in which a request can be met. An exact request has a single alternative, which has no
// name.
func Alternatives(request resourceapi.DeviceRequest) []resourceapi.DeviceSubRequest {
	exact := request.Exactly
	if exact == nil {
		return request.FirstAvailable
	}
	return []resourceapi.DeviceSubRequest{{
		DeviceClassName: exact.DeviceClassName, Selectors: exact.Selectors,
		AllocationMode: exact.AllocationMode, Count: exact.Count, Tolerations: exact.Tolerations,
	}}
}
