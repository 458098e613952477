package tools

import (
	"context"
	"os"
	"os/exec"
	"path"
	"path/filepath"
)

// BuildOwn puts programs of this project into a directory. The working directory must be inside the module.
// It keeps the last build of each in the cache, where the go command links it again only if its source has changed.
func BuildOwn(ctx context.Context, dir string, packages ...string) error {
	cache, err := CacheDir()
	if err != nil {
		return err
	}
	built := filepath.Join(cache, "own-programs")
	for _, needed := range []string{built, dir} {
		if err := os.MkdirAll(needed, 0o755); err != nil {
			return err
		}
	}
	// Another checkout could otherwise replace a program between its build and its copy.
	held, err := lock(ctx, built+".lock")
	if err != nil {
		return err
	}
	defer func() { _ = held.Close() }()

	build := exec.CommandContext(ctx, "go", append([]string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", built + "/"}, packages...)...)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if err := run(build); err != nil {
		return err
	}
	for _, name := range packages {
		program, err := os.ReadFile(filepath.Join(built, path.Base(name)))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, path.Base(name)), program, 0o755); err != nil {
			return err
		}
	}
	return nil
}
