package main

import (
	"crypto/sha256"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// krewFile has the name of the plugin, as krew's indexes require.
const krewFile = "rbln.yaml"

// krewPlatform is one archive of the plugin in a krew manifest.
type krewPlatform struct {
	Selector metav1.LabelSelector `json:"selector"`
	URI      string               `json:"uri"`
	SHA256   string               `json:"sha256"`
	Bin      string               `json:"bin"`
}

// newKrewPlatform describes an archive that will be published below baseURL. Without that address the manifest
// still serves krew install --archive.
func newKrewPlatform(system, arch, baseURL, name string, archive []byte) krewPlatform {
	if baseURL != "" {
		name = strings.TrimSuffix(baseURL, "/") + "/" + name
	}
	return krewPlatform{
		Selector: metav1.LabelSelector{MatchLabels: map[string]string{"os": system, "arch": arch}},
		URI:      name, SHA256: fmt.Sprintf("%x", sha256.Sum256(archive)), Bin: plugin,
	}
}

func krewManifest(version string, platforms []krewPlatform) ([]byte, error) {
	return yaml.Marshal(map[string]any{
		"apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
		"kind":       "Plugin",
		"metadata":   map[string]string{"name": "rbln"},
		"spec": map[string]any{
			"version":          "v" + chartVersion(version),
			"shortDescription": "Inspect and operate Rebellions NPUs",
			"description":      "Shows the NPUs of a cluster that runs rbln-npu-operator, checks the install, and explains why a pod waits.",
			"platforms":        platforms,
		},
	})
}
