package probe

import (
	"os"
	"slices"
	"strings"
)

// metadataFiles are one for each claim, request and driver.
const metadataFiles = "/var/run/kubernetes.io/dra-device-attributes/*/*/*/*"

// Passthrough is what KubeVirt's launcher looks for.
type Passthrough struct {
	// Nodes are those in /dev/vfio.
	Nodes []Device `json:"nodes,omitempty"`
	// Variables are the PCI_RESOURCE_* variables, as NAME=VALUE.
	Variables []string `json:"variables,omitempty"`
	// Metadata has each device metadata file by its path: the content, or why it cannot be read.
	Metadata map[string]string `json:"metadata,omitempty"`
}

func lookForPassthrough() Passthrough {
	p := Passthrough{Nodes: devices("/dev/vfio/*"), Metadata: map[string]string{}}
	p.Variables = slices.DeleteFunc(os.Environ(), func(v string) bool { return !strings.HasPrefix(v, "PCI_RESOURCE_") })
	for _, path := range glob(metadataFiles) {
		data, err := os.ReadFile(path)
		if err != nil {
			data = []byte(err.Error())
		}
		p.Metadata[path] = string(data)
	}
	return p
}
