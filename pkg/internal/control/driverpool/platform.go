package driverpool

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"k8s.io/apimachinery/pkg/util/validation"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
)

var (
	notInLabel   = regexp.MustCompile(`[^-A-Za-z0-9_.]`)
	notInName    = regexp.MustCompile(`[^a-z0-9]+`)
	architecture = regexp.MustCompile(`(x86_64|aarch64)(_64k)?`)
	tagPattern   = regexp.MustCompile(`^\w[\w.-]{0,127}$`)
	kernelName   = regexp.MustCompile(`^[0-9][-A-Za-z0-9_.+~]{0,63}$`)
)

// platform is what a driver image is built for. The nodes of a pool share it.
type platform struct {
	Family    string `json:"family"`
	OS        string `json:"os"`
	OSVersion string `json:"osVersion"`
	Kernel    string `json:"kernel"`
	// Drives are the addresses that the driver binds for RDS. They are never stored on the Node, which its kubelet can write.
	Drives string `json:"-"`
}

func (p platform) String() string {
	parts := []string{p.Family, p.OS, p.OSVersion, p.Kernel}
	return strings.Join(append(parts, strings.Fields(p.Drives)...), "/")
}

// kernelLabel spells a kernel's release as Node Feature Discovery (NFD) does, so that a node has the same pool with and
// without NFD. A text that is not a release stays as it is, for validate to refuse.
func kernelLabel(release string) string {
	if !kernelName.MatchString(release) {
		return release
	}
	label := notInLabel.ReplaceAllString(release, "_")
	return strings.Trim(label[:min(len(label), validation.LabelValueMaxLength)], "-_.")
}

// validate must pass before a platform reaches a label or an image reference, because the nodes report the values.
func (p platform) validate() error {
	for _, part := range []struct {
		what, value, label string
		check              func(string) []string
	}{
		{"NPU family", p.Family, config.FamilyLabel, validation.IsDNS1123Label},
		{"OS", p.OS, osLabel, validation.IsValidLabelValue},
		{"OS version", p.OSVersion, osVersionLabel, validation.IsValidLabelValue},
		{"kernel", p.Kernel, kernelVersionLabel, validation.IsValidLabelValue},
	} {
		if part.value == "" {
			return fmt.Errorf("its %s is unknown: set the label %s", part.what, part.label)
		}
		if len(part.check(part.value)) > 0 {
			return fmt.Errorf("its %s %.64q cannot be part of an image's name: set the label %s", part.what, part.value, part.label)
		}
	}
	return nil
}

// poolName returns the vendor's name for the pool, unless Kubernetes would refuse that name.
func (p platform) poolName() string {
	kernel := strings.ReplaceAll(architecture.ReplaceAllString(p.Kernel, ""), "_", ".")
	pool := strings.ToLower(p.Family + "-" + p.OS + p.OSVersion + "-" + strings.TrimSuffix(kernel, "."))
	// Nodes with different drives must never share a name, or for a moment one could get the other's pod, and wipe the wrong drive.
	if p.Drives != "" || len(pool) > validation.LabelValueMaxLength || len(validation.IsDNS1123Subdomain(pool)) > 0 {
		return p.uniquePoolName()
	}
	return pool
}

// uniquePoolName is valid for every platform, and differs where only the architecture does.
func (p platform) uniquePoolName() string {
	suffix := "-" + digest(p.String())[:8]
	if p.Drives != "" {
		suffix += "-rds"
	}
	pool := notInName.ReplaceAllString(strings.ToLower(p.Family+"-"+p.OS+p.OSVersion+"-"+p.Kernel), "-")
	return strings.TrimRight(pool[:min(len(pool), validation.LabelValueMaxLength-len(suffix))], "-") + suffix
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%x", sum[:8])
}

func trimImagePart(part string) string { return strings.Trim(part, "/ \t\r\n") }

// image is an image reference in its parts.
type image struct{ registry, repository, tag string }

func (i image) String() string {
	return strings.TrimPrefix(i.registry+"/", "/") + i.repository + ":" + i.tag
}

func (i image) validate() error {
	if !tagPattern.MatchString(i.tag) {
		return fmt.Errorf("%q is no image tag, which has at most 128 letters, digits, dots, dashes and underscores", i.tag)
	}
	if _, err := name.NewTag(i.String()); err != nil || strings.Contains(i.registry, "://") {
		return fmt.Errorf("%q is no image reference: give the registry as host[:port], "+
			"and the image as a lower-case path without a tag", i)
	}
	return nil
}

func version(spec *v1alpha1.RBLNDriverSpec) string { return strings.TrimSpace(spec.Version) }

func driverImage(spec *v1alpha1.RBLNDriverSpec, p platform) image {
	parent, last := path.Split(trimImagePart(spec.Image))
	return image{
		trimImagePart(spec.Registry), parent + p.Family + "/" + last, version(spec) + "-" + p.Kernel + "-" + p.OS + p.OSVersion,
	}
}

func smdImage(spec *v1alpha1.RBLNDriverSpec) image {
	return image{trimImagePart(spec.SMD.Registry), trimImagePart(spec.SMD.Image), version(spec)}
}

// driverID leaves out the registry, so that a move to a mirror unloads no module.
// Changing how it is computed would upgrade every node.
func driverID(spec *v1alpha1.RBLNDriverSpec, p platform) string {
	image := driverImage(spec, p)
	parts := []string{image.repository, image.tag}
	for _, variable := range spec.Env {
		encoded, _ := json.Marshal(variable) // The variable was decoded from JSON, so it encodes.
		parts = append(parts, string(encoded))
	}
	if p.Drives != "" {
		parts = append(parts, p.Drives)
	}
	return digest(parts...)
}

// validateSpec checks what the CRD's schema cannot.
func validateSpec(driver *v1alpha1.RBLNDriver) error {
	if err := validateOwnership(driver); err != nil {
		return err
	}
	spec := &driver.Spec
	switch {
	case version(spec) == "":
		return errors.New("version is empty: set it to a release of the driver, such as 3.2.2")
	case strings.Contains(spec.Version+spec.Image, "sha256:"):
		return errors.New("a digest cannot name the driver, whose image differs for each kernel: set version to a release")
	case trimImagePart(spec.Image) == "" || trimImagePart(spec.SMD.Image) == "":
		return errors.New("image or smd.image is empty: name a repository, or remove the field for the default")
	}
	seen := map[string]bool{}
	for _, variable := range spec.Env {
		if seen[variable.Name] {
			return fmt.Errorf("env sets %s twice: remove one", variable.Name)
		}
		if variable.Name == rdsVariable {
			return fmt.Errorf("env sets %s, with which the image may wipe any drive: remove it, and list the drives in rds.deviceSelection",
				rdsVariable)
		}
		seen[variable.Name] = true
	}
	if err := (image{trimImagePart(spec.Registry), trimImagePart(spec.Image), version(spec)}).validate(); err != nil {
		return err
	}
	return smdImage(spec).validate()
}
