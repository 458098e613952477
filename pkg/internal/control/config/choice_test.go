package config

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	dra    = v1alpha1.APIDRA
	plugin = v1alpha1.APIDevicePlugin
	none   = v1alpha1.APINone
	old    = "v1.33.4-eks-1"
)

var on, off = new(true), new(false)

type testNode struct {
	label, kubelet, npus string
	kept                 bool
	current              v1alpha1.API
}

func (n testNode) build(name string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{APILabel: n.label}}}
	node.Status.NodeInfo.KubeletVersion = n.kubelet
	if n.kept {
		node.Annotations = map[string]string{KeptAnnotation: string(plugin)}
	}
	if n.npus != "" {
		node.Status.Capacity = corev1.ResourceList{rbln.Resource: resource.MustParse(n.npus)}
	}
	return node
}

type testCluster struct {
	plugin, dra *bool
	noDRA       bool
	recorded    v1alpha1.API
}

func (c testCluster) rules() Rules {
	spec := &v1beta1.RBLNClusterPolicySpec{}
	spec.DevicePlugin.Enabled, spec.DRAKubeletPlugin.Enabled = c.plugin, c.dra
	return Rules{Spec: spec, Capabilities: Capabilities{DRA: !c.noDRA}, Recorded: Choice{API: c.recorded}}
}

func TestForNode(t *testing.T) {
	for _, tc := range []struct {
		name        string
		cluster     testCluster
		node        testNode
		want        v1alpha1.API
		unmet, kept bool
	}{
		{name: "no record yet"},
		{name: "record", cluster: testCluster{recorded: dra}, want: dra},
		{name: "cluster upgraded", cluster: testCluster{recorded: plugin}, node: testNode{kubelet: "v1.35.0"}, want: plugin},
		{name: "plugin on", cluster: testCluster{plugin: on, recorded: dra}, node: testNode{current: dra}, want: plugin},
		{name: "DRA on", cluster: testCluster{dra: on, recorded: plugin}, want: dra},
		{name: "plugin off", cluster: testCluster{plugin: off, recorded: plugin}, want: dra},
		{name: "DRA off", cluster: testCluster{dra: off, recorded: dra}, want: plugin},
		{name: "both off", cluster: testCluster{plugin: off, dra: off}, want: none},
		{name: "plugin off, no DRA", cluster: testCluster{plugin: off, noDRA: true}, want: none, unmet: true},
		{name: "DRA on, no DRA", cluster: testCluster{dra: on, noDRA: true}, want: plugin, unmet: true},
		{name: "value unset again", cluster: testCluster{recorded: dra}, node: testNode{current: plugin}, want: dra},

		{name: "label beats values", cluster: testCluster{plugin: on}, node: testNode{label: "DRA"}, want: dra},
		{name: "label beats both off", cluster: testCluster{plugin: off, dra: off}, node: testNode{label: "Device-Plugin"}, want: plugin},
		{name: "typo keeps the API", cluster: testCluster{recorded: plugin}, node: testNode{label: "dar", current: dra}, want: dra, unmet: true},
		{name: "typo on a new node", cluster: testCluster{recorded: dra}, node: testNode{label: "dp"}, want: dra, unmet: true},
		{name: "typo, no record yet", node: testNode{label: "dp"}},
		{name: "label, no DRA", cluster: testCluster{recorded: plugin, noDRA: true}, node: testNode{label: "dra"}, want: plugin, unmet: true},
		{name: "label, old kubelet", cluster: testCluster{recorded: plugin}, node: testNode{label: "dra", kubelet: old, current: dra}, want: plugin, unmet: true},

		{name: "old kubelet", cluster: testCluster{recorded: dra}, node: testNode{kubelet: old}, want: plugin, kept: true},
		{name: "old kubelet, DRA on", cluster: testCluster{dra: on}, node: testNode{kubelet: old}, want: plugin, unmet: true},
		{name: "old kubelet, plugin off", cluster: testCluster{plugin: off}, node: testNode{kubelet: old}, want: none, unmet: true},
		{name: "1.34 prerelease", cluster: testCluster{recorded: dra}, node: testNode{kubelet: "v1.34.0-rc.1"}, want: dra},
		{name: "kubelet upgraded", cluster: testCluster{recorded: dra}, node: testNode{kept: true}, want: plugin, kept: true},
		{name: "kept, then labelled", cluster: testCluster{recorded: dra}, node: testNode{kept: true, label: "dra"}, want: dra},
		{name: "kept, then DRA on", cluster: testCluster{dra: on, recorded: dra}, node: testNode{kept: true}, want: dra},
		{name: "DRA vanishes", cluster: testCluster{recorded: dra, noDRA: true}, node: testNode{current: dra}, want: dra, unmet: true},
		{name: "DRA vanishes, new node", cluster: testCluster{recorded: dra, noDRA: true}, want: plugin, kept: true},
	} {
		rules, node := tc.cluster.rules(), tc.node.build("n")
		got := rules.ForNode(node, tc.node.current)
		kept := rules.Kept(node, got.API) != ""
		if got.API != tc.want || strings.HasPrefix(got.Reason, "cannot follow ") != tc.unmet || (got.Code == v1alpha1.APIReasonUnmet) != tc.unmet || kept != tc.kept || (got.Reason == "") != (tc.want == "") {
			t.Errorf("%s: %+v, kept %t", tc.name, got, kept)
		}
		if again := rules.ForNode(node, got.API); again != got {
			t.Errorf("%s: %+v is followed by %+v", tc.name, got, again)
		}
	}
}

