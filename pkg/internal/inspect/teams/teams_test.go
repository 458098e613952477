package teams

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo/clusterinfotest"
	"rbln-npu-operator/pkg/internal/quota"
	"rbln-npu-operator/pkg/internal/rbln"
)

func addQuota(c *clusterinfotest.Cluster, namespace string, key corev1.ResourceName, hard string) *corev1.ResourceQuota {
	q := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "npus"}}
	q.Spec.Hard = corev1.ResourceList{key: resource.MustParse(hard)}
	c.Others = append(c.Others, q)
	return q
}

func addPod(c *clusterinfotest.Cluster, name, node, npus string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name, UID: types.UID(name)}}
	pod.Spec.NodeName = node
	pod.Spec.Containers = []corev1.Container{
		{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{rbln.Resource: resource.MustParse(npus)}}},
	}
	c.Others = append(c.Others, pod)
	return pod
}

// shared has a free block of 4 under DRA, and 7 free chips under the device plugin.
func shared() *clusterinfotest.Cluster {
	c := clusterinfotest.New()
	dra := c.AddNode("dra", v1alpha1.APIDRA, 8)
	dra.Hold(v1alpha1.HolderClaim, "train", 0, 1)
	dra.RBLNNode.Status.Devices[1].IdleSince = new(metav1.Now())
	claim := c.AddClaim("train", "dra", 0, 1)
	claim.Spec.Devices.Requests[0].Exactly.Count = 2
	c.AddNode("plugin", v1alpha1.APIDevicePlugin, 8).Hold(v1alpha1.HolderPod, "serve", 3)

	addPod(c, "serve", "plugin", "1")
	addPod(c, "large", "", "16")
	addPod(c, "done", "plugin", "4").Status.Phase = corev1.PodSucceeded
	addPod(c, "no-npus", "", "0")
	addPod(c, "no-claim-yet", "", "0").Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "npus", ResourceClaimTemplateName: new("two")}}
	template := &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "two"}}
	template.Spec.Spec = claim.Spec
	c.Others = append(c.Others, template, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team"}})

	addQuota(c, "team", quota.TotalKey, "22")
	addQuota(c, "no-dra", quota.ClassKey(clusterinfotest.Driver), "0")
	addQuota(c, "urgent", quota.TotalKey, "0").Spec.Scopes = []corev1.ResourceQuotaScope{corev1.ResourceQuotaScopePriorityClass}
	addQuota(c, "web", corev1.ResourceCPU, "4")
	return c
}

func TestUsage(t *testing.T) {
	const want = `NAMESPACE  QUOTA                                                      HELD  IDLE  WAITING  CAN-START
no-dra     0/0 npu.rebellions.ai.deviceclass.resource.k8s.io/devices  0     0     0        7
team       19/22                                                      3     1     2        3
urgent     0/0 in the scope of npus                                   0     0     0        7
`
	report, err := Read(t.Context(), shared().Reader(), "")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, report.Text(false)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if wide := report.Text(true); !strings.Contains(wide, "train-pod     large, no-claim-yet\n") {
		t.Errorf("the idle and waiting pods are not named:\n%s", wide)
	}
}

func TestOneNamespace(t *testing.T) {
	c := shared()
	c.Nodes[1].KubeNode.Spec.Unschedulable = true
	c.Errors["ResourceQuota"] = clusterinfotest.ErrNoKind
	if _, err := Read(t.Context(), c.Reader(), "team"); err == nil {
		t.Error("quotas that cannot be listed were taken for none")
	}
	delete(c.Errors, "ResourceQuota")
	c.Errors["Namespace"] = clusterinfotest.ErrForbidden
	for namespace, canStart := range map[string]int{"team": 3, "web": 4, "no-dra": 0} {
		report, err := Read(t.Context(), c.Reader(), namespace)
		if err != nil || len(report.Namespaces) != 1 || report.Namespaces[0].CanStart != canStart {
			t.Errorf("%s: got %+v, %v; want one row that can start %d", namespace, report, err, canStart)
		}
	}
}

func TestRefusalsNameTheFix(t *testing.T) {
	c := shared()
	c.Errors["Pod"] = clusterinfotest.ErrForbidden
	for namespace, want := range map[string]string{"": "with -n", "team": "RoleBinding", "typo": `no namespace "typo"`} {
		if _, err := Read(t.Context(), c.Reader(), namespace); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("namespace %q: the error is %v, want %q", namespace, err, want)
		}
	}
}

func TestClusterWithoutDRA(t *testing.T) {
	c := clusterinfotest.New()
	c.AddNode("plugin", v1alpha1.APIDevicePlugin, 4).Hold(v1alpha1.HolderPod, "serve", 1)
	c.Errors["ResourceClaim"], c.Errors["ResourceClaimTemplate"] = clusterinfotest.ErrNoKind, clusterinfotest.ErrNoKind
	report, err := Read(t.Context(), c.Reader(), "")
	if diff := cmp.Diff(Report{Namespaces: []Usage{{Namespace: "team", Held: 1, CanStart: 3}}}, report); diff != "" || err != nil {
		t.Errorf("error %v (-want +got):\n%s", err, diff)
	}
}
