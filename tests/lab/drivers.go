package lab

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"rbln-npu-operator/tests/lab/internal/linked"
	"rbln-npu-operator/tests/lab/internal/standin"
	"rbln-npu-operator/tests/sim"
)

// DriverRelease describes stand-ins for one version of the vendor's driver and rbln-smd images.
type DriverRelease struct {
	Version string
	// Broken makes the module fail to load.
	Broken bool
	// KeepsState makes the image one of the newer kind, which can start over a module that it has loaded.
	KeepsState bool
	// KernelModule, if set, is a file that the driver image loads into the real kernel, in place of the simulated module.
	// SMI is then the rbln-smi that goes with it.
	KernelModule, SMI string
	// DriverImages and SMDImage are the references under which nodes get the images.
	DriverImages []string
	SMDImage     string
}

// ImportDrivers builds the releases' images and loads them on every node.
func (c *Cluster) ImportDrivers(ctx context.Context, releases ...DriverRelease) error {
	work, err := os.MkdirTemp(c.dir, "drivers-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	driverBase, err := c.driverBase(ctx)
	if err != nil {
		return err
	}
	smdBase, err := layerOf(map[string]string{standin.SMDProgram[1:]: c.path("bin", "stand-in")})
	if err != nil {
		return err
	}
	images := imageSet{}
	for _, release := range releases {
		driver, driverErr := release.layer(filepath.Join(work, release.Version, "driver"), release.installDriver)
		smd, smdErr := release.layer(filepath.Join(work, release.Version, "smd"), release.installKernelModule)
		if err := errors.Join(driverErr, smdErr); err != nil {
			return fmt.Errorf("build the images of driver %s: %w", release.Version, err)
		}
		for _, reference := range release.DriverImages {
			if err := images.add(reference, []string{standin.DriverProgram, "init"}, driverBase, driver); err != nil {
				return err
			}
		}
		if err := images.add(release.SMDImage, []string{standin.SMDProgram}, smdBase, smd); err != nil {
			return err
		}
	}
	archive := filepath.Join(work, imagesFile)
	if err := tarball.MultiWriteToFile(archive, images); err != nil {
		return err
	}
	return c.ImportImage(ctx, archive)
}

// driverBase has the entry point, and no more than probes and hooks are known to find in the real image.
func (c *Cluster) driverBase(ctx context.Context) (v1.Layer, error) {
	files := map[string]string{standin.DriverProgram[1:]: c.path("bin", "stand-in")}
	for _, name := range []string{"sh", "rm"} {
		program, err := exec.LookPath(name)
		if err != nil {
			return nil, err
		}
		libraries, err := linked.Libraries(ctx, program)
		if err != nil {
			return nil, err
		}
		files["usr/bin/"+name] = program
		for _, library := range libraries {
			files["usr"+strings.TrimPrefix(library, "/usr")] = library
		}
	}
	return layerOf(files)
}

func (r DriverRelease) installDriver(root string) error {
	if r.Broken {
		if err := writeFile(root+standin.BrokenFile, nil, 0o644); err != nil {
			return err
		}
	}
	if r.KeepsState {
		if err := writeFile(root+standin.KeepsStateFile, nil, 0o644); err != nil {
			return err
		}
	}
	if err := sim.InstallDriverImage(root, sim.Spec{DriverVersion: r.Version}); err != nil || r.KernelModule == "" {
		return err
	}
	// The simulator's libraries serve here too, but its rbln-smi knows nothing of a real module.
	smi := root + "/usr/bin/rbln-smi"
	return errors.Join(r.installKernelModule(root), os.Remove(smi), copyProgram(r.SMI, smi))
}

func (r DriverRelease) installKernelModule(root string) error {
	if r.KernelModule == "" {
		return nil
	}
	return copyProgram(r.KernelModule, root+standin.KernelModuleFile)
}

// layer packs the version, and what install writes below root.
func (r DriverRelease) layer(root string, install func(root string) error) (v1.Layer, error) {
	if err := errors.Join(writeFile(root+standin.VersionFile, []byte(r.Version), 0o644), install(root)); err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err := errors.Join(w.AddFS(os.DirFS(root)), w.Close()); err != nil {
		return nil, err
	}
	return layerFromTar(archive.Bytes())
}

// SMDVersion asks the stand-in rbln-smd on the node's port 50051 for its version.
func (n *Node) SMDVersion(ctx context.Context) (string, error) {
	conn, err := n.cluster.DialContext(ctx, "tcp", net.JoinHostPort(n.IP(), standin.SMDPort))
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	version, err := io.ReadAll(conn)
	return string(version), err
}
