package e2e_test

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"

	"rbln-npu-operator/tests/e2e/harness"
)

const releaseVersion = "7.8.9"

// testRelease publishes a release from a fresh clone, and installs it as a user with no checkout would.
func (g *guide) testRelease(t *testing.T) {
	host, pulls := g.serveRegistry(t)
	settings := []string{"IMAGE=" + host + "/npu/operator:v" + releaseVersion, "ARCH=" + runtime.GOARCH, "PLATFORMS=linux/" + runtime.GOARCH}
	clone, elsewhere := cloneOf(t, g.Repository), t.TempDir()
	runIn(t, clone, nil, "make", append(settings, "push", "release")...)
	runIn(t, g.Repository, nil, "go", "run", "./build/release", "-dist", elsewhere,
		"-image", host+"/npu/operator:v"+releaseVersion, "-platforms", "linux/"+runtime.GOARCH)
	release := filepath.Join(clone, "dist", "release")
	runIn(t, release, nil, "sha256sum", "--check", "--strict", filepath.Join(elsewhere, "release", "SHA256SUMS"))

	runIn(t, elsewhere, nil, "tar", "-xzf", filepath.Join(release, "kubectl-rbln_v"+releaseVersion+"_linux_"+runtime.GOARCH+".tar.gz"))
	g.helm(t, "push", "--plain-http", filepath.Join(release, "rbln-npu-operator-"+releaseVersion+".tgz"), "oci://"+host+"/charts")
	harness.Check(t, os.RemoveAll(clone))

	tolerate := "{tolerations: [{key: " + guideTaint + ", operator: Exists}]}"
	values := "{operator: " + tolerate + ", podDefaults: " + tolerate + ", agent: {nodeSelector: {kubernetes.io/hostname: " + cdiOffNode + "}}}"
	install := g.Command(t.Context(), g.program, "install", guideRelease, "oci://"+host+"/charts/rbln-npu-operator", "--version", releaseVersion,
		"--plain-http", "-n", harness.SystemNamespace, "--create-namespace", "--timeout=90s", "-f", "-")
	install.Dir, install.Stdin = elsewhere, strings.NewReader(values)
	if out, err := install.CombinedOutput(); err != nil {
		t.Fatalf("helm install: %v\n%s", err, out)
	}
	g.AwaitReady(t)
	ns := g.Namespace(t)
	g.claim(ns, "released", cdiOffNode)
	if pulls[cdiOffNode].Load() == 0 {
		t.Errorf("%s pulled nothing from the registry", cdiOffNode)
	}

	versions := map[string]string{"kubectl-rbln": runIn(t, elsewhere, nil, "./kubectl-rbln", "--version")}
	for _, program := range []string{"rbln-node", "rbln-controller"} {
		versions[program] = g.kubectl(t, "exec", "-n", harness.SystemNamespace, "daemonset/rbln-node", "--", program, "--version")
	}
	for program, printed := range versions {
		if !strings.HasSuffix(printed, " v"+releaseVersion+"\n") {
			t.Errorf("%s --version printed %q", program, printed)
		}
	}
	ns.Delete("released")
	g.helm(t, "uninstall", guideRelease)
}

// serveRegistry serves one registry at the same loopback address here and on each node, where
// containerd then takes plain HTTP. It counts each node's reads of blobs.
func (g *guide) serveRegistry(t *testing.T) (host string, pulls map[string]*atomic.Int32) {
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	here := httptest.NewServer(store)
	t.Cleanup(here.Close)
	host, pulls = here.Listener.Addr().String(), map[string]*atomic.Int32{}
	for _, node := range g.Nodes() {
		count := &atomic.Int32{}
		pulls[node.Name()] = count
		listener, err := node.Listen(host)
		harness.Check(t, err)
		serve(t, listener, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/blobs/") {
				count.Add(1)
			}
			store.ServeHTTP(w, r)
		})
	}
	return host, pulls
}

func serve(t *testing.T, listener net.Listener, handler http.HandlerFunc) {
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}}
	server.Start()
	t.Cleanup(server.Close)
}

// cloneOf clones a repository, with the changes to tracked files that have not been committed yet.
func cloneOf(t *testing.T, repository string) string {
	clone := t.TempDir()
	runIn(t, repository, nil, "git", "clone", "--quiet", ".", clone)
	runIn(t, clone, strings.NewReader(runIn(t, repository, nil, "git", "diff", "--binary", "HEAD")), "git", "apply", "--allow-empty")
	return clone
}

func runIn(t *testing.T, dir string, input io.Reader, program string, args ...string) string {
	t.Helper()
	var problems strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = dir, input, &problems
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", program, strings.Join(args, " "), err, out, &problems)
	}
	return string(out)
}
