package kubectl

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/internal/shape"
	"rbln-npu-operator/tests/lab/tools"
)

func run(t *testing.T, args ...string) (string, error) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "absent"))
	var out, messages strings.Builder
	command := newCommand()
	command.SetArgs(args)
	command.SetOut(&out)
	command.SetErr(&messages)
	err := command.Execute()
	return out.String(), err
}

func claim(t *testing.T, args ...string) string {
	t.Helper()
	out, err := run(t, append([]string{"claim"}, args...)...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// templatesIn decodes a manifest's templates, without their labels, by "namespace/name".
func templatesIn(t *testing.T, manifest string) map[string]resourceapi.ResourceClaimTemplate {
	t.Helper()
	found := map[string]resourceapi.ResourceClaimTemplate{}
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		if !strings.Contains(document, "\nkind: ResourceClaimTemplate\n") {
			continue
		}
		var template resourceapi.ResourceClaimTemplate
		if err := yaml.UnmarshalStrict([]byte(document), &template); err != nil {
			t.Fatalf("%v\n%s", err, document)
		}
		template.Labels = nil
		found[template.Namespace+"/"+template.Name] = template
	}
	return found
}

func TestClaim(t *testing.T) {
	want := shape.Shape{NPUs: 8, Product: "RBLN-CA25"}.Claim()
	fromYAML := templatesIn(t, claim(t, "--npus", "8", "--product", " rbln-ca25", "--family=", "--name="))["/npu-8-rbln-ca25"]
	if diff := cmp.Diff(want, fromYAML.Spec.Spec.Devices); diff != "" {
		t.Errorf("YAML (-want +got):\n%s", diff)
	}
	var fromJSON resourceapi.ResourceClaimTemplate
	if err := json.Unmarshal([]byte(claim(t, "--npus=8", "--product=RBLN-CA25", "--name=serve", "-n", "team-a", "-o", "JSON")), &fromJSON); err != nil {
		t.Fatal(err)
	}
	fromYAML.Name, fromYAML.Namespace = "serve", "team-a"
	if diff := cmp.Diff(fromYAML, fromJSON); diff != "" {
		t.Errorf("JSON (-want +got):\n%s", diff)
	}
}

func TestRefusalsPrintNothingToApply(t *testing.T) {
	for args, want := range map[string]string{
		"":                           "--npus",
		"8":                          `unknown command "8"`,
		"--npus=6":                   "1, 2, 4, 8, 16 or 32",
		"--npus=eight":               "--npus",
		"--npus=8 --family=ion":      "atom or rebel100",
		"--npus=8 --name=My_Claim":   "--name",
		"--npus=8 -n team.a":         "--namespace",
		`--npus=8 --driver-name=a"b`: "--driver-name",
		"--npus=8 -o wide":           "yaml or json",
		"--npus=8 --product=CA25":    "such as RBLN-CA25",
		"--npus=8 --family=atom --product=RBLN-CA25":      "one of the two",
		"--npus=4 --nics=-1":                              "0 to 8 NICs, not -1",
		"--npus=4 --nics=9":                               "0 to 8 NICs, not 9",
		"--npus=32 --nics=1":                              "two claims of 16 NPUs",
		"--npus=4 --nic-class=roce":                       "say how many NICs",
		"--npus=4 --rdma=false":                           "say how many NICs",
		"--npus=4 --nics=2 --nic-class=My_NICs":           "not a DeviceClass's name",
		"--npus=4 --nics=2 --nic-class=npu.rebellions.ai": "a class of NPUs",
	} {
		if out, err := run(t, strings.Fields("claim "+args)...); err == nil || !strings.Contains(err.Error(), want) || out != "" {
			t.Errorf("claim %s: printed %q with the error %v, want only an error with %q", args, out, err, want)
		}
	}
}

func TestVersion(t *testing.T) {
	for _, arg := range []string{"version", "--version"} {
		if out, err := run(t, arg); out != "kubectl rbln version dev\n" {
			t.Errorf("%s printed %q: %v", arg, out, err)
		}
	}
}

func TestDemoHasTheSameTemplate(t *testing.T) {
	demo, err := os.ReadFile("../../../demo/2-shape.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(templatesIn(t, claim(t, "--npus=4", "--product=RBLN-CA25")), templatesIn(t, string(demo))); diff != "" {
		t.Errorf("(-command +demo):\n%s", diff)
	}
}

func TestChartHasTheSameTemplates(t *testing.T) {
	helm, err := tools.Helm(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, driver := range []string{"", "npu.example.com"} {
		var shapes, printed []string
		for size := 1; size <= 32; size *= 2 {
			for _, kind := range []struct{ product, family, name string }{{}, {product: "rbln-ca25"}, {family: "Atom"}, {name: fmt.Sprint("own-", size)}} {
				shapes = append(shapes, fmt.Sprintf("{npus: %d, product: %q, family: %q, name: %q}", size, kind.product, kind.family, kind.name))
				for _, namespace := range []string{"team-a", "team-b"} {
					printed = append(printed, claim(t, fmt.Sprint("--npus=", size), "--product", kind.product, "--family", kind.family,
						"--name", kind.name, "-n", namespace, "--driver-name", driver))
				}
			}
		}
		for given, flags := range map[string]string{
			"{npus: 1, nics: 1}":                                            "--npus=1 --nics=1",
			"{npus: 4, nics: 2, rdma: true}":                                "--npus=4 --nics=2",
			"{npus: 4, nics: '3', nicClass: ' roce', rdma: false}":          "--npus=4 --nics=3 --nic-class=roce --rdma=false",
			"{npus: 2, nics: 2, rdma: 'False', name: plain}":                "--npus=2 --nics=2 --rdma=false --name=plain",
			"{npus: 16, nics: 8, family: atom, nicClass: null, rdma: null}": "--npus=16 --nics=8 --family=atom",
			"{npus: 8, nics: 0, name: no-nics}":                             "--npus=8 --nics=0 --name=no-nics",
		} {
			shapes = append(shapes, given)
			for _, namespace := range []string{"team-a", "team-b"} {
				printed = append(printed, claim(t, append(strings.Fields(flags), "-n", namespace, "--driver-name", driver)...))
			}
		}
		command := exec.CommandContext(t.Context(), helm, "template", "../../../chart", "--kube-version=1.34.3", "--values=-",
			"--set=operator.image.repository=npu,operator.image.tag=v1,draKubeletPlugin.driverName="+driver)
		command.Env = []string{"HOME=" + t.TempDir()}
		command.Stdin = strings.NewReader("claimTemplates: {namespaces: [team-a, team-b], shapes: [" + strings.Join(shapes, ", ") + "]}")
		rendered, err := command.CombinedOutput()
		if err != nil {
			t.Fatalf("helm template: %v\n%s", err, rendered)
		}
		want := templatesIn(t, strings.Join(printed, "\n---\n"))
		if diff := cmp.Diff(want, templatesIn(t, string(rendered))); diff != "" || len(want) != len(printed) {
			t.Errorf("driver %q, %d templates (-command +chart):\n%s", driver, len(want), diff)
		}
	}
}
