package chart_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab/tools"
)

func contentOf(t *testing.T, path ...string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// The chart refuses a key that it does not know, so a file that renders has lost none.
func TestReleasedValuesStillRender(t *testing.T) {
	released := harness.ReleasedTree(t)
	var defaults tree
	files := []string{read(t, filepath.Join(released, "chart", "values.yaml"), &defaults), string(contentOf(t, released, "tests/chart/testdata/every-key.yaml"))}
	pages, err := filepath.Glob(filepath.Join(released, "docs", "*.md"))
	if err != nil {
		t.Fatal(err)
	}
	isNoValue := func(key string) bool { _, known := defaults[key]; return !known }
	for _, page := range pages {
		for _, block := range tools.YAMLBlocks(contentOf(t, page)) {
			var values tree
			if yaml.Unmarshal([]byte(block), &values) == nil && !slices.ContainsFunc(slices.Collect(maps.Keys(values)), isNoValue) {
				files = append(files, block)
			}
		}
	}
	if len(files) == 2 {
		t.Fatal("no values were found in the docs")
	}
	for _, values := range files {
		out, err := template(t, values, "--set=operator.image.registry=registry.test,operator.image.repository=npu/operator,operator.image.tag=v1",
			"--api-versions=resource.k8s.io/v1,monitoring.coreos.com/v1,monitoring.coreos.com/v1/ServiceMonitor,monitoring.coreos.com/v1/PrometheusRule")
		if err != nil {
			t.Errorf("%s\nfor these values:\n%s", out, values)
		}
	}
}

// The end-to-end tests run today's demo/, and so the last release's too while the two say the same.
// They run the released quota as it is.
func TestReleasedDemosAreStillRun(t *testing.T) {
	today := slices.Collect(maps.Values(meaningsIn(t, "../../demo")))
	for file, meaning := range meaningsIn(t, filepath.Join(harness.ReleasedTree(t), "demo")) {
		if !slices.Contains(today, meaning) && file != "quota/team-quota.yaml" {
			t.Errorf("no file of demo/ says what %s did, so an end-to-end test must run the released one", file)
		}
	}
}

// meaningsIn returns the manifests under a directory without their comments.
func meaningsIn(t *testing.T, dir string) map[string]string {
	comment := regexp.MustCompile(`(?m)^\s*#.*\n`)
	meanings := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(file string, _ fs.DirEntry, err error) error {
		if filepath.Ext(file) == ".yaml" {
			// Kubernetes has since made DeviceTaintRule stable.
			meanings[file] = strings.ReplaceAll(comment.ReplaceAllString(string(contentOf(t, dir, file)), ""), "resource.k8s.io/v1alpha3", "resource.k8s.io/v1")
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return meanings
}
