package limits

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/shape"
)

// TemplatePrefix begins the name of every Template.
const TemplatePrefix = "rbln-limits-"

// Resources are the names in `limits` that can become claims.
var Resources = []corev1.ResourceName{rbln.Resource, rbln.AtomResource, rbln.RebelResource, rbln.VF1Resource, rbln.VF4Resource}

// Template is a ResourceClaimTemplate that converted pods name. Its name says all that it holds, so the
// controller can make it from a pod's spec alone, and pods of one namespace share it.
type Template struct {
	Resource corev1.ResourceName
	// NPUs is at most shape.MaxNPUs.
	NPUs      int
	Placement Placement
}

var templatesByName = func() map[string]Template {
	all := map[string]Template{}
	for _, resource := range Resources {
		for npus := 1; npus <= shape.MaxNPUs; npus++ {
			for _, placement := range []Placement{Aligned, Anywhere} {
				template := Template{resource, npus, placement}
				all[template.Name()] = template
			}
		}
	}
	return all
}()

// TemplateNamed returns the Template of that name, if there is one.
func TemplateNamed(name string) (Template, bool) {
	template, found := templatesByName[name]
	return template, found
}

// TemplateOf returns the Template that one of a pod's claims is made from, if there is one.
func TemplateOf(claim corev1.PodResourceClaim) (Template, bool) {
	return TemplateNamed(ptr.Deref(claim.ResourceClaimTemplateName, ""))
}

// Name returns a name such as rbln-limits-npu-4 or rbln-limits-atom-2-any. Pods store the name, so its meaning must
// never change.
func (t Template) Name() string {
	resource := strings.ToLower(strings.TrimPrefix(string(t.Resource), rbln.Prefix))
	name := fmt.Sprintf("%s%s-%d", TemplatePrefix, resource, t.NPUs)
	if t.Placement == Anywhere {
		name += "-" + string(Anywhere)
	}
	return name
}

// Blocks returns the sizes of the aligned blocks that the template asks for, largest first.
func (t Template) Blocks() []int {
	if t.Placement == Anywhere {
		return shape.SmallestBlocks(t.NPUs)
	}
	return shape.FewestBlocks(t.NPUs)
}

// Claim returns what the template asks of the DRA driver with that name.
func (t Template) Claim(driver string) resourcev1.DeviceClaim {
	return shape.Set{
		Blocks: t.Blocks(), Together: t.Placement == Aligned,
		Driver: driver, Class: Class(t.Resource, driver), Family: Family(t.Resource),
	}.Claim()
}

// Class names the DeviceClass that serves one of the Resources.
func Class(resource corev1.ResourceName, driver string) string {
	switch resource {
	case rbln.VF1Resource:
		return rbln.VF1Class
	case rbln.VF4Resource:
		return rbln.VF4Class
	}
	return driver
}

// Family returns the family of NPUs that a resource stands for, or nothing if any will do.
func Family(resource corev1.ResourceName) string {
	switch resource {
	case rbln.AtomResource:
		return "atom"
	case rbln.RebelResource:
		return "rebel100"
	}
	return ""
}
