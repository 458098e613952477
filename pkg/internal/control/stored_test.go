package control_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// testStoredObjects needs the controller stopped.
func (s *site) testStoredObjects(t *testing.T) {
	files, err := filepath.Glob("testdata/stored/*.yaml")
	if err != nil || len(files) == 0 {
		t.Fatalf("no samples: %v", err)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		must(t, err)
		var samples unstructured.UnstructuredList
		must(t, yaml.Unmarshal(text, &samples))
		for _, sample := range samples.Items {
			stored := sample.DeepCopy()
			must(t, s.Create(t.Context(), stored))
			stored.Object["status"] = sample.DeepCopy().Object["status"]
			must(t, s.Status().Update(t.Context(), stored))

			// Through the Go type and back, as the programs read it.
			object, err := s.Scheme().New(sample.GroupVersionKind())
			must(t, err)
			must(t, s.Get(t.Context(), client.ObjectKeyFromObject(stored), object.(client.Object)))
			must(t, s.Scheme().Convert(object, stored, nil))
			for _, part := range []string{"spec", "status"} {
				if diff := cmp.Diff(sample.Object[part], stored.Object[part], newFields); diff != "" {
					t.Errorf("%s: %s %s (-sample +stored):\n%s", file, sample.GetKind(), part, diff)
				}
			}
			must(t, s.Delete(t.Context(), &sample))
		}
	}
}

// newFields ignores what only the stored object has: defaults added since the sample's release.
var newFields = cmp.FilterPath(func(path cmp.Path) bool {
	sample, _ := path.Last().Values()
	_, isField := path.Last().(cmp.MapIndex)
	return isField && !sample.IsValid()
}, cmp.Ignore())
