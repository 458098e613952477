package tools

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// ReleasedCommit is the last release of this project, from which users upgrade.
const ReleasedCommit = "640359d"

// ErrNoHistory means that the source tree is a shallow clone or an archive.
var ErrNoHistory = errors.New("the git history does not have the released commit " + ReleasedCommit + ": run `git fetch --unshallow` in a clone")

// Released returns a source tree of the released commit, whose dist/image.tar is its image under that name.
// repository is the top of this source tree.
func Released(ctx context.Context, repository, image string) (tree string, err error) {
	if exec.CommandContext(ctx, "git", "-C", repository, "cat-file", "-e", ReleasedCommit+"^{commit}").Run() != nil {
		return "", ErrNoHistory
	}
	bin, err := cached(ctx, "released-"+ReleasedCommit, func(prefix string) error {
		defer announce("Building the image of commit " + ReleasedCommit)()
		if err := os.MkdirAll(prefix, 0o755); err != nil {
			return err
		}
		archive := filepath.Join(prefix, "source.tar")
		build := exec.CommandContext(ctx, "go", "run", "./build/image", "-image", image)
		build.Dir, build.Env = prefix, append(os.Environ(), "GOWORK=off")
		for _, step := range []*exec.Cmd{
			exec.CommandContext(ctx, "git", "-C", repository, "archive", "--output", archive, ReleasedCommit),
			exec.CommandContext(ctx, "tar", "-x", "-f", archive, "-C", prefix),
			build,
		} {
			if err := run(step); err != nil {
				return fmt.Errorf("build the released commit: %w", err)
			}
		}
		return nil
	})
	return filepath.Dir(bin), err
}
