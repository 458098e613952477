package chart_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	resourcev1 "k8s.io/api/resource/v1"
)

// What the templates hold is compared with `kubectl rbln claim` in that command's tests.

func TestClaimTemplatesAsTyped(t *testing.T) {
	onBothHelms(t, func(t *testing.T, template func(string) (string, error)) {
		clean, err := template(image + "claimTemplates: {namespaces: [a, '7'], shapes: [8, {npus: 4, product: RBLN-CA25}]}")
		if err != nil {
			t.Fatal(clean)
		}
		var got []string
		for _, object := range objects[resourcev1.ResourceClaimTemplate](t, clean, "ResourceClaimTemplate") {
			got = append(got, object.Namespace+"/"+object.Name)
		}
		if diff := cmp.Diff([]string{"a/npu-4-rbln-ca25", "a/npu-8", "7/npu-4-rbln-ca25", "7/npu-8"}, got); diff != "" {
			t.Errorf("templates (-want +got):\n%s", diff)
		}
		untidy, _ := template(image + `claimTemplates:
  namespaces: [" a", a, "", null, "7"]
  shapes: ["8", 8.0, {npus: " 4", product: "rbln-ca25 ", family: null, name: ""}]`)
		if diff := cmp.Diff(clean, untidy); diff != "" {
			t.Errorf("(-clean +untidy):\n%s", diff)
		}
	})
}

func TestClaimTemplatesDefault(t *testing.T) {
	if strings.Contains(render(t, image), "kind: ResourceClaimTemplate") {
		t.Error("there are templates, though no namespace is listed")
	}
	manifest := render(t, image, "--kube-version=1.34.0", "--set", "claimTemplates.namespaces={a}")
	if got := objects[resourcev1.ResourceClaimTemplate](t, manifest, "ResourceClaimTemplate"); len(got) != 6 {
		t.Errorf("there are %d templates, want one of each size", len(got))
	}
}

func TestClaimTemplatesRefusals(t *testing.T) {
	for _, tc := range []struct{ values, args, want string }{
		{values: "shapes: [8, 6]", want: "shapes[1]: a shape has 1, 2, 4, 8, 16 or 32 NPUs, not 6"},
		{values: "shapes: [{family: atom}]", want: "set npus"},
		{values: "shapes: [{npu: 8}]", want: "'npu'"},
		{values: "shapes: [{npus: 8, family: ion}]", want: "use atom or rebel100"},
		{values: "shapes: [{npus: 8, product: CA25}]", want: "such as RBLN-CA25"},
		{values: "shapes: [{npus: 8, product: RBLN-CA25, family: atom}]", want: "one of the two"},
		{values: "shapes: [{npus: 8, name: My_Claim}]", want: "lower-case"},
		{values: "shapes: [8, {npus: 4, name: npu-8}]", want: "two different shapes called npu-8"},
		{values: "shapes: [{npus: 4, nics: 9}]", want: "0 to 8 NICs, not 9"},
		{values: "shapes: [{npus: 4, nics: 1.5}]", want: "0 to 8 NICs, not 1.5"},
		{values: "shapes: [{npus: 32, nics: 1}]", want: "two claims of 16 NPUs"},
		{values: "shapes: [{npus: 4, nicClass: roce}]", want: "set nics"},
		{values: "shapes: [{npus: 4, rdma: false}]", want: "set nics"},
		{values: "shapes: [{npus: 4, nics: 2, rdma: maybe}]", want: "rdma"},
		{values: "shapes: [{npus: 4, nics: 2, nicClass: My_NICs}]", want: "not a DeviceClass's name"},
		{values: "shapes: [{npus: 4, nics: 2, nicClass: npu.rebellions.ai}]", want: "a class of NPUs"},
		{values: "shapes: [{npus: 4, nics: 2}, {npus: 4, nics: 2, rdma: false}]", want: "two different shapes called npu-4-nic-2"},
		{values: "namespaces: ['a,b']", want: "not a namespace's name"},
		{values: "namespaces: [007]", want: "put it in quotes"},
		{"namespaces: [a]", "--kube-version=1.33.4", "needs resource.k8s.io/v1"},
		// A cluster that lists its kinds, with DRA switched off.
		{"namespaces: [a]", "--kube-version=1.34.3 --api-versions=v1/Pod", "needs resource.k8s.io/v1"},
	} {
		if out, err := template(t, image+"claimTemplates: {"+tc.values+"}", strings.Fields(tc.args)...); err == nil || !strings.Contains(out, tc.want) {
			t.Errorf("%s %s: error %v, want %q in\n%.600s", tc.values, tc.args, err, tc.want, out)
		}
	}
}
