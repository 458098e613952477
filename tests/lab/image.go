package lab

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	_ "embed" // for dlopenSource
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"rbln-npu-operator/tests/lab/internal/linked"
	"rbln-npu-operator/tests/lab/probe"
)

const (
	// ProbeImage is on every node. Its entry point is npu-probe: see package probe.
	ProbeImage = "example.com/rbln/npu-probe:1"
	pauseImage = "example.com/rbln/pause:1"
	imagesFile = "images.tar"
)

//go:embed c/npu-dlopen.c
var dlopenSource string

// ImportImage loads an image archive, in Docker's or the OCI format, on every node.
func (c *Cluster) ImportImage(ctx context.Context, archive string) error {
	return c.eachNode(ctx, func(n *Node, ctx context.Context) error { return n.importImage(ctx, archive) })
}

func (n *Node) importImage(ctx context.Context, archive string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	command := []string{"ctr", "images", "import", "-"}
	if _, err := capture(command, func(stdout, stderr io.Writer) error { return n.Stream(ctx, file, stdout, stderr, command...) }); err != nil {
		return fmt.Errorf("import %s on %s: %w", archive, n.Name(), err)
	}
	return nil
}

// ImportPrograms loads on every node an image that has a directory's static programs on its PATH.
// It runs as the user nobody.
func (c *Cluster) ImportPrograms(ctx context.Context, reference, dir string) error {
	programs, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	files := map[string]string{}
	for _, program := range programs {
		files["usr/bin/"+program.Name()] = path.Join(dir, program.Name())
	}
	layer, err := layerOf(files)
	if err != nil {
		return err
	}
	image, err := imageOf(v1.Config{User: "65534:65534"}, layer)
	if err != nil {
		return err
	}
	tag, err := name.NewTag(reference)
	if err != nil {
		return err
	}
	archive := c.path("programs.tar")
	if err := tarball.WriteToFile(archive, tag, image); err != nil {
		return err
	}
	return c.ImportImage(ctx, archive)
}

// Probe reports what a running container of ProbeImage sees.
func (c *Cluster) Probe(ctx context.Context, namespace, pod, container string) (probe.Report, error) {
	var report probe.Report
	out, err := c.Exec(ctx, namespace, pod, container, "npu-probe", "json")
	if err == nil {
		err = json.Unmarshal([]byte(out), &report)
	}
	return report, err
}

// writeImages builds ProbeImage and the pause image, which share their one layer.
func (c *Cluster) writeImages(ctx context.Context) error {
	files, err := c.probeFiles(ctx)
	if err != nil {
		return err
	}
	layer, err := layerOf(files)
	if err != nil {
		return err
	}
	images := imageSet{}
	for reference, entrypoint := range map[string][]string{ProbeImage: {"npu-probe"}, pauseImage: {"npu-probe", "pause"}} {
		if err := images.add(reference, entrypoint, layer); err != nil {
			return err
		}
	}
	return tarball.MultiWriteToFile(c.path(imagesFile), images)
}

type imageSet map[name.Tag]v1.Image

func (s imageSet) add(reference string, entrypoint []string, layers ...v1.Layer) error {
	tag, err := name.NewTag(reference)
	if err != nil {
		return err
	}
	s[tag], err = imageOf(v1.Config{Entrypoint: entrypoint}, layers...)
	return err
}

func imageOf(config v1.Config, layers ...v1.Layer) (v1.Image, error) {
	config.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: config})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layers...)
}

// probeFiles maps the paths of the image's files to their sources.
func (c *Cluster) probeFiles(ctx context.Context) (map[string]string, error) {
	dlopen := c.path("bin", "npu-dlopen")
	// Linking to all of glibc's parts brings them into the image, as any real one has them.
	cc := exec.CommandContext(ctx, "cc", "-o", dlopen, "-x", "c", "-", "-Wl,--no-as-needed", "-ldl", "-lm", "-lpthread", "-lrt")
	cc.Stdin = strings.NewReader(dlopenSource)
	if _, err := output(cc); err != nil {
		return nil, fmt.Errorf("the lab needs a C compiler with glibc's headers: %w", err)
	}
	libraries, err := linked.Libraries(ctx, dlopen)
	if err != nil {
		return nil, err
	}
	files := map[string]string{"usr/bin/npu-probe": c.path("bin", "npu-probe"), "usr/bin/npu-dlopen": dlopen}
	for _, library := range libraries {
		files["usr"+strings.TrimPrefix(library, "/usr")] = library
	}
	return files, nil
}

// layerOf packs files in the layout of today's distributions.
func layerOf(files map[string]string) (v1.Layer, error) {
	headers := map[string]*tar.Header{"tmp": {Typeflag: tar.TypeDir, Mode: 0o1777}}
	for _, dir := range linked.MergedDirs {
		headers[dir] = &tar.Header{Typeflag: tar.TypeSymlink, Linkname: "usr/" + dir, Mode: 0o777}
		headers["usr/"+dir] = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
	}
	contents := map[string][]byte{}
	for file, source := range files {
		data, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		contents[file], headers[file] = data, &tar.Header{Typeflag: tar.TypeReg, Mode: 0o755, Size: int64(len(data))}
		for dir := path.Dir(file); dir != "."; dir = path.Dir(dir) {
			headers[dir] = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
		}
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, file := range slices.Sorted(maps.Keys(headers)) {
		headers[file].Name = file
		if err := w.WriteHeader(headers[file]); err != nil {
			return nil, err
		}
		if _, err := w.Write(contents[file]); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return layerFromTar(archive.Bytes())
}

func layerFromTar(archive []byte) (v1.Layer, error) {
	// The layer only goes to this machine's nodes, so compression would only slow it down.
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive)), nil
	}, tarball.WithCompressedCaching, tarball.WithCompressionLevel(gzip.NoCompression))
}
