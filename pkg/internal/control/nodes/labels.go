package nodes

import (
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/cluster"
)

const (
	fullLabel     = cluster.VersionPrefix + "full"
	majorLabel    = cluster.VersionPrefix + "major"
	minorLabel    = cluster.VersionPrefix + "minor"
	patchLabel    = cluster.VersionPrefix + "patch"
	revisionLabel = cluster.VersionPrefix + "revision"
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
		cluster.PresentLabel: "", cluster.CountLabel: "", cluster.ProductLabel: "",
		fullLabel: "", majorLabel: "", minorLabel: "", patchLabel: "", revisionLabel: "",
	}
	wanted := metadata{labels: labels, annotations: map[string]string{emptyBootAnnotation: ""}}
	switch found {
	case unknown:
		return wanted
	case emptyScan:
		wanted.annotations[emptyBootAnnotation] = node.Status.NodeInfo.BootID
		labels[cluster.PresentLabel], labels[cluster.FamilyLabel] = "false", ""
		wanted.annotations[cluster.FamilyAnnotation] = ""
		return wanted
	}

	if status.BootID == "" && status.NPUs == 0 {
		// Nothing is reported yet, and pods select on the labels that are there.
		wanted.labels = map[string]string{cluster.PresentLabel: "true"}
		return wanted
	}
	labels[cluster.PresentLabel] = "true"
	labels[cluster.CountLabel] = strconv.Itoa(int(status.NPUs))
	labels[cluster.ProductLabel] = status.Product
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
		wanted.annotations[cluster.FamilyAnnotation] = family
		if have := node.Labels[cluster.FamilyLabel]; have == "" || have == node.Annotations[cluster.FamilyAnnotation] {
			labels[cluster.FamilyLabel] = family
		}
	}
	return wanted
}
