// Command image builds the project's container image, with no Docker and no
// base image. Run it from the module's root, as "make image" and "make push" do.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/renameio/v2"

	"rbln-npu-operator/build/internal/target"
)

func main() {
	image := flag.String("image", "", "the image's reference, with a tag")
	version := flag.String("version", "", "the version that the programs report (default: the tag)")
	dist := flag.String("dist", "dist", "directory for the programs and image.tar")
	push := flag.Bool("push", false, "push instead of writing image.tar")
	arch := flag.String("arch", "", "the architectures to push (default: amd64,arm64)")
	flag.Parse()
	var pushed []string
	if *push {
		pushed = target.List(*arch, "amd64", "arm64")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *image, *version, *dist, pushed...)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

// run writes image.tar or, if it is given architectures, pushes those.
func run(ctx context.Context, image, version, dist string, pushed ...string) error {
	t, err := target.Parse(image, version)
	if err != nil {
		return err
	}
	b := builder{Target: t, dist: dist}
	if len(pushed) > 0 {
		return pushIndex(ctx, b, pushed)
	}
	return writeTar(ctx, b)
}

// writeTar replaces image.tar in one step, so that no reader sees half of it.
func writeTar(ctx context.Context, b builder) error {
	tag := b.Image
	image, err := b.image(ctx, runtime.GOARCH, plainLayer)
	if err != nil {
		return err
	}
	path := filepath.Join(b.dist, "image.tar")
	out, err := renameio.NewPendingFile(path, renameio.WithTempDir(b.dist), renameio.WithPermissions(0o644))
	if err != nil {
		return fmt.Errorf("create %s: %w", path, err)
	}
	defer func() { _ = out.Cleanup() }()
	if err := tarball.Write(tag, image, out); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if err := out.CloseAtomicallyReplace(); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	fmt.Printf("Wrote %s: %s for linux/%s\n", path, tag, runtime.GOARCH)
	return nil
}

func pushIndex(ctx context.Context, b builder, architectures []string) error {
	tag := b.Image
	var index v1.ImageIndex = empty.Index
	for _, arch := range architectures {
		image, err := b.image(ctx, arch, gzipLayer)
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        image,
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
	}
	digest, err := index.Digest()
	if err != nil {
		return fmt.Errorf("assemble the index: %w", err)
	}
	if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("push %s (credentials come from Docker's config.json): %w", tag, err)
	}
	fmt.Printf("Pushed %s@%s\n", tag, digest)
	return nil
}
