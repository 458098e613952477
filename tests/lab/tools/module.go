package tools

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// pins holds go.mod and go.sum files under other names, because a directory with a go.mod cannot be embedded.
//
//go:embed pins
var pins embed.FS

// The lab uses only the overlayfs snapshotter, and some others need C libraries.
const containerdTags = "no_aufs,no_btrfs,no_devmapper,no_zfs"

var (
	etcdModule          = module{name: "etcd", output: "etcd"}
	containerdModule    = module{name: "containerd", tags: containerdTags}
	oldContainerdModule = module{name: "containerd-1.6", tags: containerdTags}
	cniModule           = module{name: "cni"}
)

// kubernetesModule stamps the programs with their release, which decides their default feature gates.
func kubernetesModule(v *version.Version) module {
	const stamp = "-X k8s.io/component-base/version."
	return module{
		name:    fmt.Sprintf("kubernetes-%d.%d", v.Major(), v.Minor()),
		ldflags: fmt.Sprintf("%[1]sgitVersion=v%[2]s %[1]sgitMajor=%[3]d %[1]sgitMinor=%[4]d", stamp, v, v.Major(), v.Minor()),
	}
}

// module is a set of programs built from the tool directives of a go.mod.
type module struct {
	// name is that of its two files in pins/.
	name    string
	tags    string
	ldflags string
	// toolchain is set for a module that needs a later Go than this project. The go command fetches it.
	toolchain string
	// output names a single program whose package has another name.
	output string
}

func (m module) pin(extension string) []byte {
	content, err := pins.ReadFile("pins/" + m.name + extension)
	if err != nil {
		panic(err) // Every module's name is a constant of this package.
	}
	return content
}

// entry names the module's place in the cache, which changes with its pins.
func (m module) entry() string {
	sum := sha256.Sum256(m.pin(".mod"))
	return fmt.Sprintf("%s-%x", m.name, sum[:4])
}

// goCommand runs in dir, which has the module's go.mod.
func (m module) goCommand(ctx context.Context, dir string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	if m.toolchain != "" {
		cmd.Env = append(cmd.Env, "GOTOOLCHAIN="+m.toolchain)
	}
	return cmd
}

func (m module) build(ctx context.Context) (string, error) {
	return Cached(ctx, m.entry(), func(prefix string) error {
		defer announce("Building " + m.name + " from source")()
		bin := filepath.Join(prefix, "bin")
		if err := os.MkdirAll(bin, 0o755); err != nil {
			return err
		}
		for _, extension := range []string{".mod", ".sum"} {
			if err := os.WriteFile(filepath.Join(prefix, "go"+extension), m.pin(extension), 0o644); err != nil {
				return err
			}
		}
		return Run(m.goCommand(ctx, prefix, "build", "-mod=readonly", "-trimpath", "-buildvcs=false",
			"-tags="+m.tags, "-ldflags=-s -w "+m.ldflags, "-o", filepath.Join(bin, m.output), "tool"))
	})
}

// source returns the top directory of the Go module that has a package. bin is what build has returned.
func (m module) source(ctx context.Context, bin, pkg string) (string, error) {
	// Unlike `go list -m`, this fetches the source again if the module cache has been cleaned.
	dir, err := m.goCommand(ctx, filepath.Dir(bin), "list", "-mod=readonly", "-f={{.Module.Dir}}", pkg).Output()
	if err != nil {
		return "", fmt.Errorf("find the source of %s: %w", pkg, err)
	}
	return strings.TrimSpace(string(dir)), nil
}
