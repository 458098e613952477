package control_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/tests/lab/tools"
)

const (
	namespace  = "rbln-system"
	policyName = "rbln-cluster-policy"
	chartDir   = "../../../chart"
	image      = "registry.test/npu/operator:v1"
)

// site is a real API server with the chart installed by Helm. Nothing else of Kubernetes runs.
type site struct {
	client.Client
	restConfig *rest.Config
	kubeconfig string
	kubectl    string
	notes      string // of the install
	// registries carries the check for driver images, which is off while it is nil.
	registries http.RoundTripper
	// handBack is for the controllers that are started from now on.
	handBack bool
	// admission is where the next controller serves the webhooks. They are off while it is nil.
	admission *net.TCPListener
	// metricsAddress is that of the controller that was started last.
	metricsAddress string
	// passes are those of the controller that was started last.
	passes *passes

	mu     sync.Mutex
	writes []string // by the controller, without its lease
	denied []string
	// podCalls are the controller's requests about workloads' pods and claims, reads included.
	podCalls []string
	hooks    sync.Map // see beforeNext
	// cutOff fails the controller's requests, as if it had crashed. Its lease is spared, so that the next one need not wait.
	cutOff atomic.Bool
}

func newSite(t *testing.T, kubernetes string, gates ...string) *site {
	t.Helper()
	s := newBareSite(t, kubernetes, gates...)
	// Client-side apply is the strictest way in: it copies each CRD into an annotation.
	s.run(t, s.kubectl, "apply", "-f", chartDir+"/crds")
	s.awaitCRDs(t)
	s.notes = s.helm(t, "install", "--create-namespace")
	s.Client = newClient(t, s.restConfig)
	return s
}

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

// newBareSite is newSite without the chart, and so without a Client.
func newBareSite(t *testing.T, kubernetes string, gates ...string) *site {
	t.Helper()
	binaries, err := tools.ControlPlane(t.Context(), kubernetes)
	must(t, err)
	env := &envtest.Environment{BinaryAssetsDirectory: binaries, UseExistingCluster: new(false), ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: time.Minute}
	env.ControlPlane.GetAPIServer().Configure().Set("enable-admission-plugins", "OwnerReferencesPermissionEnforcement")
	if len(gates) > 0 {
		env.ControlPlane.GetAPIServer().Configure().Set("feature-gates", strings.Join(gates, ","))
	}
	restConfig, err := env.Start()
	must(t, err)
	t.Cleanup(func() { must(t, env.Stop()) })

	s := &site{restConfig: restConfig, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), kubectl: filepath.Join(binaries, "kubectl")}
	must(t, os.WriteFile(s.kubeconfig, env.KubeConfig, 0o600))
	return s
}

// awaitCRDs does not use kubectl wait, which fails on a CRD that has no conditions yet.
func (s *site) awaitCRDs(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		if out := s.run(t, s.kubectl, "get", "-f", chartDir+"/crds", "-o=yaml"); strings.Count(out, "reason: InitialNamesAccepted") != 3 {
			return fmt.Errorf("the CRDs are not established:\n%s", out)
		}
		return nil
	})
}

// helm installs or upgrades the release, and returns the chart's notes.
func (s *site) helm(t *testing.T, verb string, args ...string) string {
	t.Helper()
	helm, err := tools.Helm(t.Context())
	must(t, err)
	return s.run(t, helm, append([]string{verb, "rbln-npu-operator", chartDir, "-n", namespace,
		"--set", "operator.image.registry=registry.test,operator.image.repository=npu/operator,operator.image.tag=v1",
		"--set", "crds.upgrade.enabled=false"}, args...)...)
}

func newClient(t *testing.T, restConfig *rest.Config) client.Client {
	t.Helper()
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clientscheme.AddToScheme, v1alpha1.AddToScheme, v1beta1.AddToScheme)
	must(t, builder.AddToScheme(scheme))
	c, err := client.New(restConfig, client.Options{Scheme: scheme})
	must(t, err)
	return c
}

func (s *site) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	command.Env = []string{"KUBECONFIG=" + s.kubeconfig, "HOME=" + filepath.Dir(s.kubeconfig)}
	out, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", filepath.Base(program), args, err, out)
	}
	return string(out)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// startController runs the controller with the rights of the chart's ServiceAccount.
