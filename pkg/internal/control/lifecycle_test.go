package control_test

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/crds"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/control/uninstall"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/tests/lab/tools"
)

const openShiftCRD = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusterversions.config.openshift.io}
spec:
  group: config.openshift.io
  names: {kind: ClusterVersion, plural: clusterversions}
  scope: Cluster
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

func saved(t *testing.T, manifest string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "manifest.yaml")
	must(t, os.WriteFile(file, []byte(manifest), 0o600))
	return file
}

func (s *site) as(account string) *rest.Config {
	restConfig := rest.CopyConfig(s.restConfig)
	restConfig.Impersonate.UserName = "system:serviceaccount:" + namespace + ":" + account
	return restConfig
}

// applyHooks creates the hooks of a manifest, for their rights. Nothing here runs a Job.
func (s *site) applyHooks(t *testing.T, manifest string) {
	t.Helper()
	var hooks []string
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		if strings.Contains(document, "helm.sh/hook:") {
			hooks = append(hooks, document)
		}
	}
	s.run(t, s.kubectl, "apply", "-f", saved(t, strings.Join(hooks, "\n---\n")))
}

func (s *site) deleteCRDs(t *testing.T) {
	t.Helper()
	s.run(t, s.kubectl, "delete", "--ignore-not-found", "--wait=false", "-f", chartDir+"/crds")
	eventually(t, func() error {
		if left := s.run(t, s.kubectl, "get", "crds", "-o=name"); left != "" {
			return errors.New("left: " + left)
		}
		return nil
	})
}

func TestGitOps(t *testing.T) {
	t.Parallel()
	s := newBareSite(t, tools.DefaultKubernetes)
	s.run(t, s.kubectl, "create", "namespace", namespace)

	t.Run("a canary beside the vendor", s.testCanary)
	t.Run("the CRD hook creates and wins conflicts", func(t *testing.T) {
		s.applyHooks(t, s.helm(t, "template", "--set", "crds.upgrade.enabled=true"))
		hook := s.as("rbln-npu-operator-crd-upgrade")
		eventually(t, func() error { return crds.Apply(t.Context(), hook) })
		const crd, column = "crd/rblnnodes.rebellions.ai", "-o=jsonpath={.spec.versions[0].additionalPrinterColumns[0].name}"
		s.run(t, s.kubectl, "patch", crd, "--type=json", `-p=[{"op":"replace","path":"/spec/versions/0/additionalPrinterColumns/0/name","value":"Old"}]`)
		must(t, crds.Apply(t.Context(), hook))
		if got := s.run(t, s.kubectl, "get", crd, column); got != "Product" {
			t.Errorf("the first column is %q", got)
		}
		s.deleteCRDs(t)
	})

	manifest := saved(t, s.helm(t, "template", "--include-crds", "--no-hooks", "--set", "driver.enabled=true"))
	// kubectl looks every kind up before it applies anything, so a first run may only miss our two.
	first := exec.CommandContext(t.Context(), s.kubectl, "--kubeconfig", s.kubeconfig, "--cache-dir", t.TempDir(), "apply", "--server-side", "-f", manifest)
	if out, err := first.CombinedOutput(); err != nil && strings.Count(string(out), `no matches for kind "RBLN`) != 2 {
		t.Fatalf("%v\n%s", err, out)
	}
	s.awaitCRDs(t)
	s.run(t, s.kubectl, "apply", "--server-side", "-f", manifest)
	s.Client = newClient(t, s.restConfig)

	t.Run("the controller edits no rendered field", func(t *testing.T) {
		const state = `-o=jsonpath={range .items[*]}{.kind} {.metadata.name} {.metadata.generation} {.metadata.labels} {.metadata.annotations}{"\n"}{end}`
		before := s.run(t, s.kubectl, "get", "-f", manifest, state)
		s.startController(t)
		s.addNode(t, "npu")
		s.report(t, "npu", readyStatus())
		s.awaitLabel(t, "npu", "npu.present", "true")
		s.awaitQuiet(t)
		s.run(t, s.kubectl, "apply", "--server-side", "-f", manifest) // a conflict would fail
		if diff := cmp.Diff(before, s.run(t, s.kubectl, "get", "-f", manifest, state)); diff != "" {
			t.Errorf("(-before +after):\n%s", diff)
		}
	})

	t.Run("a hook that was applied by mistake removes nothing", func(t *testing.T) {
		var out strings.Builder
		must(t, uninstall.Run(t.Context(), s.restConfig, uninstall.Options{Namespace: namespace, Hook: true, Out: &out}))
		must(t, s.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "controller-manager"}, &appsv1.Deployment{}))
	})

	t.Run("the command removes it", func(t *testing.T) {
		var out strings.Builder
		if err := uninstall.Run(t.Context(), s.restConfig, uninstall.Options{Namespace: "other", Out: &out}); err == nil || !strings.Contains(err.Error(), "--namespace "+namespace) {
			t.Errorf("in the wrong namespace: %v", err)
		}
		must(t, uninstall.Run(t.Context(), s.restConfig, uninstall.Options{Namespace: namespace, Out: &out}))
		if left := s.run(t, s.kubectl, "get", "services", "--namespace", namespace, "-o=name"); strings.Contains(left, "exporter") {
			t.Errorf("left behind: %s", left)
		}
		s.run(t, s.kubectl, "delete", "--ignore-not-found", "--wait=false", "-f", manifest)
		s.deleteCRDs(t)
		if node := s.run(t, s.kubectl, "get", "node", "npu", "-o=yaml"); strings.Contains(node, "rebellions.ai") {
			t.Errorf("left on the node:\n%s", node)
		}
		// With not even the CRDs.
		must(t, uninstall.Run(t.Context(), s.restConfig, uninstall.Options{Namespace: namespace, DriverName: "npu.rebellions.ai", Out: &out}))
	})

	t.Run("OpenShift is discovered", func(t *testing.T) {
		server := discovery.NewDiscoveryClientForConfigOrDie(s.restConfig).RESTClient()
		if found, err := kube.IsOpenShift(t.Context(), server); found || err != nil {
			t.Fatalf("on plain Kubernetes: %t, %v", found, err)
		}
		s.run(t, s.kubectl, "apply", "-f", saved(t, openShiftCRD))
		eventually(t, func() error {
			if found, err := kube.IsOpenShift(t.Context(), server); !found {
				return errors.Join(errors.New("OpenShift is not found"), err)
			}
			return nil
		})
	})
}

