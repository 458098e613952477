package control_test

import (
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/resources"
	"rbln-npu-operator/pkg/internal/control/uninstall"
	"rbln-npu-operator/tests/lab/tools"
)

var controllerKey = client.ObjectKey{Namespace: namespace, Name: "controller-manager"}

// runInitContainer does what the controller's init container would, with its arguments and rights.
func (s *site) runInitContainer(t *testing.T) {
	t.Helper()
	var controller appsv1.Deployment
	must(t, s.Get(t.Context(), controllerKey, &controller))
	var manifests []string
	for _, arg := range controller.Spec.Template.Spec.InitContainers[0].Args {
		if manifest, found := strings.CutPrefix(arg, "--resource="); found {
			// The kubelet reads $$ as $.
			manifests = append(manifests, strings.ReplaceAll(manifest, "$$", "$"))
		}
	}
	eventually(t, func() error { return resources.Apply(t.Context(), s.as("rbln-controller"), manifests, time.Minute) })
}

func TestRenderedChartAppliesInOnePass(t *testing.T) {
	t.Parallel()
	s := newBareSite(t, tools.DefaultKubernetes)
	s.Client = newClient(t, s.restConfig)
	s.run(t, s.kubectl, "create", "namespace", namespace)
	const bare = `{"apiVersion":"rebellions.ai/v1beta1","kind":"RBLNDriver","metadata":{"name":"early"}}`
	err := resources.Apply(t.Context(), s.restConfig, []string{bare}, time.Second)
	if err == nil || !strings.Contains(err.Error(), "--include-crds") {
		t.Errorf("without the CRDs: %v", err)
	}

	apply := func(values string) (policy v1beta1.RBLNClusterPolicy) {
		manifest := s.helm(t, "template", "--include-crds", "--no-hooks", "--kube-version=1.34.3", "--set=crds.onePassApply=true",
			"--set=driver.enabled=true,claimTemplates.namespaces={default}", "-f", saved(t, values))
		s.run(t, s.kubectl, "apply", "--server-side", "-f", saved(t, manifest))
		s.runInitContainer(t)
		must(t, s.Get(t.Context(), client.ObjectKey{Name: policyName}, &policy))
		return policy
	}
	policy := apply(`agent: {env: [{name: PRICE, value: "$$5 $(X)"}]}`)
	if env := policy.Spec.Agent.Env; len(env) != 1 || env[0].Value != "$$5 $(X)" {
		t.Errorf("agent.env = %v", env)
	}
	s.run(t, s.kubectl, "get", "rblndrivers.rebellions.ai/rbln-driver")
	if env := apply("{}").Spec.Agent.Env; len(env) != 0 {
		t.Errorf("agent.env = %v, although the values no longer set it", env)
	}

	helm, err := tools.Helm(t.Context())
	must(t, err)
	install := exec.CommandContext(t.Context(), helm, "template", chartDir, "--dry-run=server", "--set=crds.onePassApply=true",
		"--set=operator.image.repository=npu/operator,operator.image.tag=v1")
	install.Env = []string{"KUBECONFIG=" + s.kubeconfig, "HOME=" + t.TempDir()}
	if out, err := install.CombinedOutput(); err == nil || !strings.Contains(string(out), "only for helm template") {
		t.Errorf("where Helm sees the cluster: %v\n%.600s", err, out)
	}
}

// TestArgoCDUninstall applies what Argo CD would: the manifest with its tracking annotation, and at the deletion the hooks.
func TestArgoCDUninstall(t *testing.T) {
	t.Parallel()
	s := newBareSite(t, tools.DefaultKubernetes)
	s.run(t, s.kubectl, "create", "namespace", namespace)
	s.run(t, s.kubectl, "apply", "-f", chartDir+"/crds")
	s.awaitCRDs(t)
	s.Client = newClient(t, s.restConfig)
	s.run(t, s.kubectl, "apply", "-f", saved(t, s.helm(t, "template", "--set=uninstall.argoCD=true", "--no-hooks")))
	s.applyHooks(t, s.helm(t, "template", "--set=uninstall.argoCD=true"))
	var job batchv1.Job
	must(t, s.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "rbln-uninstall"}, &job))
	if args := job.Spec.Template.Spec.Containers[0].Args; job.Annotations["helm.sh/hook"] != "pre-delete" || args[1] != "--argocd-hook" {
		t.Fatalf("the Job has the annotations %v and the arguments %q", job.Annotations, args)
	}
	options := uninstall.Options{Namespace: namespace, ArgoCDHook: true, Timeout: time.Second, Out: io.Discard}
	wantRefusal := func(reason string) {
		t.Helper()
		if err := uninstall.Run(t.Context(), s.as("rbln-uninstall"), options); err == nil || !strings.Contains(err.Error(), reason) {
			t.Fatalf("error = %v, want one with %q", err, reason)
		}
		must(t, s.Get(t.Context(), controllerKey, &appsv1.Deployment{}))
	}
	wantRefusal("argocd.argoproj.io/tracking-id")

	s.run(t, s.kubectl, "annotate", "-n", namespace, "deployment", controllerKey.Name,
		"argocd.argoproj.io/tracking-id=npu:apps/Deployment:rbln-system/controller-manager")
	s.addNode(t, "npu")
	s.run(t, s.kubectl, "patch", "node", "npu", "--subresource=status", `-p={"status": {"capacity": {"rebellions.ai/npu": "8"}}}`)
	must(t, s.Create(t.Context(), &v1alpha1.RBLNNode{ObjectMeta: named("npu"), Spec: v1alpha1.RBLNNodeSpec{API: v1alpha1.APIDevicePlugin}}))
	s.run(t, s.kubectl, "create", "-f", saved(t, `{"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "default", "name": "train"},
		"spec": {"nodeName": "npu", "containers": [{"name": "c", "image": "none", "resources": {"limits": {"rebellions.ai/npu": 1}}}]}}`))
	wantRefusal("default/train")

	must(t, s.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace("default"), client.GracePeriodSeconds(0)))
	must(t, uninstall.Run(t.Context(), s.as("rbln-uninstall"), options))
	if err := s.Get(t.Context(), controllerKey, &appsv1.Deployment{}); !apierrors.IsNotFound(err) {
		t.Errorf("the controller's Deployment is left: %v", err)
	}
}
