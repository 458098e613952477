package tools

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

// ReleasedCommit is the last release of this project, from which users upgrade.
const ReleasedCommit = "640359d"

// ReleasedImageName is the name of that release's image in the lab.
const ReleasedImageName = "example.com/rbln/rbln-npu-operator:released"

// ErrNoHistory means that the source tree is a shallow clone or an archive.
var ErrNoHistory = errors.New("the git history does not have the released commit " + ReleasedCommit + ": run `git fetch --unshallow` in a clone")

// ReleasedSource returns the source tree of the released commit. repository is the top of this source tree.
func ReleasedSource(ctx context.Context, repository string) (tree string, err error) {
	if exec.CommandContext(ctx, "git", "-C", repository, "cat-file", "-e", ReleasedCommit+"^{commit}").Run() != nil {
		return "", ErrNoHistory
	}
	bin, err := Cached(ctx, "released-"+ReleasedCommit, func(prefix string) error {
		if err := os.MkdirAll(prefix, 0o755); err != nil {
			return err
		}
		archive := filepath.Join(prefix, "source.tar")
		if err := Run(exec.CommandContext(ctx, "git", "-C", repository, "archive", "--output", archive, ReleasedCommit)); err != nil {
			return err
		}
		return Run(exec.CommandContext(ctx, "tar", "-x", "-f", archive, "-C", prefix))
	})
	return filepath.Dir(bin), err
}

// ReleasedImage returns an archive with the image of the released commit, under the name ReleasedImageName.
func ReleasedImage(ctx context.Context, repository string) (archive string, err error) {
	tree, err := ReleasedSource(ctx, repository)
	if err != nil {
		return "", err
	}
	bin, err := Cached(ctx, "released-image-"+ReleasedCommit, func(prefix string) error {
		defer announce("Building the image of commit " + ReleasedCommit)()
		build := exec.CommandContext(ctx, "go", "run", "./build/image", "-image", ReleasedImageName)
		build.Dir, build.Env = tree, append(os.Environ(), "GOWORK=off")
		if err := Run(build); err != nil {
			return err
		}
		return os.Rename(filepath.Join(tree, "dist"), prefix)
	})
	return filepath.Join(filepath.Dir(bin), "image.tar"), err
}

var yamlBlock = regexp.MustCompile("(?ms)^```yaml\n(.*?)^```$")

// YAMLBlocks returns the examples in a page of the docs.
func YAMLBlocks(page []byte) (blocks []string) {
	for _, match := range yamlBlock.FindAllSubmatch(page, -1) {
		blocks = append(blocks, string(match[1]))
	}
	return blocks
}
