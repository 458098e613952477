package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/version"
	k8syaml "sigs.k8s.io/yaml"

	"rbln-npu-operator/build/internal/target"
)

const chartName = "rbln-npu-operator"

// packChart does what helm package does, without the time of day in the result.
func packChart(t target.Target) (name string, archive []byte, err error) {
	source, chart := os.DirFS("chart"), files{}
	err = fs.WalkDir(source, ".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && path.Ext(file) != ".go" && !strings.HasPrefix(entry.Name(), ".") {
			chart[path.Join(chartName, file)], err = fs.ReadFile(source, file)
		}
		return err
	})
	if err != nil {
		return "", nil, err
	}
	chartVersion := chartVersion(t.Version)
	image := map[string]string{
		"operator.image.registry":   strings.Replace(t.Image.RegistryStr(), "index.docker.io", "docker.io", 1),
		"operator.image.repository": t.Image.RepositoryStr(),
		"operator.image.tag":        t.Image.TagStr(),
	}
	// The templates take a value that is left empty from generated.json.
	defaults := map[string]string{}
	for key, value := range image {
		defaults["defaults."+key] = value
	}
	err = errors.Join(
		chart.set("Chart.yaml", map[string]string{"version": chartVersion, "appVersion": t.Version}),
		chart.set("values.yaml", image),
		chart.set("generated.json", defaults),
	)
	if err != nil {
		return "", nil, err
	}
	archive, err = chart.pack()
	return chartName + "-" + chartVersion + ".tgz", archive, err
}

// chartVersion makes the semantic version that Helm needs. A tag such as nightly becomes a pre-release.
func chartVersion(text string) string {
	if semantic, err := version.ParseSemantic(text); err == nil {
		return semantic.String()
	}
	return "0.0.0-tag-" + strings.NewReplacer(".", "-", "_", "-", "+", "-", "~", "-").Replace(text)
}

// set gives keys of one of the chart's files new text, and keeps the comments that helm show values prints.
func (f files) set(file string, values map[string]string) error {
	name := path.Join(chartName, file)
	var document yaml.Node
	if err := yaml.Unmarshal(f[name], &document); err != nil || len(document.Content) == 0 {
		return errors.Join(fmt.Errorf("%s cannot be read", file), err)
	}
	for key, value := range values {
		node := document.Content[0]
		for part := range strings.SplitSeq(key, ".") {
			i := slices.IndexFunc(node.Content, func(n *yaml.Node) bool { return n.Value == part })
			if i < 0 || i%2 == 1 {
				return fmt.Errorf("%s has no key %s", file, key)
			}
			node = node.Content[i+1]
		}
		node.Value, node.Tag, node.Style = value, "!!str", yaml.DoubleQuotedStyle
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(&document), encoder.Close())
	if f[name] = text.Bytes(); err == nil && path.Ext(file) == ".json" {
		f[name], err = k8syaml.YAMLToJSON(text.Bytes())
	}
	return err
}
