package control_test

import (
	"context"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/takeover/canary"
	"rbln-npu-operator/tests/lab/tools"
)

const (
	canaryName = "rbln-canary"

	canarysVendorCRD = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rblnclusterpolicies.rebellions.ai}
spec:
  group: rebellions.ai
  names: {kind: RBLNClusterPolicy, plural: rblnclusterpolicies}
  scope: Cluster
  versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`
	canarysVendor = `apiVersion: rebellions.ai/v1beta1
kind: RBLNClusterPolicy
metadata:
  name: rbln-cluster-policy
  annotations: {meta.helm.sh/release-name: rbln-npu-operator, meta.helm.sh/release-namespace: rbln-system}
spec: {devicePlugin: {enabled: false}, draKubeletPlugin: {enabled: true, driverName: npu.rebellions.ai}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: vendors}
spec: {driver: npu.rebellions.ai, nodeName: bird, pool: {name: bird, resourceSliceCount: 1}, devices: [{name: rbln0}]}
---
apiVersion: v1
kind: Node
metadata: {name: bird}
`
	canarysSlice = `apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: ours}
spec: {driver: npu.rebellions.ai, nodeName: bird, pool: {name: bird, resourceSliceCount: 1}, devices: [{name: npu-0000-17-00-0}]}
`
)

// testCanary needs a cluster without our CRDs, and leaves it so.
func (s *site) testCanary(t *testing.T) {
	helm, err := tools.Helm(t.Context())
	must(t, err)
	release := func(verb, name, namespace string, args ...string) []string {
		return append([]string{verb, name, chartDir, "-n", namespace, "--skip-crds", "--set", "operator.image.repository=npu/operator,operator.image.tag=v1"}, args...)
	}
	refused := func(want string, args []string) {
		t.Helper()
		command := exec.CommandContext(t.Context(), helm, args...)
		command.Env = []string{"KUBECONFIG=" + s.kubeconfig, "HOME=" + filepath.Dir(s.kubeconfig)}
		if out, err := command.CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("helm %v: %v, want %q in\n%s", args, err, want, out)
		}
	}
	crd, vendor := saved(t, canarysVendorCRD), saved(t, canarysVendor)
	s.run(t, s.kubectl, "apply", "--server-side", "--field-manager=rbln-npu-operator-crd", "-f", crd)
	eventually(t, func() error {
		return exec.CommandContext(t.Context(), s.kubectl, "--kubeconfig", s.kubeconfig, "--cache-dir", t.TempDir(), "apply", "-f", vendor).Run()
	})
	vendorsState := func() string {
		return s.run(t, s.kubectl, "get", "crd/rblnclusterpolicies.rebellions.ai", "rblnclusterpolicy/"+policyName, "resourceslice/vendors", "-o=jsonpath={.items[*].metadata.resourceVersion}")
	}
	before := vendorsState()

	const onBird = "--set=canary.node=bird"
	refused("a namespace of its own", release("install", canaryName, namespace, onBird))
	refused("uses the API dra", release("install", canaryName, canaryName, onBird, "--set=devicePlugin.enabled=true"))
	refused("set draKubeletPlugin.driverName=npu.rebellions.ai", release("install", canaryName, canaryName, onBird, "--set=draKubeletPlugin.driverName=other"))
	refused("no such node", release("install", canaryName, canaryName, "--set=canary.node=brid"))
	s.run(t, helm, release("install", canaryName, canaryName, onBird, "--create-namespace")...)
	refused("already has a canary", release("install", "second", "second", onBird))
	refused("already has a canary", release("install", "rbln-npu-operator", namespace))
	refused("keep canary.node=bird", release("upgrade", canaryName, canaryName))
	s.applyHooks(t, s.run(t, helm, "get", "hooks", canaryName, "-n", canaryName))
	s.Client = newClient(t, s.restConfig)

	passes := make(chan struct{})
	as := func(account string) *rest.Config {
		restConfig := rest.CopyConfig(s.restConfig)
		restConfig.Impersonate.UserName = "system:serviceaccount:" + canaryName + ":" + account
		restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(request *http.Request) (*http.Response, error) {
				if strings.HasSuffix(request.URL.Path, "/nodes/bird") {
					select {
					case passes <- struct{}{}:
					default:
					}
				}
				return next.RoundTrip(request)
			})
		})
		return restConfig
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- canary.Run(ctx, as(canaryName), config.Install{Namespace: canaryName, Image: image}) }()
	stop := sync.OnceFunc(func() { cancel(); must(t, <-done) })
	defer stop()

	node, report := &corev1.Node{ObjectMeta: named("bird")}, &v1alpha1.RBLNNode{ObjectMeta: named("bird")}
	agent := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: canaryName, Name: "rbln-node"}}
	limitsPod := func(name string) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: corev1.PodSpec{NodeName: "bird", Containers: []corev1.Container{{
			Name: "job", Image: "job", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"rebellions.ai/npu": resource.MustParse("1")}},
		}}}}
		must(t, s.Create(t.Context(), pod))
		pod.Status.StartTime = new(metav1.Now())
		must(t, s.Status().Update(t.Context(), pod))
		return pod
	}
	theirs := limitsPod("theirs")
	<-passes
	<-passes
	if s.Get(t.Context(), client.ObjectKeyFromObject(agent), agent) == nil {
		t.Error("the agent started before the node was given")
	}

	allow := func(pods string) {
		must(t, s.Status().Patch(t.Context(), node, client.RawPatch(types.MergePatchType, []byte(`{"status":{"allocatable":{"pods":"`+pods+`"}}}`))))
	}
	allow("1")
	s.patch(t, node, `{"metadata":{"labels":{"rebellions.ai/npu.deploy.skip":"true"}}}`)
	<-passes
	<-passes
	if s.Get(t.Context(), client.ObjectKeyFromObject(agent), agent) == nil {
		t.Error("the agent started on a full node")
	}
	allow("110")
	s.await(t, report, func() bool { return report.Spec.API == v1alpha1.APIDRA && report.Spec.Withdrawal == "" })
	s.await(t, agent, exists)
	if terms := agent.Spec.Template.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms; len(terms) != 1 ||
		len(terms[0].MatchExpressions) != 0 || terms[0].MatchFields[0].Values[0] != "bird" {
		t.Errorf("the agent runs on %+v", terms)
	}
	s.patch(t, node, `{"metadata":{"labels":{"rebellions.ai/npu.deploy.skip":null}}}`)
	s.await(t, report, func() bool { return report.Spec.Withdrawal != "" })
	s.patch(t, node, `{"metadata":{"labels":{"rebellions.ai/npu.deploy.dra-kubelet-plugin":"false"}}}`)
	s.await(t, report, func() bool { return report.Spec.Withdrawal == "" })
	labelled := node.ResourceVersion

	giveBack := func(out io.Writer) error {
		return canary.GiveBack(t.Context(), as("rbln-canary-uninstall"), canary.Options{Namespace: canaryName, Timeout: time.Minute, Out: out})
	}
	wantRefusal := func(err error, pod string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), "\n  default/"+pod+"\n") || strings.Contains(err.Error(), "theirs") {
			t.Fatalf("want a refusal that names only %s, got %v", pod, err)
		}
	}
	// withdrawing returns once giveBack waits for the agent.
	withdrawing := func(out io.Writer) <-chan error {
		result := make(chan error, 1)
		go func() { result <- giveBack(out) }()
		s.await(t, report, func() bool { return strings.Contains(report.Spec.Withdrawal, "uninstalled") })
		return result
	}
	kill := func(pod *corev1.Pod) { must(t, s.Delete(t.Context(), pod, client.GracePeriodSeconds(0))) }
	pod := limitsPod("started")
	wantRefusal(giveBack(io.Discard), "started")
	kill(pod)

	result := withdrawing(io.Discard)
	pod = limitsPod("slipped-in")
	wantRefusal(<-result, "slipped-in")
	s.await(t, report, func() bool { return report.Spec.Withdrawal == "" })
	kill(pod)

	stop() // as the deletion of its Deployment would
	s.run(t, s.kubectl, "apply", "-f", saved(t, canarysSlice))
	var out strings.Builder
	result = withdrawing(&out)
	s.report(t, "bird", v1alpha1.RBLNNodeStatus{
		ObservedGeneration: report.Generation, Holders: []v1alpha1.Holder{{Kind: v1alpha1.HolderPod, Namespace: "default", Name: "theirs"}},
	})
	if err := <-result; err != nil || strings.Contains(out.String(), "Warning") {
		t.Fatalf("%v\n%s", err, &out)
	}
	for _, object := range []client.Object{agent, report, &resourcev1.ResourceSlice{ObjectMeta: named("ours")}} {
		s.awaitGone(t, object)
	}
	s.run(t, helm, "uninstall", canaryName, "-n", canaryName, "--no-hooks")
	s.await(t, node, exists)
	if after := vendorsState(); after != before || node.ResourceVersion != labelled {
		t.Errorf("the vendor's objects went from version %s to %s, and the Node from %s to %s", before, after, labelled, node.ResourceVersion)
	}
	kill(theirs)
	s.run(t, s.kubectl, "delete", "--wait=false", "-f", vendor)
	s.deleteCRDs(t)
}
