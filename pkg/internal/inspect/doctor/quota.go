package doctor

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/quota"
	"rbln-npu-operator/pkg/internal/rbln"
)

// checkQuotas reports the ways in which a namespace with a quota on NPUs can get more NPUs than the quota allows.
func (c *checker) checkQuotas() {
	keysOf := map[string][]corev1.ResourceName{}
	for _, q := range c.Quotas {
		for key := range q.Spec.Hard {
			// In a quota with scopes, Kubernetes counts no claims, so only the keys that admission enforces hold.
			if !quota.HasScopes(q) || slices.Contains(quota.Keys(q, c.DriverName), key) {
				keysOf[q.Namespace] = append(keysOf[q.Namespace], key)
			}
		}
	}
	for _, q := range c.Quotas {
		if len(quota.Keys(q, c.DriverName)) > 0 {
			c.checkQuota(subject("resourcequota", q), keysOf[q.Namespace])
		}
	}
}

// checkQuota checks the quota with the given subject name. keys has the keys of all the quotas in its namespace,
// because another quota may close a route that this quota leaves open.
func (c *checker) checkQuota(name string, keys []corev1.ResourceName) {
	const check = "quota-route"
	for _, class := range c.ClassesThatMaySelectNPUs {
		if !slices.Contains(quota.Classes(c.DriverName), class) && !slices.Contains(keys, quota.ClassKey(class)) {
			c.add(diagnosis{
				severity: Warning,
				check:    check,
				problem:  "The DeviceClass " + class + " can select NPUs, and these quotas do not count its claims",
				fix:      "Add the key " + string(quota.ClassKey(class)) + " to a quota without scopes, or delete the class.",
			}, name, "")
		}
	}

	hasTotal, hasClass := slices.Contains(keys, quota.TotalKey), slices.Contains(keys, quota.ClassKey(c.DriverName))
	usesPlugin := slices.ContainsFunc(c.Nodes, func(node clusterinfo.Node) bool {
		return node.RBLNNode.Spec.API == v1alpha1.APIDevicePlugin
	})
	hasOtherRoutes := c.usesDRA() || c.offersOtherNames()
	addTotal := "Add the key " + string(quota.TotalKey) + " to them, which counts every route."
	switch {
	case c.admissionIsOff() && hasOtherRoutes:
		c.add(diagnosis{
			severity: Warning,
			check:    check,
			problem:  "Admission is off, so each key of these quotas counts only its own route to NPUs",
			fix:      "Set admissionWebhook.enabled=true, or give them a key for each resource name and DeviceClass.",
		}, name, "")
	case !hasTotal && !hasClass:
		c.add(diagnosis{
			severity: Warning,
			check:    check,
			problem:  "These quotas count only some resource names, so the other names and claims have no limit",
			fix:      addTotal,
		}, name, "")
	case !hasTotal && usesPlugin:
		c.add(diagnosis{
			severity: Warning,
			check:    check,
			problem:  "These quotas count only what DRA serves, so limits on nodes that use the device plugin have no limit",
			fix:      addTotal,
		}, name, "")
	}
}

// offersOtherNames reports whether a node has NPUs under a name other than rebellions.ai/npu.
func (c *checker) offersOtherNames() bool {
	for _, node := range c.Nodes {
		if node.KubeNode == nil {
			continue
		}
		for name, quantity := range node.KubeNode.Status.Allocatable {
			if rbln.IsResource(string(name)) && name != rbln.Resource && !quantity.IsZero() {
				return true
			}
		}
	}
	return false
}

func (c *checker) admissionIsOff() bool {
	return c.Listed(clusterinfo.Deployments) && !slices.ContainsFunc(c.Deployments, clusterinfo.ServesAdmission)
}
