package tools

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Prometheus returns a directory with prometheus and promtool: that of the prometheus on PATH, or
// else the distribution's package, unpacked. Installing that would start a service.
func Prometheus(ctx context.Context) (dir string, err error) {
	if installed, err := exec.LookPath("prometheus"); err == nil {
		return filepath.Dir(installed), nil
	}
	return Cached(ctx, "prometheus-deb", func(prefix string) error {
		defer announce("Fetching the package prometheus")()
		if err := os.MkdirAll(prefix, 0o755); err != nil {
			return err
		}
		// Later releases of Debian have promtool in a package of its own.
		packages := []string{"prometheus"}
		if out, _ := exec.CommandContext(ctx, "apt-cache", "show", "promtool").Output(); len(out) > 0 {
			packages = append(packages, "promtool")
		}
		download := exec.CommandContext(ctx, "apt-get", append([]string{"download"}, packages...)...)
		download.Dir = prefix
		if err := Run(download); err != nil {
			return fmt.Errorf("run `apt-get update`, or put prometheus and promtool on PATH: %w", err)
		}
		archives, err := os.ReadDir(prefix)
		if err != nil {
			return err
		}
		for _, archive := range archives {
			path := filepath.Join(prefix, archive.Name())
			if err := Run(exec.CommandContext(ctx, "dpkg-deb", "--extract", path, prefix)); err != nil {
				return err
			}
			if err := os.Remove(path); err != nil {
				return err
			}
		}
		return os.Symlink("usr/bin", filepath.Join(prefix, "bin"))
	})
}
