package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/sim"
)

const (
	// SystemNamespace is where the chart is installed.
	SystemNamespace = "rbln-system"
	// Driver names the DRA driver and its DeviceClass.
	Driver = "npu.rebellions.ai"

	release                   = "rbln-npu-operator"
	registry, repository, tag = "example.com", "rbln/rbln-npu-operator", "dev"
)

// oneCluster makes top-level tests take turns, even parallel ones.
var oneCluster sync.Mutex

// Cluster is a lab cluster with the chart installed.
type Cluster struct {
	*lab.Cluster
	// API is the administrator's client. It knows the custom resources.
	API client.Client
	// Repository is the top directory of the source tree.
	Repository string

	namespaces  atomic.Int32
	buildPlugin func() (dir string, err error)
}

// Start starts a cluster that lasts as long as the test, installs the chart with any further
// arguments for Helm, and waits until the policy is ready. If the test fails it logs the cluster's
// state. Where the lab cannot run, the test is skipped, or fails if CI=true.
func Start(t testing.TB, config lab.Config, helmArgs ...string) *Cluster {
	t.Helper()
	c := StartBare(t, config)
	c.Install(t, helmArgs...)
	c.AwaitReady(t)
	return c
}

// StartBare is Start without the chart. The nodes have its image.
func StartBare(t testing.TB, config lab.Config) *Cluster {
	t.Helper()
	if err := lab.Check(); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	archive := filepath.Join(repositoryDir(t), "dist", "image.tar")
	if _, err := os.Stat(archive); err != nil {
		t.Fatalf("%v: run `make image IMAGE=%s/%s:%s`", err, registry, repository, tag)
	}

	oneCluster.Lock()
	t.Cleanup(oneCluster.Unlock)
	removeAfter(t)
	config.Name = *clusterName
	Check(t, lab.Down(*clusterName))
	running, err := lab.Up(t.Context(), config)
	Check(t, err)
	c := newCluster(t, running)
	Check(t, c.ImportImage(t.Context(), archive))
	return c
}

// Attach returns a cluster that something else has started, and will remove.
func Attach(t testing.TB, name string) *Cluster {
	t.Helper()
	running, err := lab.Open(name)
	Check(t, err)
	return newCluster(t, running)
}

func newCluster(t testing.TB, running *lab.Cluster) *Cluster {
	t.Helper()
	c := &Cluster{Cluster: running, API: NewClient(t, running.RESTConfig()), Repository: repositoryDir(t)}
	c.buildPlugin = sync.OnceValues(c.pluginDir)
	t.Cleanup(func() {
		if t.Failed() {
			c.logState(t)
		}
	})
	return c
}

