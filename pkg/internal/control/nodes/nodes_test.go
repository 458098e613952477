package nodes

import (
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/rbln"
)

type status = v1alpha1.RBLNNodeStatus

// cachedNode returns a node in its boot "b2", as the cache holds it.
func cachedNode(t *testing.T, labelList, emptyBoot string, taints ...corev1.Taint) *corev1.Node {
	t.Helper()
	node := &corev1.Node{Spec: corev1.NodeSpec{Taints: taints}}
	var err error
	if node.Labels, err = labels.ConvertSelectorToLabelsMap(labelList); err != nil {
		t.Fatal(err)
	}
	if emptyBoot != "" {
		node.Annotations = map[string]string{emptyBootAnnotation: emptyBoot}
	}
	node.Status.NodeInfo.BootID = "b2"
	if _, err := Trim(node); err != nil {
		t.Fatal(err)
	}
	return node
}

func TestPresence(t *testing.T) {
	const (
		yes, no = "rebellions.ai/npu.present=true", "rebellions.ai/npu.present=false"
		vga     = nfdPCIPrefix + "0300_1a03.present=true"
	)
	for _, tc := range []struct {
		name, labels, emptyBoot string
		status                  status
		want                    presence
	}{
		{name: "new node", want: unknown},
		{name: "NPUs", status: status{BootID: "b2", NPUs: 4}, want: present},
		{name: "NPUs before a reboot", status: status{BootID: "b1", NPUs: 4}, want: present},
		{name: "empty scan", labels: yes, status: status{BootID: "b2"}, want: emptyScan},
		{name: "empty scan before a reboot", status: status{BootID: "b1"}, want: unknown},
		{name: "empty scan with a holder", status: status{BootID: "b2", Holders: []v1alpha1.Holder{{}}}, want: present},
		{name: "remembered scan", labels: no, emptyBoot: "b2", want: emptyScan},
		{name: "remembered scan after a reboot", labels: no, emptyBoot: "b1", want: unknown},
		{name: "label removed to scan again", emptyBoot: "b2", want: unknown},
		{name: "someone else's false", labels: no, want: unknown},
		{name: "NFD by vendor", labels: no + "," + nfdPCIPrefix + "1eff.present=true", emptyBoot: "b2", want: present},
		{name: "NFD by class and vendor", labels: nfdPCIPrefix + "1200_1eff.present=true", status: status{BootID: "b2"}, want: present},
		{name: "NFD with device IDs", labels: nfdPCIPrefix + "1200_1eff_1250.present=true", want: present},
		{name: "NFD found other devices", labels: vga + "," + nfdPCIPrefix + "0200_8086_1eff.present=true", want: unknown},
		{name: "NFD that skips the NPUs' class", labels: no + "," + vga + "," + nfdPCIPrefix + "10de.present=true", want: unknown},
		{name: "NFD without its PCI source", labels: "feature.node.kubernetes.io/kernel-version.major=6", want: unknown},
		{name: "agent overrules NFD", labels: vga, status: status{BootID: "b2", NPUs: 1}, want: present},
		{name: "user overrules NFD", labels: vga + "," + yes, want: present},
	} {
		if got := presenceOf(cachedNode(t, tc.labels, tc.emptyBoot), &tc.status); got != tc.want {
			t.Errorf("%s: presence = %d, want %d", tc.name, got, tc.want)
		}
	}
	if got := presenceOf(&corev1.Node{}, &status{}); got != unknown {
		t.Errorf("no boot ID on either side: presence = %d, want unknown", got)
	}
}

func TestLabels(t *testing.T) {
	const old = "npu.present=true,npu.count=2,npu.product=OLD,npu.family=custom,driver-version.full=1.2.3,driver-version.major=1,npu.deploy.skip=no"
	for _, tc := range []struct {
		name   string
		status status
		want   string
	}{
		{"no report yet", status{}, old},
		{"no driver", status{BootID: "b2", NPUs: 4, Product: "RBLN-CA25", Family: "ATOM"},
			"npu.present=true,npu.count=4,npu.product=RBLN-CA25,npu.family=custom,npu.deploy.skip=no"},
		{"Debian version", status{BootID: "b2", NPUs: 1, DriverVersion: "3.0.1~rc2"},
			"npu.present=true,npu.count=1,npu.family=custom,npu.deploy.skip=no,driver-version.full=3.0.1," +
				"driver-version.major=3,driver-version.minor=0,driver-version.patch=1,driver-version.revision=rc2"},
		{"unfit values", status{BootID: "b2", NPUs: 1, Product: strings.Repeat("x", 64), Family: "../atom", DriverVersion: "3.0-a+b"},
			"npu.present=true,npu.count=1,npu.family=custom,npu.deploy.skip=no,driver-version.full=3.0"},
		{"NPUs removed", status{BootID: "b2"}, "npu.present=false,npu.deploy.skip=no"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			prefixed := func(list string) *corev1.Node {
				return cachedNode(t, rbln.Prefix+strings.ReplaceAll(list, ",", ","+rbln.Prefix), "")
			}
			node := prefixed(old)
			wanted := metadataOf(node, &tc.status, presenceOf(node, &tc.status))
			got := maps.Clone(node.Labels)
			for key, value := range kube.Changes(node.Labels, wanted.labels) {
				if delete(got, key); value != nil {
					got[key] = *value
				}
			}
			if diff := cmp.Diff(prefixed(tc.want).Labels, got); diff != "" {
				t.Errorf("labels (-want +got):\n%s", diff)
			}
			if again := kube.Changes(got, wanted.labels); len(again) > 0 {
				t.Errorf("a second pass still changes %v", again)
			}
		})
	}
}

func TestFamilyFollowsTheHardwareUnlessSetByHand(t *testing.T) {
	for _, tc := range []struct{ label, detected, want string }{
		{"", "", "atom"}, {"rebel100", "rebel100", "atom"}, {"rebel100", "atom", ""}, {"custom", "", ""},
	} {
		node := cachedNode(t, config.FamilyLabel+"="+tc.label, "")
		node.Annotations = map[string]string{config.FamilyAnnotation: tc.detected}
		wanted := metadataOf(node, &status{BootID: "b2", NPUs: 1, Family: "ATOM"}, present)
		if got, set := wanted.labels[config.FamilyLabel]; got != tc.want || set != (tc.want != "") || wanted.annotations[config.FamilyAnnotation] != "atom" {
			t.Errorf("%+v: %+v", tc, wanted)
		}
	}
}

func TestAgentCanRun(t *testing.T) {
	tolerations := []corev1.Toleration{{Key: "npu", Operator: corev1.TolerationOpExists}}
	for _, tc := range []struct {
		labels string
		taint  corev1.Taint
		want   bool
	}{
		{"kubernetes.io/os=linux", corev1.Taint{Key: "npu", Effect: corev1.TaintEffectNoExecute}, true},
		{"kubernetes.io/os=windows", corev1.Taint{Key: "npu", Effect: corev1.TaintEffectNoExecute}, false},
		{"", corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}, true},
		{"", corev1.Taint{Key: "spot", Effect: corev1.TaintEffectPreferNoSchedule}, true},
		{"", corev1.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}, false},
	} {
		if got := AgentCanRun(cachedNode(t, tc.labels, "", tc.taint), tolerations); got != tc.want {
			t.Errorf("labels %q, taint %s: %t, want %t", tc.labels, tc.taint.ToString(), got, tc.want)
		}
	}
}