// Any request that those do not cover fails the test.
func (s *site) startController(t *testing.T) (stop func()) {
	t.Helper()
	restConfig := rest.CopyConfig(s.restConfig)
	restConfig.Impersonate.UserName = "system:serviceaccount:" + namespace + ":rbln-controller"
	restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			call := request.Method + " " + request.URL.Path
			if hook, found := s.hooks.LoadAndDelete(call); found {
				hook.(func())()
			}
			if s.cutOff.Load() && !strings.Contains(call, "/leases") {
				return nil, errors.New("the controller is cut off")
			}
			response, err := next.RoundTrip(request)
			s.mu.Lock()
			defer s.mu.Unlock()
			ownPods := call == "GET /api/v1/namespaces/"+namespace+"/pods"     // the cache of driver pods
			allClaims := call == "GET /apis/resource.k8s.io/v1/resourceclaims" // once, at the start
			if strings.Contains(call, "/pods") && !ownPods || strings.Contains(call, "/resourceclaims") && !allClaims {
				s.podCalls = append(s.podCalls, call)
			}
			if err == nil && response.StatusCode == http.StatusForbidden {
				s.denied = append(s.denied, call)
			}
			if request.Method != http.MethodGet && !strings.Contains(call, "/leases") && !strings.Contains(call, "/events") {
				s.writes = append(s.writes, call)
			}
			return response, err
		})
	})
	s.passes = &passes{latest: map[string]time.Time{}}
	ctx, cancel := context.WithCancel(log.IntoContext(context.Background(), logr.New(&passLog{passes: s.passes})))
	done, listener := make(chan error, 1), s.listenForMetrics(t)
	options := control.Options{
		Metrics: listener, Admission: s.admission, Registries: s.registries, HandBack: s.handBack,
		Install: config.Install{Namespace: namespace, Image: image},
	}
	go func() { done <- control.Run(ctx, restConfig, options) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil && !errors.Is(err, context.Canceled) { // it may have been stopped while it started
			t.Errorf("controller: %v", err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if len(s.denied) > 0 {
			t.Errorf("the chart's RBAC denied %v", s.denied)
		}
	})
	t.Cleanup(stop)
	return stop
}

// beforeNext runs hook once, just before the controller's next request with that method and path.
func (s *site) beforeNext(call string, hook func()) { s.hooks.Store(call, hook) }

func (s *site) takeWrites() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	writes := s.writes
	s.writes = nil
	return writes
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	var last error
	if wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, 3*time.Minute, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	}) != nil {
		t.Fatal(last)
	}
}

// await reads object until ok holds.
func (s *site) await(t *testing.T, object client.Object, ok func() bool) {
	t.Helper()
	eventually(t, func() error {
		if err := s.Get(t.Context(), client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		if !ok() {
			object.SetManagedFields(nil)
			return fmt.Errorf("not as expected: %+v", object)
		}
		return nil
	})
}

func exists() bool { return true }

func (s *site) awaitGone(t *testing.T, object client.Object) {
	t.Helper()
	eventually(t, func() error {
		if err := s.Get(t.Context(), client.ObjectKeyFromObject(object), object); !apierrors.IsNotFound(err) {
			return fmt.Errorf("%T %s is still there (error %w)", object, object.GetName(), err)
		}
		return nil
	})
}

func (s *site) awaitPolicy(t *testing.T, name, reason string) *v1beta1.RBLNClusterPolicy {
	t.Helper()
	p := &v1beta1.RBLNClusterPolicy{ObjectMeta: named(name)}
	s.await(t, p, func() bool {
		ready := meta.FindStatusCondition(p.Status.Conditions, v1beta1.PolicyReady)
		return ready != nil && ready.Reason == reason && p.Status.ObservedGeneration == p.Generation
	})
	return p
}

func (s *site) awaitLabel(t *testing.T, name, key, value string) *corev1.Node {
	t.Helper()
	node := &corev1.Node{ObjectMeta: named(name)}
	s.await(t, node, func() bool { return node.Labels["rebellions.ai/"+key] == value })
	return node
}

func (s *site) patch(t *testing.T, object client.Object, patch string) {
	t.Helper()
	must(t, s.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func (s *site) setSpec(t *testing.T, spec string) {
	t.Helper()
	s.patch(t, &v1beta1.RBLNClusterPolicy{ObjectMeta: named(policyName)}, `{"spec":`+spec+`}`)
}

func (s *site) addNode(t *testing.T, name string, taints ...corev1.Taint) *corev1.Node {
	t.Helper()
	node := &corev1.Node{ObjectMeta: named(name), Spec: corev1.NodeSpec{Taints: taints}}
	node.Labels = map[string]string{"team": "ml"}
	node.Status.NodeInfo.BootID = "boot-1"
	must(t, s.Create(t.Context(), node))
	return node
}

// report plays the agent of a node.
func (s *site) report(t *testing.T, name string, status v1alpha1.RBLNNodeStatus) {
	t.Helper()
	eventually(t, func() error {
		node := &v1alpha1.RBLNNode{}
		if err := s.Get(t.Context(), client.ObjectKey{Name: name}, node); err != nil {
			return err
		}
		node.Status = status
		return s.Status().Update(t.Context(), node)
	})
}

func readyStatus() v1alpha1.RBLNNodeStatus {
	return v1alpha1.RBLNNodeStatus{
		BootID: "boot-1", Product: "RBLN-CA25", Family: "atom", DriverVersion: "3.0.0-rc1", API: v1alpha1.APIDRA, NPUs: 8, Healthy: 7, Free: 6,
		Conditions: []metav1.Condition{{Type: v1alpha1.NodeReady, Status: metav1.ConditionTrue, Reason: "Ready", Message: "offering NPUs", LastTransitionTime: metav1.Now()}},
	}
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func agentSet() *appsv1.DaemonSet {
	return &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "rbln-node"}}
}
