package doctor

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/inspect/survey"
	"rbln-npu-operator/pkg/internal/quota"
	"rbln-npu-operator/pkg/internal/rbln"
)

// checkQuotas names the routes by which a namespace that has a quota on NPUs can get more than that.
func (e *checker) checkQuotas() {
	keysOf := map[string][]corev1.ResourceName{}
	for _, q := range e.Quotas {
		for key := range q.Spec.Hard {
			// In a quota with scopes, Kubernetes counts no claims, so only the keys that admission enforces hold.
			if !quota.HasScopes(q) || slices.Contains(quota.Keys(q, e.DriverName), key) {
				keysOf[q.Namespace] = append(keysOf[q.Namespace], key)
			}
		}
	}
	for _, q := range e.Quotas {
		if len(quota.Keys(q, e.DriverName)) > 0 {
			e.checkQuota(subject("resourcequota", q), keysOf[q.Namespace])
		}
	}
}

// checkQuota takes the keys of all the quotas in one namespace.
func (e *checker) checkQuota(name string, keys []corev1.ResourceName) {
	const check = "quota-route"
	for _, class := range e.ClassesThatMaySelectNPUs {
		if !slices.Contains(quota.Classes(e.DriverName), class) && !slices.Contains(keys, quota.ClassKey(class)) {
			e.add(diagnosis{Warning, check, "The DeviceClass " + class + " can select NPUs, and these quotas do not count its claims",
				"Add the key " + string(quota.ClassKey(class)) + " to a quota without scopes, or delete the class."}, name, "")
		}
	}

	hasTotal, hasClass := slices.Contains(keys, quota.TotalKey), slices.Contains(keys, quota.ClassKey(e.DriverName))
	usesPlugin := slices.ContainsFunc(e.Nodes, func(node survey.Node) bool { return node.Report.Spec.API == v1alpha1.APIDevicePlugin })
	addTotal := "Add the key " + string(quota.TotalKey) + " to them, which counts every route."
	switch {
	case e.admissionIsOff() && (e.usesDRA() || e.offersOtherNames()):
		e.add(diagnosis{Warning, check, "Admission is off, so each key of these quotas counts only its own route to NPUs",
			"Set admissionWebhook.enabled=true, or give them a key for each resource name and DeviceClass."}, name, "")
	case !hasTotal && !hasClass:
		e.add(diagnosis{Warning, check, "These quotas count only some resource names, so the other names and claims have no limit", addTotal}, name, "")
	case !hasTotal && usesPlugin:
		e.add(diagnosis{Warning, check, "These quotas count only what DRA serves, so limits on nodes that use the device plugin have no limit", addTotal}, name, "")
	}
}

// offersOtherNames reports whether a node has NPUs under a name other than rebellions.ai/npu.
func (e *checker) offersOtherNames() bool {
	for _, node := range e.Nodes {
		if node.Object == nil {
			continue
		}
		for name, quantity := range node.Object.Status.Allocatable {
			if rbln.IsResource(string(name)) && name != rbln.Resource && !quantity.IsZero() {
				return true
			}
		}
	}
	return false
}

func (e *checker) admissionIsOff() bool {
	return e.Knows(survey.Deployments) && !slices.ContainsFunc(e.Deployments, survey.ServesAdmission)
}
