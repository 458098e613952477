package tools

import (
	"context"
	"crypto/sha256"
	_ "embed" // for the pins
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// The pins are go.mod and go.sum files under other names, because a directory
// with a go.mod cannot be embedded.
var (
	//go:embed pins/etcd.mod
	etcdMod []byte
	//go:embed pins/etcd.sum
	etcdSum []byte
	//go:embed pins/containerd.mod
	containerdMod []byte
	//go:embed pins/containerd.sum
	containerdSum []byte
	//go:embed pins/containerd-1.6.mod
	oldContainerdMod []byte
	//go:embed pins/containerd-1.6.sum
	oldContainerdSum []byte
	//go:embed pins/cni.mod
	cniMod []byte
	//go:embed pins/cni.sum
	cniSum []byte
)

// The lab uses only the overlayfs snapshotter, and some others need C libraries.
const containerdTags = "no_aufs,no_btrfs,no_devmapper,no_zfs"

var (
	etcdModule          = module{name: "etcd", mod: etcdMod, sum: etcdSum, output: "etcd"}
	containerdModule    = module{name: "containerd", mod: containerdMod, sum: containerdSum, tags: containerdTags}
	oldContainerdModule = module{name: "containerd-1.6", mod: oldContainerdMod, sum: oldContainerdSum, tags: containerdTags}
	cniModule           = module{name: "cni", mod: cniMod, sum: cniSum}
)

// module is a set of programs built from the tool directives of a go.mod.
type module struct {
	name     string
	mod, sum []byte
	tags     string
	// output names a single program whose package has another name.
	output string
}

// entry names the module's place in the cache, which changes with its pins.
func (m module) entry() string {
	sum := sha256.Sum256(m.mod)
	return fmt.Sprintf("%s-%x", m.name, sum[:4])
}

func (m module) build(ctx context.Context) (string, error) {
	return cached(ctx, m.entry(), func(prefix string) error {
		defer announce("Building " + m.name + " from source")()
		bin := filepath.Join(prefix, "bin")
		if err := os.MkdirAll(bin, 0o755); err != nil {
			return err
		}
		for name, content := range map[string][]byte{"go.mod": m.mod, "go.sum": m.sum} {
			if err := os.WriteFile(filepath.Join(prefix, name), content, 0o644); err != nil {
				return err
			}
		}
		cmd := exec.CommandContext(ctx, "go", "build", "-mod=readonly", "-trimpath", "-buildvcs=false",
			"-tags="+m.tags, "-ldflags=-s -w", "-o", filepath.Join(bin, m.output), "tool")
		cmd.Dir = prefix
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
		return run(cmd)
	})
}
