package sim

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"rbln-npu-operator/tests/sim/internal/smi"
)

const (
	specFile = "var/lib/npu-sim/spec.json"
	// driverImage keeps a driver container's files across boots, which empty /run.
	driverImage = "var/lib/npu-sim/driver"
)

// LibraryDir returns the directory that holds the libraries, relative to the driver's root.
func LibraryDir(distro Distro) string {
	switch {
	case distro == RHEL:
		return "/usr/lib64"
	case runtime.GOARCH == "arm64":
		return "/usr/lib/aarch64-linux-gnu"
	}
	return "/usr/lib/x86_64-linux-gnu"
}

// Install writes below root what is on the machine's disk. Its first use
// needs the Go toolchain and a C compiler; what they build is cached.
func Install(root string, spec Spec) (*Host, error) {
	if err := spec.Validate(); err != nil {
		return nil, fmt.Errorf("invalid spec: %w", err)
	}
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	if root == "/" {
		return nil, errors.New("refusing to install the simulator into /: give it a directory of its own")
	}
	switch spec.Driver {
	case DriverHost:
		err = installDriver(root, spec)
	case DriverContainer:
		err = InstallDriverImage(filepath.Join(root, driverImage), spec)
	}
	if err != nil {
		return nil, fmt.Errorf("install the driver's files: %w", err)
	}
	data, err := json.MarshalIndent(spec, "", " ")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(installOSRelease(root, spec.Distro), installKmod(root), writeFile(filepath.Join(root, specFile), data, 0o644)); err != nil {
		return nil, err
	}
	return Open(root)
}

func installKmod(root string) error {
	built, err := artifacts()
	if err != nil {
		return err
	}
	program, err := os.ReadFile(filepath.Join(built, "rbln-smi"))
	if err != nil {
		return err
	}
	rmmod, modprobe := filepath.Join(root, "usr/sbin/rmmod"), filepath.Join(root, "usr/sbin/modprobe")
	return errors.Join(writeFile(rmmod, program, 0o755), os.RemoveAll(modprobe), os.Link(rmmod, modprobe))
}

func installOSRelease(root string, distro Distro) error {
	path := filepath.Join(root, "etc/os-release")
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	text := "PRETTY_NAME=\"Ubuntu 22.04.4 LTS\"\nNAME=\"Ubuntu\"\nVERSION_ID=\"22.04\"\nID=ubuntu\nID_LIKE=debian\n"
	if distro == RHEL {
		text = "PRETTY_NAME=\"Red Hat Enterprise Linux 9.4 (Plow)\"\nNAME=\"Red Hat Enterprise Linux\"\nVERSION_ID=\"9.4\"\nID=\"rhel\"\nID_LIKE=\"fedora\"\n"
	}
	return writeFile(path, []byte(text), 0o644)
}

// InstallDriverImage writes below root the files of a driver container's image, for the spec's DriverVersion and Distro.
func InstallDriverImage(root string, spec Spec) error {
	return errors.Join(
		installDriver(root, spec),
		installOSRelease(root, spec.Distro),
		mergeUsr(root),
		os.MkdirAll(filepath.Join(root, "sys"), 0o755),
		os.MkdirAll(filepath.Join(root, "dev"), 0o755),
	)
}

func installDriver(root string, spec Spec) error {
	built, err := artifacts()
	if err != nil {
		return err
	}
	program, err := os.ReadFile(filepath.Join(built, "rbln-smi"))
	if err != nil {
		return err
	}
	// rbln-smi knows its version even when mounted alone into a container.
	stamp := fmt.Sprintf("%-*s", len(smi.VersionPlaceholder), spec.DriverVersion)
	program = bytes.Replace(program, []byte(smi.VersionPlaceholder), []byte(stamp), 1)
	bin := filepath.Join(root, "usr/bin")
	errs := []error{
		writeFile(filepath.Join(bin, "rbln-smi"), program, 0o755),
		symlink("rbln-smi", filepath.Join(bin, "rbln-stat")),
		os.RemoveAll(filepath.Join(bin, "rblnBandwidthLatencyTest")),
		os.Link(filepath.Join(bin, "rbln-smi"), filepath.Join(bin, "rblnBandwidthLatencyTest")),
	}

	dir := LibraryDir(spec.Distro)
	for _, lib := range libraries {
		data, err := os.ReadFile(filepath.Join(built, lib.file))
		if err != nil {
			return err
		}
		target := lib.file
		if lib.absoluteLink {
			target = filepath.Join(dir, lib.file)
		}
		errs = append(errs,
			writeFile(filepath.Join(root, dir, lib.file), data, 0o755),
			symlink(target, filepath.Join(root, dir, lib.soname)))
		if name, _, _ := strings.Cut(lib.soname, ".so"); strings.HasPrefix(name, "librbln-") {
			errs = append(errs, symlink(lib.soname, filepath.Join(root, dir, name+".so")))
		}
	}
	return errors.Join(append(errs,
		symlink("../libmlx5.so.1.22.39.0", filepath.Join(root, dir, "libibverbs/libmlx5-rdmav34.so")),
		writeFile(filepath.Join(root, "etc/libibverbs.d/mlx5.driver"), []byte("driver mlx5\n"), 0o644),
	)...)
}

// mergeUsr adds the links through which a distribution shows each file twice.
func mergeUsr(root string) error {
	var errs []error
	for _, name := range []string{"bin", "lib", "lib64"} {
		errs = append(errs, os.MkdirAll(filepath.Join(root, "usr", name), 0o755), symlink("usr/"+name, filepath.Join(root, name)))
	}
	return errors.Join(errs...)
}

// makeRoom removes what is at path, so that no write follows a link out of the root.
func makeRoom(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.MkdirAll(filepath.Dir(path), 0o755)
}

func writeFile(path string, data []byte, mode fs.FileMode) error {
	if err := makeRoom(path); err != nil {
		return err
	}
	// A child forked now would inherit the open file, and running it would give ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(path, data, mode)
}

func symlink(target, path string) error {
	if err := makeRoom(path); err != nil {
		return err
	}
	return os.Symlink(target, path)
}

func copyTree(from, to string) error {
	return filepath.WalkDir(from, func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		dest := filepath.Join(to, strings.TrimPrefix(path, from))
		if d.IsDir() {
			return os.MkdirAll(dest, 0o755)
		}
		if target, err := os.Readlink(path); err == nil {
			return symlink(target, dest)
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return writeFile(dest, data, info.Mode())
	})
}