func TestUninstall(t *testing.T) {
	t.Parallel()
	s := newSite(t, tools.DefaultKubernetes)
	helm, err := tools.Helm(t.Context())
	must(t, err)
	s.applyHooks(t, s.run(t, helm, "get", "hooks", "rbln-npu-operator", "-n", namespace))
	t.Run("restricted pods", s.testRestrictedPods)

	// The controller runs throughout, as one on a lost node would.
	s.startController(t)
	must(t, s.Create(t.Context(), &corev1.Namespace{ObjectMeta: named(jobs)}))
	usersTaint := corev1.Taint{Key: "example.com/npu", Effect: corev1.TaintEffectPreferNoSchedule}
	for _, name := range []string{"up", "down"} {
		s.addNode(t, name, usersTaint)
		s.report(t, name, readyStatus())
		s.awaitLabel(t, name, "npu.present", "true")
	}
	s.setNodeStatus(t, "down", `{"conditions":[{"type":"Ready","status":"Unknown"}]}`)
	s.addAgentPod(t, "down")

	// run fails by its deadline if it waits for the node that is down.
	run := func(restConfig *rest.Config, options uninstall.Options) (string, error) {
		var out strings.Builder
		options.Namespace, options.Hook, options.Out = namespace, true, &out
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := uninstall.Run(ctx, restConfig, options)
		return out.String(), err
	}
	hook := s.as("rbln-uninstall")
	wantRefusal := func(t *testing.T, restConfig *rest.Config) {
		t.Helper()
		if _, err := run(restConfig, uninstall.Options{Timeout: time.Hour}); err == nil || !strings.Contains(err.Error(), jobs+"/late on up") {
			t.Fatalf("want a refusal that names the pod, got %v", err)
		}
		var reports v1alpha1.RBLNNodeList
		must(t, s.List(t.Context(), &reports))
		if len(reports.Items) != 2 || reports.Items[0].Spec.Withdrawal+reports.Items[1].Spec.Withdrawal != "" {
			t.Errorf("the nodes do not serve: %+v", reports.Items)
		}
	}

	t.Run("a pod slips in before the fence", func(t *testing.T) {
		slip := sync.OnceFunc(func() {
			s.addPod(t, "up", "late", corev1.PodSpec{Containers: containersWithLimit(rbln.Resource, "1")}, corev1.PodStatus{})
		})
		restConfig := rest.CopyConfig(hook)
		restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(request *http.Request) (*http.Response, error) {
				if request.Method == http.MethodPatch {
					slip()
				}
				return next.RoundTrip(request)
			})
		})
		wantRefusal(t, restConfig)
		s.awaitEvent(t, policyName, "UninstallRefused", jobs+"/late")
	})

	t.Run("a refusal lifts the fence of a killed run", func(t *testing.T) {
		s.patch(t, &v1alpha1.RBLNNode{ObjectMeta: named("up")}, `{"spec":{"withdrawal":"the operator is being uninstalled"}}`)
		wantRefusal(t, hook)
	})

	t.Run("forced, with a node down", func(t *testing.T) {
		out, err := run(hook, uninstall.Options{Force: true, Timeout: time.Hour})
		if err != nil || !strings.Contains(out, jobs+"/late on up") || !strings.Contains(out, "\n  down\n") {
			t.Fatalf("%v\n%s", err, out)
		}
		s.awaitQuiet(t)
		if left := s.run(t, s.kubectl, "get", "rblnnodes,deviceclasses,daemonsets,deployments,rblnclusterpolicies", "-A", "-o=name"); left != "" {
			t.Errorf("left:\n%s", left)
		}
		if nodes := s.run(t, s.kubectl, "get", "nodes", "-o=yaml"); strings.Contains(nodes, "rebellions.ai") {
			t.Errorf("left on the nodes:\n%s", nodes)
		}
	})

	t.Run("again, with a pod that never ends", func(t *testing.T) {
		s.addAgentPod(t, "up")
		users := map[string]string{
			"team": "ml", "rebellions.ai/npu.api": "dra", "rebellions.ai/npu.deploy.skip": "true",
			"rebellions.ai/npu.deploy.driver": "false", "rebellions.ai/npu.family": "by-hand",
		}
		node := &corev1.Node{}
		must(t, s.Get(t.Context(), client.ObjectKey{Name: "up"}, node))
		taints := node.Spec.Taints
		node.Labels = maps.Clone(users)
		node.Labels["rebellions.ai/npu.deploy.rbln-smd"], node.Labels["rebellions.ai/npu.driver.owner"] = "true", "rbln-driver"
		node.Annotations = map[string]string{v1alpha1.OutOfServiceAnnotation: "npu-1", "rebellions.ai/npu.detected-family": "atom"}
		node.Spec.Taints = append([]corev1.Taint{
			{Key: config.UpgradeTaint, Effect: corev1.TaintEffectNoSchedule}, {Key: rbln.RestartTaint, Effect: corev1.TaintEffectNoSchedule},
		}, taints...)
		must(t, s.Update(t.Context(), node))
		must(t, kube.SetNodeCondition(t.Context(), s.Client, "up", corev1.NodeCondition{Type: kube.NPUDeadCondition, Status: "True"}))

		out, err := run(hook, uninstall.Options{DriverName: "npu.rebellions.ai", Timeout: time.Second})
		if err != nil || !strings.Contains(out, "did not end within 1s:\n  agent-up on up\n") {
			t.Fatalf("%v\n%s", err, out)
		}
		node = &corev1.Node{}
		must(t, s.Get(t.Context(), client.ObjectKey{Name: "up"}, node))
		if diff := cmp.Diff(users, node.Labels) + cmp.Diff(map[string]string{v1alpha1.OutOfServiceAnnotation: "npu-1"}, node.Annotations) + cmp.Diff(taints, node.Spec.Taints); diff != "" {
			t.Errorf("want only what the user wrote (-want +got):\n%s", diff)
		}
		if left := kube.FindDeadCondition(node); left != nil {
			t.Errorf("the Node keeps the condition %v", left)
		}
	})
}

