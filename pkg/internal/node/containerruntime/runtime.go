// Package containerruntime makes sure that the node's container runtime honours CDI. One that does not
// starts a claim's containers without their devices, and says nothing.
package containerruntime

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/util/version"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"rbln-npu-operator/pkg/internal/node/host"
)

const (
	containerd = "containerd"
	crio       = "cri-o"
	askTimeout = 5 * time.Second
)

// ErrNoAnswer means that nothing was learnt, as while containerd restarts.
var ErrNoAnswer = errors.New("containerd does not answer")

// sockets are where containerd listens: under k3s and RKE2, k0s, MicroK8s, and by default.
var sockets = []string{
	"/run/k3s/containerd/containerd.sock", "/run/k0s/containerd.sock", "/var/snap/microk8s/common/run/containerd.sock",
	"/run/containerd/containerd.sock",
}

// defaultSpecDirs are where both runtimes look unless told otherwise.
var defaultSpecDirs = []string{"/etc/cdi", "/var/run/cdi"}

// Runtime is the node's container runtime.
type Runtime struct {
	Root host.Root
	// StateDir keeps the note that stops a failed change from being tried again.
	StateDir string
	// CDIDir is where the agent writes its specs.
	CDIDir string
	// Socket and ConfigPath are host paths, for a runtime that is not found without them.
	Socket, ConfigPath string
	// Configure allows a change to the runtime's configuration, and a restart.
	Configure bool
	// RestartTimeout is how long a restarted runtime may take to answer.
	RestartTimeout time.Duration
}

// support is what a runtime does about CDI.
type support struct {
	enabled  bool
	specDirs []string
}

func (s support) reads(dir string) bool {
	inRun := func(dir string) string { return strings.TrimPrefix(path.Clean(dir), "/var") } // /var/run is /run
	return s.enabled && slices.ContainsFunc(s.specDirs, func(known string) bool { return inRun(known) == inRun(dir) })
}

// Ensure returns nil if containers will get their CDI devices, after switching CDI on if it may.
// reported is the Node's containerRuntimeVersion, such as containerd://2.2.0. A runtime that this
// package does not know is taken to work.
func (r Runtime) Ensure(ctx context.Context, reported string) error {
	name, current, err := r.probe(reported)
	if current == nil {
		return err
	}
	return r.converge(ctx, name, current)
}

// probe returns the way to ask a runtime about CDI, which is nil for one that is unknown or too old.
func (r Runtime) probe(reported string) (string, func(context.Context) (support, error), error) {
	name, release, _ := strings.Cut(reported, "://")
	parsed, err := version.ParseGeneric(release)
	if err != nil || name != containerd && name != crio {
		return name, nil, nil
	}
	if oldest := map[string]string{containerd: "1.7.2", crio: "1.23.2"}[name]; parsed.LessThan(version.MustParseGeneric(oldest)) {
		return name, nil, fmt.Errorf("%s %s cannot take CDI devices: upgrade it to %s or later, or give this node the device plugin", name, release, oldest)
	}
	current := func(ctx context.Context) (support, error) {
		if name == crio {
			return r.crioSupport()
		}
		return r.containerdSupport(ctx, release, parsed.Major() >= 2)
	}
	return name, current, nil
}

// containerdSupport asks the running daemon, since its files may have changed since it started.
func (r Runtime) containerdSupport(ctx context.Context, release string, onByDefault bool) (support, error) {
	candidates := sockets
	if r.Socket != "" {
		candidates = []string{strings.TrimPrefix(r.Socket, "unix://")}
	}
	var failure error
	for _, socket := range candidates {
		if !r.Root.Exists(socket) {
			continue
		}
		s, found, err := r.ask(ctx, socket, release, onByDefault)
		if found {
			return s, err
		}
		failure = err
	}
	if failure != nil {
		return support{}, fmt.Errorf("%w: %w", ErrNoAnswer, failure)
	}
	if onByDefault && r.Socket == "" {
		return support{enabled: true, specDirs: []string{r.CDIDir}}, nil // nothing says otherwise
	}
	return support{}, fmt.Errorf("%w as release %s at %s: set RBLN_CTK_DAEMON_SOCKET in containerToolkit.env", ErrNoAnswer, release, strings.Join(candidates, " or "))
}

// sameRelease compares only the numbers: the kubelet drops a suffix such as Debian's ~ds1.
func sameRelease(a, b string) bool {
	first, err := version.ParseGeneric(a)
	return err == nil && first.EqualTo(version.MustParseGeneric(b))
}

func (r Runtime) dial(socket string) (*grpc.ClientConn, error) {
	file, err := r.Root.Path(socket)
	if err != nil {
		return nil, err
	}
	return grpc.NewClient("unix://"+file, grpc.WithTransportCredentials(insecure.NewCredentials()))
}

// ask reports found only for the kubelet's containerd: Docker's may listen beside it.
func (r Runtime) ask(ctx context.Context, socket, release string, onByDefault bool) (s support, found bool, err error) {
	conn, err := r.dial(socket)
	if err != nil {
		return s, false, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	client := cri.NewRuntimeServiceClient(conn)
	answer, err := client.Version(ctx, &cri.VersionRequest{})
	if err != nil || r.Socket == "" && !sameRelease(answer.RuntimeVersion, release) {
		return s, false, err
	}
	status, err := client.Status(ctx, &cri.StatusRequest{Verbose: true})
	if err != nil {
		return s, true, fmt.Errorf("%w: %w", ErrNoAnswer, err)
	}
	config := struct {
		EnableCDI   bool     `json:"enableCDI"`
		CDISpecDirs []string `json:"cdiSpecDirs"`
	}{onByDefault, slices.Clone(defaultSpecDirs)}
	if err := json.Unmarshal([]byte(status.Info["config"]), &config); err != nil {
		return s, true, fmt.Errorf("read containerd's configuration from its status: %w", err)
	}
	return support{config.EnableCDI, config.CDISpecDirs}, true, nil
}
