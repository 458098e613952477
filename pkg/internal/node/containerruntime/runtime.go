// Package containerruntime owns the check that the node's container runtime honours CDI, and the change to the
// runtime's configuration that switches CDI on. A runtime that ignores CDI starts a claim's containers without
// their devices, and reports no error. The package has no locks: one goroutine calls [Runtime.Ensure].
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
	containerd   = "containerd"
	crio         = "cri-o"
	queryTimeout = 5 * time.Second
)

// ErrNoAnswer means that nothing was learnt, as while containerd restarts.
var ErrNoAnswer = errors.New("containerd does not answer")

// sockets are where containerd listens: under k3s and RKE2, k0s, MicroK8s, and by default.
var sockets = []string{"/run/k3s/containerd/containerd.sock", k0sSocket, microK8sSocket, "/run/containerd/containerd.sock"}

// defaultSpecDirs are where both runtimes look unless told otherwise.
var defaultSpecDirs = []string{"/etc/cdi", "/var/run/cdi"}

// oldestWithCDI has the first release of each runtime that takes CDI devices from the kubelet.
var oldestWithCDI = map[string]string{containerd: "1.7.2", crio: "1.23.2"}

// Runtime is the node's container runtime.
type Runtime struct {
	Root host.Root
	// StateDir has runtime-change.json, which stops a failed change from being tried again.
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

// cdiCheck asks the runtime what it does about CDI right now.
type cdiCheck func(context.Context) (cdiSupport, error)

// cdiSupport says whether a runtime has CDI switched on, and where it looks for specs.
type cdiSupport struct {
	enabled  bool
	specDirs []string
	// socket is where containerd has answered, which shows what distribution runs it.
	socket string
}

// reads reports whether the runtime reads CDI specs in dir.
func (s cdiSupport) reads(dir string) bool { return s.enabled && s.lists(dir) }

// lists reports whether dir is one of the spec directories, even if CDI is off.
func (s cdiSupport) lists(dir string) bool {
	// /var/run is a link to /run, so both spellings name the same directory.
	inRun := func(dir string) string { return strings.TrimPrefix(path.Clean(dir), "/var") }
	isDir := func(known string) bool { return inRun(known) == inRun(dir) }
	return slices.ContainsFunc(s.specDirs, isDir)
}

// Ensure returns nil if containers will get their CDI devices, after switching CDI on if it may.
// reported is the Node's containerRuntimeVersion, such as containerd://2.2.0. A runtime that this
// package does not know is taken to work.
func (r Runtime) Ensure(ctx context.Context, reported string) error {
	name, checkCDI, err := r.probe(reported)
	if checkCDI == nil {
		return err
	}
	return r.ensureCDI(ctx, name, checkCDI)
}

// probe returns the runtime's name and its CDI check. The check is nil for a runtime that is unknown or too
// old.
func (r Runtime) probe(reported string) (string, cdiCheck, error) {
	name, release, _ := strings.Cut(reported, "://")
	parsed, err := version.ParseGeneric(release)
	oldest, known := oldestWithCDI[name]
	if err != nil || !known {
		return name, nil, nil
	}
	if parsed.LessThan(version.MustParseGeneric(oldest)) {
		return name, nil, fmt.Errorf("%s %s cannot take CDI devices: "+
			"upgrade it to %s or later, or give this node the device plugin", name, release, oldest)
	}
	checkCDI := func(ctx context.Context) (cdiSupport, error) {
		if name == crio {
			return r.crioSupport()
		}
		return r.containerdSupport(ctx, release, parsed.Major() >= 2)
	}
	return name, checkCDI, nil
}

// containerdSupport asks the running daemon, since its files may have changed since it started.
func (r Runtime) containerdSupport(ctx context.Context, release string, onByDefault bool) (cdiSupport, error) {
	candidates := sockets
	if r.Socket != "" {
		candidates = []string{strings.TrimPrefix(r.Socket, "unix://")}
	}
	var failure error
	for _, socket := range candidates {
		if !r.Root.Exists(socket) {
			continue
		}
		s, found, err := r.queryContainerd(ctx, socket, release, onByDefault)
		if found {
			return s, err
		}
		failure = err
	}
	if failure != nil {
		return cdiSupport{}, fmt.Errorf("%w: %w", ErrNoAnswer, failure)
	}
	if onByDefault && r.Socket == "" {
		// No socket was found to ask, so the release's default of CDI being on is assumed.
		return cdiSupport{enabled: true, specDirs: []string{r.CDIDir}}, nil
	}
	return cdiSupport{}, fmt.Errorf("%w as release %s at %s: set RBLN_CTK_DAEMON_SOCKET in containerToolkit.env",
		ErrNoAnswer, release, strings.Join(candidates, " or "))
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

// queryContainerd asks the containerd at a socket about CDI. Docker's containerd may listen beside the
// kubelet's, so found is true only if the release is the kubelet's or the administrator has named the socket.
func (r Runtime) queryContainerd(
	ctx context.Context, socket, release string, onByDefault bool,
) (s cdiSupport, found bool, err error) {
	conn, err := r.dial(socket)
	if err != nil {
		return s, false, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	client := cri.NewRuntimeServiceClient(conn)
	answer, err := client.Version(ctx, &cri.VersionRequest{})
	if err != nil {
		return s, false, err
	}
	if r.Socket == "" && !sameRelease(answer.RuntimeVersion, release) {
		return s, false, nil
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
	return cdiSupport{enabled: config.EnableCDI, specDirs: config.CDISpecDirs, socket: socket}, true, nil
}