func (s *site) addAgentPod(t *testing.T, node string) {
	t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "agent-" + node, Labels: map[string]string{
			"app.kubernetes.io/name": "rbln-npu-operator", "app.kubernetes.io/component": "rbln-node",
		}},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "rbln-node", Image: image}}},
	}
	must(t, s.Create(t.Context(), pod))
	pod.Status.Phase = corev1.PodRunning
	must(t, s.Status().Update(t.Context(), pod))
}

// testRestrictedPods asks the API server's own admission about each pod of the chart.
func (s *site) testRestrictedPods(t *testing.T) {
	restricted := &corev1.Namespace{ObjectMeta: named("restricted")}
	restricted.Labels = map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}
	must(t, s.Create(t.Context(), restricted))
	admit := func(spec corev1.PodSpec) error {
		return s.Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: restricted.Name, Name: "pod"}, Spec: spec}, client.DryRunAll)
	}
	if err := admit(corev1.PodSpec{Containers: []corev1.Container{{Name: "plain", Image: image}}}); !apierrors.IsForbidden(err) {
		t.Fatalf("the level is not enforced: %v", err)
	}
	manifest := s.helm(t, "template", "--dry-run=server", "--is-upgrade", "--set", "crds.upgrade.enabled=true")
	var checked []string
	_, manifest, _ = strings.Cut(manifest, "---\n") // after any warnings
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		var workload struct {
			metav1.PartialObjectMetadata `json:",inline"`
			Spec                         struct{ Template corev1.PodTemplateSpec }
		}
		must(t, yaml.Unmarshal([]byte(document), &workload))
		if pod := workload.Spec.Template.Spec; len(pod.Containers) > 0 {
			checked = append(checked, workload.Name)
			if err := admit(pod); err != nil || !*pod.Containers[0].SecurityContext.ReadOnlyRootFilesystem {
				t.Errorf("%s is writable or refused: %v", workload.Name, err)
			}
		}
		if workload.Kind == "ClusterRole" && strings.Contains(document, "secrets") || strings.HasSuffix(workload.Kind, "Role") && strings.Contains(document, "*") {
			t.Errorf("too many rights:\n%s", document)
		}
	}
	if diff := cmp.Diff([]string{"controller-manager", "rbln-npu-operator-crd-upgrade", "rbln-uninstall"}, checked); diff != "" {
		t.Errorf("pods (-want +got):\n%s", diff)
	}
}
