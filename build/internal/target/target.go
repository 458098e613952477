// Package target says what is being built, and compiles it the same way for the image and the release.
package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

const (
	exampleRef      = "registry.example.com/team/rbln-npu-operator:v1.0.0"
	versionVariable = "rbln-npu-operator/pkg/internal/version.Version"
)

var (
	// The name package lets through paths and tags that container runtimes refuse.
	pathAndTag = regexp.MustCompile(`^[a-z0-9]+(([./_]|__|-+)[a-z0-9]+)*:\w[\w.-]*$`)
	// The version becomes part of -ldflags, which go splits at spaces and quotes.
	plainVersion = regexp.MustCompile(`^[\w.+~-]+$`)
)

// Target is an image's reference, and the version that its programs report.
type Target struct {
	Image   name.Tag
	Version string
}

// Parse reads the Makefile's IMAGE and VERSION. The version defaults to the image's tag.
func Parse(image, version string) (Target, error) {
	if image = strings.TrimSpace(image); image == "" {
		return Target{}, errors.New("IMAGE is not set: give a reference such as IMAGE=" + exampleRef)
	}
	tag, err := name.NewTag(image, name.WithDefaultTag(""))
	if err != nil || !pathAndTag.MatchString(tag.RepositoryStr()+":"+tag.TagStr()) {
		return Target{}, fmt.Errorf("IMAGE %q is not valid: it needs a lower-case repository and a tag, "+
			"with no scheme or digest, such as %s", image, exampleRef)
	}
	if version = cmp.Or(strings.TrimSpace(version), tag.TagStr()); !plainVersion.MatchString(version) {
		return Target{}, fmt.Errorf("VERSION %q may hold only letters, digits and . _ + ~ -", version)
	}
	return Target{Image: tag, Version: version}, nil
}

// Compile builds programs of the module in the working directory into dir. Keep dir, because go does
// not link a program again that is already up to date there.
func (t Target) Compile(ctx context.Context, system, arch, dir string, programs ...string) error {
	fmt.Printf("Compiling for %s/%s\n", system, arch)
	args := []string{
		"build", "-trimpath", "-buildvcs=false",
		// gRPC's debug pages use text/template, which makes the linker keep every exported method of
		// every type: a third of the agent's file, and of its resident memory.
		"-tags", "grpcnotrace",
		"-ldflags", "-s -w -X " + versionVariable + "=" + t.Version,
		"-o", dir + "/",
	}
	for _, program := range programs {
		args = append(args, "./cmd/"+program)
	}
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+arch, "GOAMD64=v1", "GOARM64=v8.0")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("compile for %s/%s: %w", system, arch, err)
	}
	return nil
}

// List splits a setting at commas and spaces, and gives the defaults for an empty one.
func List(text string, defaults ...string) []string {
	if items := strings.Fields(strings.ToLower(strings.ReplaceAll(text, ",", " "))); len(items) > 0 {
		return items
	}
	return defaults
}
