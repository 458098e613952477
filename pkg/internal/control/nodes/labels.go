package nodes

import (
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
)

const (
	fullLabel     = config.VersionPrefix + "full"
	majorLabel    = config.VersionPrefix + "major"
	minorLabel    = config.VersionPrefix + "minor"
	patchLabel    = config.VersionPrefix + "patch"
	revisionLabel = config.VersionPrefix + "revision"
)

var threeNumbers = regexp.MustCompile(`^(\d+)\.(\d+)\.(\d+)$`)

// metadata lists labels and annotations to set. An empty value removes its key, and a key
// that is not listed is left alone.
type metadata struct {
	labels, annotations map[string]string
}

// metadataOf returns what a node should carry. The status comes from the node itself,
// so a value that does not fit its label is left out.
func metadataOf(node *corev1.Node, status *v1alpha1.RBLNNodeStatus, found presence) metadata {
	labels := map[string]string{
		config.PresentLabel: "", config.CountLabel: "", config.ProductLabel: "",
		fullLabel: "", majorLabel: "", minorLabel: "", patchLabel: "", revisionLabel: "",
	}
	wanted := metadata{labels: labels, annotations: map[string]string{emptyBootAnnotation: ""}}
	switch found {
	case unknown:
		return wanted
	case emptyScan:
		wanted.annotations[emptyBootAnnotation] = node.Status.NodeInfo.BootID
		labels[config.PresentLabel], labels[config.FamilyLabel] = "false", ""
		wanted.annotations[config.FamilyAnnotation] = ""
		return wanted
	}

	if status.BootID == "" && status.NPUs == 0 {
		// The agent has not reported yet. The existing labels stay, because pods select on them.
		wanted.labels = map[string]string{config.PresentLabel: "true"}
		return wanted
	}
	labels[config.PresentLabel] = "true"
	labels[config.CountLabel] = strconv.Itoa(int(status.NPUs))
	labels[config.ProductLabel] = status.Product
	labels[fullLabel] = status.DriverVersion
	if i := strings.IndexAny(status.DriverVersion, "-+~"); i >= 0 {
		labels[fullLabel], labels[revisionLabel] = status.DriverVersion[:i], status.DriverVersion[i+1:]
	}
	if numbers := threeNumbers.FindStringSubmatch(labels[fullLabel]); numbers != nil {
		labels[majorLabel], labels[minorLabel], labels[patchLabel] = numbers[1], numbers[2], numbers[3]
	}
	for key, value := range labels {
		if len(validation.IsValidLabelValue(value)) > 0 {
			labels[key] = ""
		}
	}
	// A family set by hand stays, since it chooses the driver image.
	if family := strings.ToLower(status.Family); len(validation.IsDNS1123Label(family)) == 0 {
		wanted.annotations[config.FamilyAnnotation] = family
		if have := node.Labels[config.FamilyLabel]; have == "" || have == node.Annotations[config.FamilyAnnotation] {
			labels[config.FamilyLabel] = family
		}
	}
	return wanted
}
