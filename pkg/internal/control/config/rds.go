package config

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/rbln"
)

// RDSLabel is set to "true" by an administrator, on the nodes that have drives for Rebellions Direct Storage.
const RDSLabel = rbln.Prefix + "rds.present"

func normalized(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func normalizedSet(texts []string) (set []string) {
	for _, text := range texts {
		set = append(set, normalized(text))
	}
	slices.Sort(set)
	return slices.Compact(set)
}

// RDSDrives returns the addresses that are listed for a node, in order. They are safe to use once Validate has passed.
func RDSDrives(rds *v1beta1.RDS, node string) []string {
	for _, entry := range rds.DeviceSelection {
		if normalized(entry.NodeName) == node {
			return normalizedSet(entry.TargetBDFs)
		}
	}
	return nil
}

// RDSNamespaces returns the namespaces that share the drives.
func RDSNamespaces(rds *v1beta1.RDS) []string { return normalizedSet(rds.Namespaces) }

func validateRDS(rds *v1beta1.RDS) error {
	if !rds.Enabled {
		return nil
	}
	listed := map[string]bool{}
	for _, entry := range rds.DeviceSelection {
		node := normalized(entry.NodeName)
		if len(validation.IsDNS1123Subdomain(node)) > 0 {
			return fmt.Errorf("rds.deviceSelection has the nodeName %.64q: give the name of one node", entry.NodeName)
		}
		if listed[node] {
			return fmt.Errorf("rds.deviceSelection lists node %s twice: put all its drives in one entry", node)
		}
		listed[node] = true
		for _, address := range entry.TargetBDFs {
			// The driver image reads the addresses with a shell, so nothing else may pass.
			if _, err := npu.ParseAddress(address); err != nil {
				return fmt.Errorf("rds.deviceSelection has the drive %.64q for node %s: give one whole PCI address, such as 0000:08:00.0",
					address, node)
			}
		}
	}
	for _, namespace := range RDSNamespaces(rds) {
		if namespace != "*" && len(validation.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf(`rds.namespaces has %.64q: give the name of one namespace, or "*" for all`, namespace)
		}
	}
	return nil
}
