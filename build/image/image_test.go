package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

const testRef = "example.com/rbln/operator:v1.2.3"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o755))
}

// enterModule moves to a new module whose programs print their name and version.
func enterModule(t *testing.T) {
	t.Helper()
	t.Chdir(t.TempDir())
	write(t, "go.mod", "module rbln-npu-operator\ngo 1.26\n")
	write(t, "pkg/internal/version/version.go", "package version\nvar Version = `dev`\n")
	write(t, "pkg/cli/cli.go", "package cli\nimport `rbln-npu-operator/pkg/internal/version`\nfunc Run(name string) { print(name, ` `, version.Version) }\n")
	for _, program := range programs {
		write(t, "cmd/"+program+"/main.go", "package main\nimport `rbln-npu-operator/pkg/cli`\nfunc main() { cli.Run(`"+program+"`) }\n")
	}
}

// checkImage checks what every image shares, and returns its programs by path.
func checkImage(t *testing.T, image v1.Image, arch, version string) map[string]string {
	t.Helper()
	config, err := image.ConfigFile()
	must(t, err)
	if config.OS != "linux" || config.Architecture != arch || config.Config.User != "65532:65532" ||
		config.Config.Labels["org.opencontainers.image.version"] != version ||
		!strings.Contains(strings.Join(config.Config.Env, " "), ":/usr/bin:") {
		t.Errorf("config for %s, version %s = %+v", arch, version, config)
	}
	content := mutate.Extract(image)
	defer content.Close()
	files := map[string]string{}
	for r := tar.NewReader(content); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		if header.Mode&0o005 != 0o005 {
			t.Errorf("%s has mode %o, which shuts the image's user out", header.Name, header.Mode)
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		program, err := io.ReadAll(r)
		must(t, err)
		files[header.Name] = string(program)
		e, err := elf.NewFile(bytes.NewReader(program))
		must(t, err)
		if want := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]; e.Machine != want {
			t.Errorf("%s is for %v, want %v", header.Name, e.Machine, want)
		}
		if e.Section(".interp") != nil || e.Section(".symtab") != nil {
			t.Errorf("%s is not static and stripped", header.Name)
		}
	}
	if len(files) != 3 || files["usr/bin/rbln-hook"] == "" || files["usr/bin/rbln-node"] == "" || files["usr/bin/rbln-controller"] == "" {
		t.Fatalf("the image has %d files, want the three programs in /usr/bin", len(files))
	}
	return files
}

func TestTarHoldsWorkingProgramsUnderTheGivenName(t *testing.T) {
	enterModule(t)
	for _, tc := range []struct{ ref, version, want string }{
		{testRef, "", "v1.2.3"},
		{"docker.io/team/operator:dev", "2.0.0+build.1", "2.0.0+build.1"},
	} {
		must(t, run(t.Context(), tc.ref, tc.version, "dist"))
		open := func() (io.ReadCloser, error) { return os.Open("dist/image.tar") }
		manifest, err := tarball.LoadManifest(open)
		must(t, err)
		if len(manifest) != 1 || !slices.Equal(manifest[0].RepoTags, []string{tc.ref}) {
			t.Errorf("manifest = %+v, want one image named %s", manifest, tc.ref)
		}
		image, err := tarball.Image(open, nil)
		must(t, err)
		for path, content := range checkImage(t, image, runtime.GOARCH, tc.want) {
			program := filepath.Join(t.TempDir(), "program")
			write(t, program, content)
			out, err := exec.Command(program).CombinedOutput()
			if want := filepath.Base(path) + " " + tc.want; err != nil || string(out) != want {
				t.Errorf("%s printed %q (%v), want %q", path, out, err, want)
			}
		}
	}
}

func TestTarIsReproducible(t *testing.T) {
	build := func() []byte {
		enterModule(t)
		must(t, run(t.Context(), testRef, "", "dist"))
		content, err := os.ReadFile("dist/image.tar")
		must(t, err)
		return content
	}
	if first, second := build(), build(); !bytes.Equal(first, second) {
		t.Error("the same source in two directories gave different bytes")
	}
}

func TestPushUsesDockerCredentialsAndCoversBothArchitectures(t *testing.T) {
	enterModule(t)
	backend := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "user" || password != "password" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	defer server.Close()
	host := server.Listener.Addr().String()
	ref := host + "/rbln/operator:v1"
	dockerConfig := filepath.Join(t.TempDir(), "config.json")
	t.Setenv("DOCKER_CONFIG", filepath.Dir(dockerConfig))

	write(t, dockerConfig, "{}")
	if err := run(t.Context(), ref, "", "dist", "amd64", "arm64"); err == nil || !strings.Contains(err.Error(), "401") {
		t.Fatalf("push without credentials: %v, want the registry's refusal", err)
	}
	write(t, dockerConfig, fmt.Sprintf(`{"auths": {%q: {"username": "user", "password": "password"}}}`, host))
	must(t, run(t.Context(), ref, "", "dist", "amd64", "arm64"))

	tag, err := name.NewTag(ref)
	must(t, err)
	for _, arch := range []string{"amd64", "arm64"} {
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}),
			remote.WithAuth(&authn.Basic{Username: "user", Password: "password"}))
		must(t, err)
		must(t, validate.Image(image))
		checkImage(t, image, arch, "v1")
	}
}

func TestBadInputIsRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, tc := range []struct{ image, version, want string }{
		{"", "", "IMAGE is not set"},
		{" ", "", "IMAGE is not set"},
		{"example.com/operator", "", "is not valid"},
		{"example.com:5000/operator", "", "is not valid"},
		{"example.com/operator:", "", "is not valid"},
		{"example.com/operator:-v1", "", "is not valid"},
		{"example.com/Operator:v1", "", "is not valid"},
		{"example.com//operator:v1", "", "is not valid"},
		{"https://example.com/operator:v1", "", "is not valid"},
		{"example.com/operator@sha256:" + strings.Repeat("0", 64), "", "is not valid"},
		{testRef, "1.0 beta", "VERSION"},
		{testRef, "", "compile for linux"}, // there is no source here
	} {
		if err := run(t.Context(), tc.image, tc.version, "dist"); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("IMAGE=%q VERSION=%q: %v, want an error with %q", tc.image, tc.version, err, tc.want)
		}
	}
	if _, err := os.Stat("dist/image.tar"); err == nil {
		t.Error("a failed build left dist/image.tar")
	}
}
