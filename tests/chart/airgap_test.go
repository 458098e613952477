package chart_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// TestAirGapSection renders the values in the install guide, and checks its list of images against the chart's.
func TestAirGapSection(t *testing.T) {
	guide, err := os.ReadFile("../../docs/start/install.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(guide), "\n## Install without internet access\n")
	section, _, _ = strings.Cut(section, "\n## ")
	_, values, found := strings.Cut(section, "```yaml\n")
	if !found {
		t.Fatal("the guide has no values for a cluster without internet access")
	}
	values, _, _ = strings.Cut(values, "```")

	const mirror = "registry.example.com"
	manifest := render(t, values, "--set=uninstall.argoCD=true")
	if strings.Contains(manifest, "repo.rebellions.ai") {
		t.Errorf("the vendor's registry is still named:\n%s", manifest)
	}
	// The controller gives the pods that it makes its own image, or a driver's.
	images := regexp.MustCompile(`(?m)^ {8,}(?:- )?image: "?([^"\n]+)`).FindAllStringSubmatch(manifest, -1)
	if len(images) < 3 {
		t.Errorf("found the images %q, want those of the controller and of two hooks", images)
	}
	for _, image := range images {
		if image[1] != mirror+"/npu/rbln-npu-operator:v0.1.0" {
			t.Errorf("a pod runs %s, which the guide does not list", image[1])
		}
	}

	driver := objects[v1alpha1.RBLNDriver](t, render(t, image+"driver: {enabled: true}"), "RBLNDriver")[0].Spec
	for _, source := range []string{
		driver.Registry + "/" + strings.Replace(driver.Image, "/", "/FAMILY/", 1), driver.SMD.Registry + "/" + driver.SMD.Image,
	} {
		if !strings.Contains(section, "`"+source+":") {
			t.Errorf("the guide does not list %s", source)
		}
	}
}