func repositoryDir(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	Check(t, err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("the working directory is outside the repository")
	return ""
}

// NewClient returns a client that knows the custom resources.
func NewClient(t testing.TB, config *rest.Config) client.Client {
	t.Helper()
	types := runtime.NewScheme()
	Check(t, errors.Join(scheme.AddToScheme(types), v1alpha1.AddToScheme(types), v1beta1.AddToScheme(types)))
	api, err := client.New(config, client.Options{Scheme: types})
	Check(t, err)
	return api
}

// Install runs the helm install of the documentation, with any further arguments.
func (c *Cluster) Install(t testing.TB, helmArgs ...string) {
	t.Helper()
	c.deploy(t, "install", c.Repository, tag, append([]string{"--create-namespace"}, helmArgs...))
}

// Upgrade runs helm upgrade. Values that are not given go back to their defaults.
func (c *Cluster) Upgrade(t testing.TB, helmArgs ...string) {
	t.Helper()
	c.deploy(t, "upgrade", c.Repository, tag, helmArgs)
}

func (c *Cluster) deploy(t testing.TB, verb, tree, tag string, args []string) {
	t.Helper()
	_, err := c.Helm(context.Background(), append([]string{
		verb, release, filepath.Join(tree, "chart"), "-n", SystemNamespace,
		"--set", "operator.image.registry=" + registry,
		"--set", "operator.image.repository=" + repository,
		"--set", "operator.image.tag=" + tag,
	}, args...)...)
	Check(t, err)
}

// AtLeast reports whether the cluster runs that minor release of Kubernetes 1, or a later one.
func (c *Cluster) AtLeast(t testing.TB, minor uint) bool {
	t.Helper()
	server, err := c.Client().Discovery().ServerVersion()
	Check(t, err)
	return version.MustParseSemantic(server.GitVersion).AtLeast(version.MajorMinor(1, minor))
}

// Notes returns what Helm printed after the last install or upgrade.
func (c *Cluster) Notes(t testing.TB) string {
	t.Helper()
	notes, err := c.Helm(t.Context(), "get", "notes", release, "-n", SystemNamespace)
	Check(t, err)
	return notes
}

// AwaitReady waits until the policy's status is ready for its present spec.
func (c *Cluster) AwaitReady(t testing.TB) {
	t.Helper()
	Eventually(t, "the policy to be ready", func(ctx context.Context) error {
		var policies v1beta1.RBLNClusterPolicyList
		if err := c.API.List(ctx, &policies); err != nil {
			return err
		}
		if len(policies.Items) != 1 {
			return fmt.Errorf("there are %d policies", len(policies.Items))
		}
		if p := policies.Items[0]; p.Status.State != v1beta1.StateReady || p.Status.ObservedGeneration != p.Generation {
			return fmt.Errorf("generation %d has the status %+v", p.Generation, p.Status)
		}
		return nil
	})
}

// Hardware returns a node's simulated hardware, until its next reboot.
func (c *Cluster) Hardware(t testing.TB, node string) *sim.Host {
	t.Helper()
	host, err := c.Node(node).Hardware()
	Check(t, err)
	return host
}

// Agent returns the agent's pod on a node, or nil if there is none.
func (c *Cluster) Agent(ctx context.Context, node string) (*corev1.Pod, error) {
	var pods corev1.PodList
	err := c.API.List(ctx, &pods, client.InNamespace(SystemNamespace),
		client.MatchingLabels{"app.kubernetes.io/component": "rbln-node"}, client.MatchingFields{"spec.nodeName": node})
	if err != nil || len(pods.Items) == 0 {
		return nil, err
	}
	return &pods.Items[0], nil
}

// Slices returns the driver's ResourceSlices for a node.
func (c *Cluster) Slices(ctx context.Context, node string) ([]resourcev1.ResourceSlice, error) {
	var list resourcev1.ResourceSliceList
	err := c.API.List(ctx, &list, client.MatchingFields{"spec.nodeName": node, "spec.driver": Driver})
	return list.Items, err
}

// Status returns what a node's agent reports.
func (c *Cluster) Status(ctx context.Context, node string) (v1alpha1.RBLNNodeStatus, error) {
	var report v1alpha1.RBLNNode
	err := c.API.Get(ctx, client.ObjectKey{Name: node}, &report)
	return report.Status, err
}

func (c *Cluster) logKubectl(t testing.TB, args ...string) {
	t.Helper()
	out, err := c.Kubectl(context.Background(), append(args, "--request-timeout=10s")...)
	logTail(t, "kubectl "+strings.Join(args, " "), out, err)
}

func (c *Cluster) logState(t testing.TB) {
	t.Helper()
	c.logKubectl(t, "get", "rblnclusterpolicies,rblnnodes,pods", "--all-namespaces", "--output=wide")
	c.logKubectl(t, "events", "--all-namespaces", "--types=Warning")
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if pods, err := c.Client().CoreV1().Pods(SystemNamespace).List(ctx, metav1.ListOptions{}); err == nil {
		for _, pod := range pods.Items {
			log, err := c.Logs(ctx, pod.Namespace, pod.Name, "")
			logTail(t, "log of "+pod.Name+" on "+pod.Spec.NodeName, log, err)
		}
	}
	for _, node := range c.Nodes() {
		log, err := os.ReadFile(node.Root() + "/var/log/kubelet.log")
		logTail(t, "log of the kubelet on "+node.Name(), string(log), err)
	}
}

func logTail(t testing.TB, title, text string, err error) {
	t.Helper()
	const most = 80
	if err != nil {
		text += err.Error()
	}
	lines := slices.Collect(strings.Lines(text))
	t.Logf("%s:\n%s", title, strings.Join(lines[max(0, len(lines)-most):], ""))
}
