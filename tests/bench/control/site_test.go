package control_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/lab/tools"
)

const (
	root      = "../../.."
	namespace = "rbln-system"
	account   = "system:serviceaccount:" + namespace + ":rbln-controller"
	// writers is how many of the benchmark's own requests are under way at once.
	writers = 16
)

// auditPolicy has the API server log the controller's requests, apart from its watches and its lease.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, verbs: [watch]}
  - {level: None, resources: [{group: coordination.k8s.io}]}
  - {level: None, nonResourceURLs: ["*"]}
  - {level: Metadata, users: ["` + account + `"]}
`

// site is a real API server with the chart installed by Helm. The benchmark plays the rest of the cluster.
type site struct {
	client.Client
	b   *testing.B
	dir string
	// audited is how much of the audit log has been read.
	audited    int
	controller *process
}

func newSite(b *testing.B) *site {
	log.SetLogger(logr.Discard())
	s := &site{b: b, dir: b.TempDir()}
	s.run("go", "build", "-o", s.path("rbln-controller"), root+"/cmd/rbln-controller")
	binaries, err := tools.ControlPlane(b.Context(), tools.DefaultKubernetes)
	s.must(err)
	helm, err := tools.Helm(b.Context())
	s.must(err)
	s.must(os.WriteFile(s.path("audit.yaml"), []byte(auditPolicy), 0o600))

	// For the API server and etcd, which take most of the time. The controller does not inherit these.
	b.Setenv("GOGC", "400")
	b.Setenv("GOMEMLIMIT", "6GiB")
	env := &envtest.Environment{
		BinaryAssetsDirectory: binaries, UseExistingCluster: new(false), CRDDirectoryPaths: []string{root + "/chart/crds"},
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: time.Minute},
		ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: 2 * time.Minute,
	}
	env.ControlPlane.GetAPIServer().Configure().Set("enable-admission-plugins", "OwnerReferencesPermissionEnforcement").
		Set("audit-policy-file", s.path("audit.yaml")).Set("audit-log-path", s.path("audit.log")).Set("audit-log-maxsize", "1024")
	config, err := env.Start()
	s.must(err)
	b.Cleanup(func() { s.must(env.Stop()) })
	s.must(os.WriteFile(s.path("admin"), env.KubeConfig, 0o600))
	user, err := env.AddUser(envtest.User{Name: account, Groups: []string{"system:serviceaccounts"}}, nil)
	s.must(err)
	kubeconfig, err := user.KubeConfig()
	s.must(err)
	s.must(os.WriteFile(s.path("kubeconfig"), kubeconfig, 0o600))
	s.run(helm, "install", "rbln-npu-operator", root+"/chart", "--kubeconfig", s.path("admin"), "-n", namespace, "--create-namespace", "--set",
		"operator.image.registry=registry.test,operator.image.repository=npu/operator,operator.image.tag=v1,crds.upgrade.enabled=false,"+
			"driver.enabled=true,driver.image.registry=registry.test,driver.smd.image.registry=registry.test,operator.driverImageCheck=false")

	scheme := runtime.NewScheme()
	types := runtime.NewSchemeBuilder(clientscheme.AddToScheme, v1alpha1.AddToScheme, v1beta1.AddToScheme)
	s.must(types.AddToScheme(scheme))
	config.QPS = -1
	s.Client, err = client.New(config, client.Options{Scheme: scheme})
	s.must(err)
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) must(err error) {
	s.b.Helper()
	if err != nil {
		s.b.Fatal(err)
	}
}

func (s *site) run(program string, args ...string) {
	if out, err := exec.CommandContext(s.b.Context(), program, args...).CombinedOutput(); err != nil {
		s.b.Fatalf("%s %v: %v\n%s", program, args, err, out)
	}
}

// each calls do for 0 to count-1, several at a time.
func (s *site) each(count int, do func(ctx context.Context, i int) error) {
	s.b.Helper()
	group, ctx := errgroup.WithContext(s.b.Context())
	group.SetLimit(writers)
	for i := range count {
		group.Go(func() error { return do(ctx, i) })
	}
	s.must(group.Wait())
}

// await reads an object until ok holds.
func (s *site) await(object client.Object, ok func() bool) {
	s.b.Helper()
	for deadline := time.Now().Add(10 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		err := s.Get(s.b.Context(), client.ObjectKeyFromObject(object), object)
		if err == nil && ok() {
			return
		}
		select {
		case <-s.controller.ended:
			s.b.Fatalf("the controller has ended:\n%s", s.controller.lastLines())
		default:
		}
		if time.Now().After(deadline) {
			s.b.Fatalf("not as expected (error %v): %+v\n%s", err, object, s.controller.lastLines())
		}
	}
}

// requests returns how many the controller has made since the last call, and how many of them were writes.
func (s *site) requests() (all, writes int) {
	logged, err := os.ReadFile(s.path("audit.log"))
	s.must(err)
	logged = logged[s.audited : bytes.LastIndexByte(logged, '\n')+1]
	s.audited += len(logged)
	for line := range bytes.Lines(logged) {
		var request struct {
			Verb, RequestURI string
			ResponseStatus   struct{ Code int }
		}
		s.must(json.Unmarshal(line, &request))
		if request.ResponseStatus.Code == 403 {
			s.b.Fatalf("the chart's RBAC denied %s %s", request.Verb, request.RequestURI)
		}
		if all++; request.Verb != "get" && request.Verb != "list" {
			writes++
		}
	}
	return all, writes
}

// settle waits for a second in which the controller makes no request, and returns how many came before.
func (s *site) settle() (requests int) {
	for range 120 {
		time.Sleep(time.Second)
		more, _ := s.requests()
		if requests += more; more == 0 {
			return requests
		}
	}
	s.b.Fatalf("the controller does not come to rest:\n%s", s.controller.lastLines())
	return 0
}

// process is the controller, with the rights of the chart's ServiceAccount.
type process struct {
	site  *site
	pid   int
	ended chan struct{}
	stop  func()
}

func (s *site) startController(env ...string) *process {
	output, err := os.Create(s.path("controller.log"))
	s.must(err)
	command := exec.Command(s.path("rbln-controller"), "--health-probe-bind-address=127.0.0.1:0")
	command.Env = append(env, "KUBECONFIG="+s.path("kubeconfig"), "OPERATOR_NAMESPACE="+namespace, "AGENT_IMAGE=registry.test/npu/operator:v1",
		"DRIVER_IMAGE_CHECK=false", "GOMAXPROCS=2") // what Go makes of the chart's CPU limit
	command.Stdout, command.Stderr = output, output
	s.must(command.Start())
	s.must(output.Close())
	p := &process{site: s, pid: command.Process.Pid, ended: make(chan struct{})}
	go func() {
		_ = command.Wait() // await reports an early end
		close(p.ended)
	}()
	p.stop = sync.OnceFunc(func() {
		_ = command.Process.Signal(syscall.SIGTERM) // it may have ended
		<-p.ended
	})
	s.b.Cleanup(p.stop)
	s.controller = p
	return p
}

func (p *process) lastLines() []byte {
	logged, _ := os.ReadFile(p.site.path("controller.log")) // only to explain a failure
	return logged[max(0, len(logged)-4096):]
}

// cpu reads the process's clock as clock_getcpuclockid(3) names it, since /proc counts in steps of 10 ms.
func (p *process) cpu() time.Duration {
	var used unix.Timespec
	p.site.must(unix.ClockGettime(int32(^p.pid<<3|2), &used))
	return time.Duration(used.Nano())
}

// mebibytes returns a field of /proc/PID/status.
func (p *process) mebibytes(field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid))
	p.site.must(err)
	_, value, _ := strings.Cut(string(status), field+":")
	var kibibytes float64
	_, err = fmt.Sscan(value, &kibibytes)
	p.site.must(err)
	return kibibytes / 1024
}