func TestFirstChoice(t *testing.T) {
	for _, tc := range []struct {
		name    string
		cluster testCluster
		nodes   []testNode
		want    v1alpha1.API
	}{
		{name: "no nodes", want: dra},
		{name: "no DRA", cluster: testCluster{noDRA: true}, want: plugin},
		{name: "DRA on, no DRA", cluster: testCluster{dra: on, noDRA: true}, want: plugin},
		{name: "installed with plugin on", cluster: testCluster{plugin: on}, want: plugin},
		{name: "installed with DRA on", cluster: testCluster{dra: on}, nodes: []testNode{{npus: "8"}}, want: dra},
		{name: "installed with both off", cluster: testCluster{plugin: off, dra: off}, want: dra},
		{name: "a node serves", nodes: []testNode{{}, {npus: "8"}}, want: plugin},
		{name: "name lingers at 0", nodes: []testNode{{npus: "0"}}, want: dra},
		{name: "our plugin on a labelled node", nodes: []testNode{{npus: "8", label: "device-plugin", current: plugin}}, want: dra},
		{name: "our plugin on a kept node", nodes: []testNode{{npus: "8", kept: true, current: plugin}}, want: dra},
		{name: "record lost, plugin", nodes: []testNode{{current: plugin}, {label: "dra", current: dra}, {label: "dra", current: dra}}, want: plugin},
		{name: "record lost, DRA", nodes: []testNode{{current: dra, npus: "8"}}, want: dra},
	} {
		var nodes []corev1.Node
		var rblnNodes []v1alpha1.RBLNNode
		for i, n := range tc.nodes {
			node := n.build(string(rune('a' + i)))
			nodes = append(nodes, *node)
			rblnNodes = append(rblnNodes, v1alpha1.RBLNNode{ObjectMeta: node.ObjectMeta, Spec: v1alpha1.RBLNNodeSpec{API: n.current}})
		}
		if got := tc.cluster.rules().FirstChoice(nodes, rblnNodes); got.API != tc.want {
			t.Errorf("%s: %+v", tc.name, got)
		}
	}
}

func TestValidate(t *testing.T) {
	if Validate(testCluster{plugin: on, dra: on}.rules().Spec) == nil {
		t.Error("both APIs may be enabled")
	}
	if Validate(&v1beta1.RBLNClusterPolicySpec{Agent: v1beta1.Agent{Env: []corev1.EnvVar{{Name: "A"}, {Name: "A"}}}}) == nil {
		t.Error("a variable may be set twice")
	}
	for endpoint, valid := range map[string]bool{
		"": true, " c:4317 ": true, "[::1]:4317": true, "https://c": true, "HTTP://u:secret@c:4317/": true,
		"c": false, "c:": false, ":4317": false, "c:otlp": false, "c:99999": false, "c:4317/v1": false, "grpc://u:secret@c:4317": false, "http://": false,
	} {
		err := Validate(&v1beta1.RBLNClusterPolicySpec{DevicePlugin: v1beta1.DevicePlugin{OTLPEndpoint: endpoint}})
		if (err == nil) != valid || err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("endpoint %q: %v", endpoint, err)
		}
	}
}
