// Package lab runs a real Kubernetes cluster on one Linux machine: etcd, the API
// server, controller manager and scheduler, and for each node a kubelet, containerd
// and runc in namespaces of their own. Only the NPUs are simulated.
//
// A cluster outlives the process that started it, until Down.
package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"rbln-npu-operator/tests/lab/tools"
)

// Cluster is a running cluster. Its methods may be called concurrently.
type Cluster struct {
	config   Config
	programs programs
	dir      string
	rest     *rest.Config
	client   kubernetes.Interface
}

// state is what Open needs to know of a cluster.
type state struct {
	Config   Config
	Programs programs
}

// Up starts a cluster, and returns once every node is ready to run ProbeImage. It
// builds some of the project's programs, so the working directory must be inside
// the module. If it fails it leaves nothing behind.
func Up(ctx context.Context, config Config) (*Cluster, error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	dir, err := clusterDir(config.Name)
	if err != nil {
		return nil, err
	}
	if err := Check(); err != nil {
		return nil, err
	}
	found, err := fetchPrograms(ctx, config.Kubernetes)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return nil, err
	}
	if err := os.Mkdir(dir, 0o700); errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("cluster %q exists already: remove it with `%s`", config.Name, CommandLine(config.Name, "down"))
	} else if err != nil {
		return nil, err
	}
	c := &Cluster{config: config, programs: found, dir: dir}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Down())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	c.progress("Building the lab's own programs")
	if err := c.buildPrograms(ctx); err != nil {
		return err
	}
	c.progress("Starting the control plane of Kubernetes " + c.config.Kubernetes)
	if err := c.powerOnControlPlane(ctx); err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.startControllers(groupCtx) })
	group.Go(func() error { return c.writeImages(groupCtx) })
	for _, node := range c.Nodes() {
		group.Go(func() error { return node.install(groupCtx) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	c.progress("Starting the nodes")
	if err := c.eachNode(ctx, (*Node).join); err != nil {
		return err
	}
	if err := c.awaitServiceAccount(ctx); err != nil {
		return err
	}
	return writeJSON(c.path("cluster.json"), state{Config: c.config, Programs: c.programs})
}

// Open attaches to the running cluster of that name.
func Open(name string) (*Cluster, error) {
	dir, err := clusterDir(name)
	if err != nil {
		return nil, err
	}
	if os.Geteuid() != 0 {
		return nil, errNotRoot
	}
	c := &Cluster{dir: dir}
	var saved state
	err = readJSON(c.path("cluster.json"), &saved)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !c.controlPlane().running() {
		return nil, fmt.Errorf("cluster %q is not running: start it with `%s`", name, CommandLine(name, "up"))
	}
	if err != nil {
		return nil, err
	}
	c.config, c.programs = saved.Config, saved.Programs
	return c, c.connect()
}

// Down removes the cluster of that name with its processes, namespaces, mounts,
// control groups and files, also if its start was cut short. It is no error if
// there is none.
func Down(name string) error {
	dir, err := clusterDir(name)
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return errNotRoot
	}
	return (&Cluster{dir: dir}).Down()
}

// Down removes the cluster, as the function Down does.
func (c *Cluster) Down() error {
	nodes, err := os.ReadDir(c.path("nodes"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var group errgroup.Group
	group.Go(c.controlPlane().powerOff)
	for _, node := range nodes {
		group.Go(machine{dir: c.path("nodes", node.Name())}.powerOff)
	}
	if err := group.Wait(); err != nil {
		return err // The records stay, for another try.
	}
	return os.RemoveAll(c.dir)
}

// CommandLine says how a person runs a subcommand of the lab on the cluster of that name.
func CommandLine(name, subcommand string) string {
	if name != DefaultName {
		subcommand = "--name " + name + " " + subcommand
	}
	return "go run ./tests/lab/cmd/lab " + subcommand
}

func clusterDir(name string) (string, error) {
	if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
		return "", fmt.Errorf("cluster name %q: %s", name, problems[0])
	}
	cache, err := tools.CacheDir()
	return filepath.Join(cache, "clusters", name), err
}

func (c *Cluster) connect() (err error) {
	if c.rest, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig()); err != nil {
		return err
	}
	c.rest.QPS = -1 // Tests poll, and benchmarks must not measure the client's rate limit.
	c.rest.WarningHandler = rest.NoWarnings{}
	c.client, err = kubernetes.NewForConfig(c.rest)
	return err
}

// Dir returns the directory with the cluster's files and logs.
func (c *Cluster) Dir() string { return c.dir }

// Kubeconfig returns the path of an administrator's kubeconfig, which works from
// any process on this machine.
func (c *Cluster) Kubeconfig() string { return c.path("kubeconfig") }

// RESTConfig returns a copy of the administrator's client configuration.
func (c *Cluster) RESTConfig() *rest.Config { return rest.CopyConfig(c.rest) }

// Client returns the administrator's client.
func (c *Cluster) Client() kubernetes.Interface { return c.client }

// Nodes returns the nodes in the order of Config.Nodes.
func (c *Cluster) Nodes() []*Node {
	nodes := make([]*Node, len(c.config.Nodes))
	for i, config := range c.config.Nodes {
		nodes[i] = &Node{
			cluster: c, config: config, number: i + 1, machine: machine{dir: c.path("nodes", config.Name), isOwn: config.ThisMachine},
		}
	}
	return nodes
}

// Node returns the node of that name, or nil.
func (c *Cluster) Node(name string) *Node {
	for _, node := range c.Nodes() {
		if node.Name() == name {
			return node
		}
	}
	return nil
}

func (c *Cluster) eachNode(ctx context.Context, f func(*Node, context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, node := range c.Nodes() {
		group.Go(func() error { return f(node, ctx) })
	}
	return group.Wait()
}

func (c *Cluster) path(elements ...string) string {
	return filepath.Join(c.dir, filepath.Join(elements...))
}

func (c *Cluster) progress(step string) {
	_, _ = fmt.Fprintln(c.config.Progress, step)
}
