package rbln

import (
	"regexp"
	"strings"
)

// The extended resources of whole chips in containers: one for all products, or one for each family.
const (
	Resource      = Prefix + "npu"
	AtomResource  = Prefix + "ATOM"
	RebelResource = Prefix + "REBEL"
)

// The extended resources and DeviceClasses of virtual functions in containers: a chip's only one, or one of its four.
const (
	VF1Resource = Resource + "-vf1"
	VF4Resource = Resource + "-vf4"
	VF1Class    = "npu-vf1.rebellions.ai"
	VF4Class    = "npu-vf4.rebellions.ai"
)

// vmResource also matches the _PT of the vendor's first sandbox plugin, whose pods may still hold devices.
var vmResource = regexp.MustCompile(`^rebellions\.ai/.+_(PF|VF|PT)$`)

// HasPrefix reports whether a resource is ours or the vendor's, known or not.
func HasPrefix(resource string) bool { return strings.HasPrefix(resource, Prefix) }

// IsChipResource reports whether a resource stands for whole chips in containers.
func IsChipResource(name string) bool {
	return name == Resource || name == AtomResource || name == RebelResource
}

// IsVFResource reports whether a resource stands for virtual functions in containers.
func IsVFResource(name string) bool { return strings.HasPrefix(name, Resource+"-vf") }

// IsVMResource reports whether a resource is one of the sandbox device plugin's.
func IsVMResource(name string) bool { return vmResource.MatchString(name) }

// IsContainerResource is IsResource without the names for virtual machines.
func IsContainerResource(name string) bool { return IsChipResource(name) || IsVFResource(name) }

// IsResource reports whether the device plugin may serve a resource of that name.
func IsResource(name string) bool { return IsContainerResource(name) || IsVMResource(name) }
