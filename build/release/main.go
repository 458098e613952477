// Command release packages the chart, with an image as its default, the kubectl plugin and the manual.
// Run it from the module's root, as "make release" does. The same source gives the same bytes.
package main

import (
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"rbln-npu-operator/build/internal/target"
)

const plugin = "kubectl-rbln"

var allPlatforms = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"}

func main() {
	image := flag.String("image", "", "the reference of the chart's default image, with a tag")
	version := flag.String("version", "", "the version of the chart and the plugin (default: the tag)")
	platforms := flag.String("platforms", "", "the plugin's platforms (default: "+strings.Join(allPlatforms, ",")+")")
	url := flag.String("url", "", "the address below which the release's files will be published, for the krew manifest")
	dist := flag.String("dist", "dist", "directory for the programs and for release/")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *image, *version, *platforms, *url, *dist)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, image, version, platforms, url, dist string) error {
	t, err := target.Parse(image, version)
	if err != nil {
		return err
	}
	wanted := target.List(platforms, allPlatforms...)
	for _, platform := range wanted {
		if !slices.Contains(allPlatforms, platform) {
			return fmt.Errorf("PLATFORMS has %q: choose among %s", platform, strings.Join(allPlatforms, ", "))
		}
	}
	name, chart, err := packChart(t)
	if err != nil {
		return fmt.Errorf("package the chart: %w", err)
	}
	manual, err := packManual()
	if err != nil {
		return fmt.Errorf("package the manual: %w", err)
	}
	release := files{name: chart, chartName + "-manual-" + chartVersion(t.Version) + ".tar.gz": manual}
	var archives []krewPlatform
	for _, platform := range wanted {
		system, arch, _ := strings.Cut(platform, "/")
		name := fmt.Sprintf("%s_%s_%s_%s.tar.gz", plugin, t.Version, system, arch)
		if release[name], err = packPlugin(ctx, t, system, arch, dist); err != nil {
			return err
		}
		archives = append(archives, newKrewPlatform(system, arch, url, name, release[name]))
	}
	if release[krewFile], err = krewManifest(t.Version, archives); err != nil {
		return fmt.Errorf("write the krew manifest: %w", err)
	}
	return write(filepath.Join(dist, "release"), release)
}

func packPlugin(ctx context.Context, t target.Target, system, arch, dist string) ([]byte, error) {
	dir := filepath.Join(dist, system+"-"+arch)
	if err := t.Compile(ctx, system, arch, dir, plugin); err != nil {
		return nil, err
	}
	content := files{}
	for _, path := range []string{filepath.Join(dir, plugin), "LICENSE"} {
		var err error
		if content[filepath.Base(path)], err = os.ReadFile(path); err != nil {
			return nil, err
		}
	}
	return content.pack(plugin)
}

// write replaces the last release, so that the checksums cover every file beside them.
func write(dir string, release files) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, name := range slices.Sorted(maps.Keys(release)) {
		if err := os.WriteFile(filepath.Join(dir, name), release[name], 0o644); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(release[name]), name)
		fmt.Println("Wrote", filepath.Join(dir, name))
	}
	return os.WriteFile(filepath.Join(dir, "SHA256SUMS"), sums, 0o644)
}
