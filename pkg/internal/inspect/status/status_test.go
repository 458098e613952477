package status

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo/clusterinfotest"
)

func read(t *testing.T, c *clusterinfotest.Cluster) Fleet {
	t.Helper()
	fleet, err := Read(t.Context(), c.Reader(), labels.Everything())
	if err != nil {
		t.Fatal(err)
	}
	return fleet
}

func mixed() *clusterinfotest.Cluster {
	c := clusterinfotest.New()
	busy := c.AddNode("busy", v1alpha1.APIDRA, 8)
	busy.Hold(v1alpha1.HolderClaim, "train", 0, 1)
	c.AddClaim("train", "busy", 0, 1)
	c.AddClaim("new", "busy", 2)
	c.AddClaim("monitor", "busy", 6).Status.Allocation.Devices.Results[0].AdminAccess = new(true)
	busy.Break(1, "it does not answer")
	busy.RBLNNode.Status.Devices[4].Free, busy.RBLNNode.Status.Devices[4].Reason = false, "out of service"
	c.AddNode("a-plugin", v1alpha1.APIDevicePlugin, 16).Hold(v1alpha1.HolderPod, "serve", 3)
	c.AddNode("idle", v1alpha1.APIDRA, 32)
	return c
}

func TestMap(t *testing.T) {
	const want = `3 nodes, 56 NPUs: 51 free, 3 held, 1 faulty, 1 withheld
Need attention: 1 NPUUnhealthy. 'kubectl rbln doctor' names the fixes.

NODE      PRODUCT    API            STATE         FREE   SHAPE  CHIPS
busy      RBLN-CA25  dra            NPUUnhealthy  4/8    2      [#X#.][-...]
a-plugin  RBLN-CA25  device-plugin  Ready         15/16  8      [...#][....][....][....]
idle      RBLN-CA25  dra            Ready         32/32  32     [....][....][....][....][....][....][....][....]

[ ] card   . free   # held   X faulty   - withheld
`
	fleet := read(t, mixed())
	if diff := cmp.Diff(want, fleet.Overview(Style{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	plain, colored := fleet.Overview(Style{Wide: true}), fleet.Overview(Style{Wide: true, Color: true})
	if !strings.Contains(colored, "[\x1b[34m#\x1b[0m\x1b[1;31mX") || regexp.MustCompile("\x1b.*?m").ReplaceAllString(colored, "") != plain || !strings.Contains(plain, "does not answer") {
		t.Errorf("colour must change nothing else:\n%s\n%s", plain, colored)
	}
}

func TestNoShapeFromVMNodesOrVirtualFunctions(t *testing.T) {
	c := clusterinfotest.New()
	c.AddNode("vms", v1alpha1.APIDRA, 8).RBLNNode.Status.Workload = v1alpha1.WorkloadVMPassthrough
	divided := c.AddNode("divided", v1alpha1.APIDRA, 6).RBLNNode.Status.Devices
	for i := range 4 {
		divided[i].PartitionMode = "vf4"
	}
	fleet := read(t, c)
	if drawn := fleet.Overview(Style{}); fleet.Summary.Free != 14 || fleet.Summary.LargestFreeShape != 2 || strings.Count(drawn, "RBLN-CA25 for VMs") != 1 {
		t.Errorf("%+v\n%s", fleet.Summary, drawn)
	}
}

func TestDetail(t *testing.T) {
	const want = `POSITION  DEVICE            CARD   STATE     HOLDER                                          REASON
0         npu-0000-00-00-0  card0  held      claim team/train, pod train-pod
1         npu-0000-01-00-0  card0  faulty    claim team/train, pod train-pod                 it does not answer
2         npu-0000-02-00-0  card0  held      claim team/new, pod new-pod (not yet prepared)
3         npu-0000-03-00-0  card0  free
4         npu-0000-04-00-0  card1  withheld                                                  out of service
`
	for name, want := range map[string]string{"busy": want, " node/A-Plugin": "held   pod team/serve\n"} {
		fleet, err := ReadNode(t.Context(), mixed().Reader(), name)
		if err != nil {
			t.Fatal(err)
		}
		if got := fleet.Nodes[0].Detail(Style{}); !strings.Contains(got, want) {
			t.Errorf("got\n%s\nwant in it\n%s", got, want)
		}
	}
}

func TestChipsThatNoPodCanGetAreNotFree(t *testing.T) {
	for state, change := range map[string]func(*clusterinfotest.Node){
		"NodeNotReady":   func(n *clusterinfotest.Node) { n.KubeNode.Status.Conditions[0].Status = corev1.ConditionUnknown },
		"Cordoned":       func(n *clusterinfotest.Node) { n.KubeNode.Spec.Unschedulable = true },
		"AgentDown":      func(n *clusterinfotest.Node) { n.Agent = nil },
		"ReportOutdated": func(n *clusterinfotest.Node) { n.KubeNode.Status.NodeInfo.BootID = "next" },
		"NoReport":       func(n *clusterinfotest.Node) { n.RBLNNode.Status.Conditions = nil },
		"NotPublished": func(n *clusterinfotest.Node) {
			n.Condition(v1alpha1.NodeReady, metav1.ConditionFalse, "NotPublished", "")
		},
		"Withdrawn": func(n *clusterinfotest.Node) {
			n.RBLNNode.Spec.Withdrawal, n.RBLNNode.Spec.PermittedDriver = "upgrade", "next"
			n.Condition(v1alpha1.NodeReady, metav1.ConditionFalse, "Withdrawn", "")
			n.Break(0, "not bound")
			n.Break(1, "not bound")
		},
	} {
		c := clusterinfotest.New()
		change(c.AddNode("n", v1alpha1.APIDRA, 2))
		if got := read(t, c).Nodes[0]; got.State != state || got.Counts != (Counts{NPUs: 2, Withheld: 2}) {
			t.Errorf("%s: got %s with %+v", state, got.State, got.Counts)
		}
	}
}

func TestThousandNodes(t *testing.T) {
	c := clusterinfotest.New()
	for i := range 1000 {
		n := c.AddNode(fmt.Sprintf("n%03d", i), v1alpha1.APIDRA, 4)
		n.Slice, n.KubeNode.Spec.Unschedulable = nil, i < 100
		if i != 900 {
			n.Hold(v1alpha1.HolderClaim, "job", 0)
		}
	}
	c.Nodes[999].Break(1, "dead")
	fleet := read(t, c)
	text := fleet.Overview(Style{})
	for _, want := range []string{"1000 nodes, 4000 NPUs", "100 Cordoned, 1 NPUUnhealthy", "CHIPS\nn999 ", "\nn900 ", "largest free shape 4", "76 that need attention, and 894 Ready"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from\n%s", want, text)
		}
	}
	if lines, all := strings.Count(text, "\n"), strings.Count(fleet.Overview(Style{All: true}), "\nn"); lines > 40 || all != 1000 {
		t.Errorf("%d lines, and %d rows with All", lines, all)
	}
	if got := c.Requests.Load(); got != 8 {
		t.Errorf("%d requests, want two pages each of reports, nodes and agents, and one each of claims and policies", got)
	}
}

func TestSelector(t *testing.T) {
	c := mixed()
	c.Nodes[2].KubeNode.Labels["zone"] = "a"
	selector := labels.SelectorFromSet(labels.Set{"zone": "a"})
	if fleet, err := Read(t.Context(), c.Reader(), selector); err != nil || len(fleet.Nodes) != 1 || fleet.Summary.NPUs != 32 {
		t.Errorf("got %+v, %v", fleet.Summary, err)
	}
	c.Errors["Node"] = clusterinfotest.ErrForbidden
	if _, err := Read(t.Context(), c.Reader(), selector); err == nil || !strings.Contains(err.Error(), "may not read nodes") {
		t.Errorf("with no right to nodes: %v", err)
	}
}

func TestReportsAloneAreEnough(t *testing.T) {
	c := mixed()
	c.Errors = map[string]error{"Node": clusterinfotest.ErrForbidden, "Pod": clusterinfotest.ErrForbidden, "ResourceClaim": clusterinfotest.ErrForbidden}
	if fleet := read(t, c); fleet.Summary.Free != 52 || len(fleet.Notes) != 3 {
		t.Errorf("got %+v with the notes %q", fleet.Summary, fleet.Notes)
	}
}

func TestRefusals(t *testing.T) {
	for _, tc := range []struct {
		node string
		err  error
		want string
	}{
		{"busy", clusterinfotest.ErrNoKind, "not installed"},
		{"busy", clusterinfotest.ErrForbidden, "may not read rblnnodes"},
		{"typo", nil, `no NPU node "typo"`},
		{"plain", nil, "has no NPU"},
		{"", nil, "not a node's name"},
	} {
		c := mixed()
		c.AddNode("plain", v1alpha1.APIDRA, 0).RBLNNode = nil
		c.Errors["RBLNNode"] = tc.err
		if _, err := ReadNode(t.Context(), c.Reader(), tc.node); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%q: got %v, want %q", tc.node, err, tc.want)
		}
	}
}

func TestReportCannotDriveTheTerminal(t *testing.T) {
	const text = "a\x1b[2J\r\n\t\u009b\u202e\x7fb"
	c := clusterinfotest.New()
	n := c.AddNode("n", v1alpha1.APIDRA, 2)
	n.Hold(v1alpha1.HolderForeign, text, 0)
	n.Break(1, text)
	n.Condition(v1alpha1.NodeReady, metav1.ConditionFalse, text, text)
	status := &n.RBLNNode.Status
	status.Product, status.DriverVersion, status.Devices[1].Name, status.Devices[1].Card, status.Holders[0].Namespace = text, text, text, text, text
	status.Blocks = []v1alpha1.Blocks{{NPUs: 1 << 30, Starts: []int32{-5, 1 << 30}}}
	fleet := read(t, c)
	for _, got := range []string{fleet.Overview(Style{Wide: true}), fleet.Nodes[0].Detail(Style{})} {
		if strings.ContainsFunc(got, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) || !strings.Contains(got, "[2J   ") {
			t.Errorf("got %q", got)
		}
	}
}
