package tools

import (
	"context"
	"os"
	"os/exec"
	"path"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Prebuilt returns the directory that LAB_PROGRAMS names, or nothing. It has this project's programs, built beforehand
// for a machine that is too slow to compile them.
func Prebuilt() string { return os.Getenv("LAB_PROGRAMS") }

// BuildOwn puts programs of this project into a directory. The working directory must be inside the module.
// It keeps the last build of each in the cache, where the go command links it again only if its source has changed.
func BuildOwn(ctx context.Context, dir string, packages ...string) error {
	if Prebuilt() != "" {
		return copyPrograms(Prebuilt(), dir, packages)
	}
	cache, err := CacheDir()
	if err != nil {
		return err
	}
	built := filepath.Join(cache, "own-programs")
	if err := os.MkdirAll(built, 0o755); err != nil {
		return err
	}
	// Another checkout could otherwise replace a program between its build and its copy.
	held, err := lock(ctx, built+".lock")
	if err != nil {
		return err
	}
	defer func() { _ = held.Close() }()

	build := exec.CommandContext(ctx, "go", append([]string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", built + "/"}, packages...)...)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if err := Run(build); err != nil {
		return err
	}
	return copyPrograms(built, dir, packages)
}

func copyPrograms(from, to string, packages []string) error {
	if err := os.MkdirAll(to, 0o755); err != nil {
		return err
	}
	for _, name := range packages {
		program, err := os.ReadFile(filepath.Join(from, path.Base(name)))
		if err != nil {
			return err
		}
		// Renaming also replaces a program that is running.
		if err := renameio.WriteFile(filepath.Join(to, path.Base(name)), program, 0o755); err != nil {
			return err
		}
	}
	return nil
}
