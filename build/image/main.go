// Command image builds the project's container image, with no Docker and no
// base image. Run it from the module's root, as "make image" and "make push" do.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/renameio/v2"
)

const exampleRef = "registry.example.com/team/rbln-npu-operator:v1.0.0"

var (
	pushedArchitectures = []string{"amd64", "arm64"}

	// The name package lets through paths and tags that container runtimes refuse.
	pathAndTag = regexp.MustCompile(`^[a-z0-9]+(([./_]|__|-+)[a-z0-9]+)*:\w[\w.-]*$`)
	// The version becomes part of -ldflags, which go splits at spaces and quotes.
	plainVersion = regexp.MustCompile(`^[\w.+~-]+$`)
)

func main() {
	image := flag.String("image", "", "the image's reference, with a tag")
	version := flag.String("version", "", "the version that the programs report (default: the tag)")
	dist := flag.String("dist", "dist", "directory for the programs and image.tar")
	push := flag.Bool("push", false, "push for amd64 and arm64 instead of writing image.tar")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *image, *version, *dist, *push)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, image, version, dist string, push bool) error {
	tag, err := parseImage(image)
	if err != nil {
		return err
	}
	if version == "" {
		version = tag.TagStr()
	}
	if !plainVersion.MatchString(version) {
		return fmt.Errorf("VERSION %q may hold only letters, digits and . _ + ~ -", version)
	}
	b := builder{version: version, dist: dist}
	if push {
		return pushIndex(ctx, b, tag)
	}
	return writeTar(ctx, b, tag)
}

func parseImage(image string) (name.Tag, error) {
	image = strings.TrimSpace(image)
	if image == "" {
		return name.Tag{}, errors.New("IMAGE is not set: give a reference such as IMAGE=" + exampleRef)
	}
	tag, err := name.NewTag(image, name.WithDefaultTag(""))
	if err != nil || !pathAndTag.MatchString(tag.RepositoryStr()+":"+tag.TagStr()) {
		return name.Tag{}, fmt.Errorf("IMAGE %q is not valid: it needs a lower-case repository and a tag, "+
			"with no scheme or digest, such as %s", image, exampleRef)
	}
	return tag, nil
}

// writeTar replaces image.tar in one step, so that no reader sees half of it.
func writeTar(ctx context.Context, b builder, tag name.Tag) error {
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

func pushIndex(ctx context.Context, b builder, tag name.Tag) error {
	var index v1.ImageIndex = empty.Index
	for _, arch := range pushedArchitectures {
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
