package policy

import (
	"bytes"
	"fmt"

	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/deviceclasses"
	"rbln-npu-operator/pkg/apis/v1beta1"
)

// manifestDriverName is the driver that the embedded manifests are written for.
const manifestDriverName = "npu.rebellions.ai"

// deviceClasses returns the classes that a spec asks for.
func deviceClasses(spec *v1beta1.RBLNClusterPolicySpec) ([]*resourcev1.DeviceClass, error) {
	files := []string{"npu.yaml"}
	if spec.DeviceClasses.PerFamily {
		files = append(files, "atom.yaml", "rebel100.yaml")
	}
	var classes []*resourcev1.DeviceClass
	for _, file := range files {
		manifest, err := deviceclasses.Files.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("read DeviceClass: %w", err)
		}
		// The CRD admits only DNS names, which need no quoting in YAML or CEL.
		manifest = bytes.ReplaceAll(manifest, []byte(manifestDriverName), []byte(spec.DRAKubeletPlugin.DriverName))
		class := &resourcev1.DeviceClass{}
		if err := yaml.UnmarshalStrict(manifest, class); err != nil {
			return nil, fmt.Errorf("decode DeviceClass %s: %w", file, err)
		}
		classes = append(classes, class)
	}
	return classes, nil
}
