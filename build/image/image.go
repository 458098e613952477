package main

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"rbln-npu-operator/build/internal/target"
)

var (
	programs = []string{"rbln-controller", "rbln-hook", "rbln-node"}
	// epoch stands for every time in the image, to make its bytes reproducible.
	epoch = time.Unix(0, 0).UTC()
)

// builder makes images from the module in the working directory.
type builder struct {
	target.Target
	dist string
}

// packer turns a tar archive into a layer.
type packer func(archive []byte) (v1.Layer, error)

// plainLayer suits a local import, which compression would only slow down.
func plainLayer(archive []byte) (v1.Layer, error) {
	return static.NewLayer(archive, types.OCIUncompressedLayer), nil
}

func gzipLayer(archive []byte) (v1.Layer, error) {
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}

func (b builder) image(ctx context.Context, arch string, pack packer) (v1.Image, error) {
	dir := filepath.Join(b.dist, "linux-"+arch)
	if err := b.Compile(ctx, "linux", arch, dir, programs...); err != nil {
		return nil, err
	}
	archive, err := rootFS(dir)
	if err != nil {
		return nil, fmt.Errorf("archive %s: %w", dir, err)
	}
	layer, err := pack(archive)
	if err != nil {
		return nil, fmt.Errorf("make a layer of %s: %w", dir, err)
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, b.config(arch))
	if err != nil {
		return nil, fmt.Errorf("configure the image: %w", err)
	}
	return mutate.AppendLayers(base, layer)
}

func (b builder) config(arch string) *v1.ConfigFile {
	return &v1.ConfigFile{
		OS:           "linux",
		Architecture: arch,
		Created:      v1.Time{Time: epoch},
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			// Numeric, so that the kubelet can verify runAsNonRoot.
			User: "65532:65532",
			Env:  []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
			Labels: map[string]string{
				"org.opencontainers.image.title":       "rbln-npu-operator",
				"org.opencontainers.image.description": "Kubernetes driver and operator for Rebellions NPUs",
				"org.opencontainers.image.licenses":    "Apache-2.0",
				"org.opencontainers.image.version":     b.Version,
			},
		},
	}
}

// rootFS returns the image's files as a tar archive.
func rootFS(programDir string) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, dir := range []tar.Header{{Name: "tmp/", Mode: 0o1777}, {Name: "usr/", Mode: 0o755}, {Name: "usr/bin/", Mode: 0o755}} {
		dir.Typeflag, dir.ModTime = tar.TypeDir, epoch
		if err := w.WriteHeader(&dir); err != nil {
			return nil, err
		}
	}
	for _, program := range programs {
		content, err := os.ReadFile(filepath.Join(programDir, program))
		if err != nil {
			return nil, err
		}
		header := tar.Header{Typeflag: tar.TypeReg, Name: "usr/bin/" + program, Mode: 0o755, Size: int64(len(content)), ModTime: epoch}
		if err := w.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := w.Write(content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}
