package status

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo/clusterinfotest"
)

func TestOneNamespace(t *testing.T) {
	const want = `Namespace team holds 2 NPUs on these nodes.
1 node, 4 NPUs: 1 free, 3 held, 0 faulty, 0 withheld

NODE    PRODUCT    API  STATE  FREE  SHAPE  CHIPS
shared  RBLN-CA25  dra  Ready  1/4   1      [##o.]

[ ] card   . free   # held   X faulty   - withheld   o held by others
`
	c := clusterinfotest.New()
	c.AddNode("shared", v1alpha1.APIDRA, 4)
	c.AddNode("theirs", v1alpha1.APIDRA, 4)
	c.AddClaim("ours", "shared", 0, 1)
	c.AddClaim("neighbour", "shared", 2).Namespace = "other"
	c.AddClaim("far", "theirs", 0).Namespace = "other"
	fleet := read(t, c).Of("team")
	if diff := cmp.Diff(want, fleet.Overview(Style{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if detail := fleet.Nodes[0].Detail(Style{}); !strings.Contains(detail, "team/ours") || strings.Contains(detail, "neighbour") {
		t.Errorf("the detail must name only the namespace's holders:\n%s", detail)
	}
}
