// Package node measures the shipped rbln-node from outside: as a process of its own, between simulated
// hardware and a real API server, and through the sockets that the kubelet uses.
package node

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/lab/tools"
)

const moduleRoot = "../../.."

// auditPolicy logs the writes of the agents, each of which is a user named after its node.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: Metadata
  userGroups: [agents]
  verbs: [create, update, patch, delete, deletecollection]
`

// cluster is an API server with nothing else of Kubernetes.
type cluster struct {
	client.Client
	env      *envtest.Environment
	auditLog string
	program  string
}

func newCluster(b *testing.B) *cluster {
	log.SetLogger(logr.Discard())
	dir := b.TempDir()
	c := &cluster{auditLog: filepath.Join(dir, "audit.log"), program: filepath.Join(dir, "rbln-node")}

	// The flags are those of build/image.
	build := exec.CommandContext(b.Context(), "go", "build", "-trimpath", "-buildvcs=false", "-tags=grpcnotrace", "-ldflags=-s -w", "-o", dir+"/",
		"./cmd/rbln-node", "./cmd/rbln-hook")
	build.Dir, build.Env, build.Stderr = moduleRoot, append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	must(b, build.Run())

	binaries, err := tools.ControlPlane(b.Context(), tools.DefaultKubernetes)
	must(b, err)
	c.env = &envtest.Environment{
		BinaryAssetsDirectory: binaries, CRDDirectoryPaths: []string{moduleRoot + "/chart/crds"}, UseExistingCluster: new(false),
		ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: time.Minute,
	}
	policy := filepath.Join(dir, "audit.yaml")
	must(b, os.WriteFile(policy, []byte(auditPolicy), 0o600))
	c.env.ControlPlane.GetAPIServer().Configure().Set("audit-policy-file", policy).Set("audit-log-path", c.auditLog)
	config, err := c.env.Start()
	must(b, err)
	b.Cleanup(func() { must(b, c.env.Stop()) })
	types := runtime.NewScheme()
	must(b, errors.Join(scheme.AddToScheme(types), v1alpha1.AddToScheme(types)))
	c.Client, err = client.New(config, client.Options{Scheme: types})
	must(b, err)
	return c
}

func (c *cluster) kubeconfig(b *testing.B, node string) []byte {
	user, err := c.env.AddUser(envtest.User{Name: node, Groups: []string{"system:masters", "agents"}}, nil)
	must(b, err)
	kubeconfig, err := user.KubeConfig()
	must(b, err)
	return kubeconfig
}

// writes counts the requests to change anything that a node's agent has made, refused ones included.
func (c *cluster) writes(b *testing.B, node string) int {
	events, err := os.ReadFile(c.auditLog)
	must(b, err)
	return bytes.Count(events, []byte(`"username":"`+node+`"`))
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func eventually(b *testing.B, check func() error) {
	b.Helper()
	var last error
	if wait.PollUntilContextTimeout(b.Context(), 50*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	}) != nil {
		b.Fatal(last)
	}
}

func median[T time.Duration | float64](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
