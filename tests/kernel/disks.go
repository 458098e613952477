package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"rbln-npu-operator/tests/lab/tools"
	"rbln-npu-operator/tests/sim"
)

const (
	guestFiles = "tests/kernel/guestfiles"
	// The kernel must be 6.3 or later, for pods with hostUsers: false. The lab needs a C compiler.
	guestPackages = "linux-image-6.12-amd64,linux-headers-6.12-amd64,initramfs-tools,make,gcc,libc6-dev," +
		"systemd-sysv,libpam-systemd,udev,dbus,kmod,mount,procps"
)

// systemFiles returns a directory with the guest's kernel, initial RAM disk and system disk. It builds them once for
// each version of guestFiles.
func systemFiles(ctx context.Context) (string, error) {
	digest := sha256.New()
	fmt.Fprint(digest, guestPackages)
	err := filepath.WalkDir(guestFiles, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		fmt.Fprintf(digest, "%s %q", path, content)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("run this at the top of the repository: %w", err)
	}
	bin, err := tools.Cached(ctx, fmt.Sprintf("guest-%x", digest.Sum(nil)[:4]), func(dir string) error {
		fmt.Println("Building the guest from Debian's packages, in", dir)
		return buildSystem(ctx, dir)
	})
	return filepath.Dir(bin), err
}

func buildSystem(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root := filepath.Join(dir, "root")
	bootstrap := exec.CommandContext(ctx, "mmdebstrap", "--mode=root", "--variant=minbase", "--include="+guestPackages,
		"--customize-hook=copy-in "+guestFiles+" /opt",
		`--customize-hook=chroot "$1" sh /opt/guestfiles/set-up.sh`,
		"bookworm", root)
	bootstrap.Env = append(os.Environ(), "INITRD=No") // The script makes a smaller one.
	// The build mounts and unmounts /sys and /dev. Go makes the mounts of a new mount namespace private, so none of that
	// reaches this machine. The PID namespace ends all of the build's processes with its first.
	bootstrap.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Cloneflags: syscall.CLONE_NEWPID}
	if err := tools.Run(bootstrap); err != nil {
		return err
	}
	if err := makeDisk(ctx, root, filepath.Join(dir, "system.img")); err != nil {
		return err
	}
	return errors.Join(
		os.Rename(filepath.Join(root, "boot/kernel"), filepath.Join(dir, "kernel")),
		os.Rename(filepath.Join(root, "boot/initrd"), filepath.Join(dir, "initrd")),
		os.RemoveAll(root),
	)
}

// makeDisk writes a sparse file. The guest is thrown away, so its disks need no journal.
func makeDisk(ctx context.Context, content, disk string) error {
	return tools.Run(exec.CommandContext(ctx, "mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", content, disk, "8G"))
}

// writeHomeDisk makes the guest's /root, with everything that the tests would otherwise fetch or compile.
func writeHomeDisk(ctx context.Context, work string, testFlags ...string) (disk string, err error) {
	fmt.Println("Building the tests")
	home := filepath.Join(work, "home")
	bin := filepath.Join(home, "bin")
	if err := buildPrograms(ctx, bin); err != nil {
		return "", err
	}
	fetched, err := fetchPrograms(ctx)
	if err != nil {
		return "", err
	}
	simulator, err := sim.BuiltDir()
	if err != nil {
		return "", err
	}
	for dir, sources := range map[string][]string{
		".":                            {"tests/kernel/job.sh"},
		"src":                          {"go.mod", "chart", "demo"},
		"src/dist":                     {"dist/image.tar"},
		".cache/rbln-lab":              fetched,
		".cache/rbln-npu-operator/sim": {simulator},
	} {
		target := filepath.Join(home, dir)
		if err := os.MkdirAll(target, 0o755); err != nil {
			return "", err
		}
		if err := tools.Run(exec.CommandContext(ctx, "cp", append([]string{"--archive", "--target-directory=" + target}, sources...)...)); err != nil {
			return "", err
		}
	}
	if err := os.WriteFile(filepath.Join(home, "arguments"), []byte(strings.Join(testFlags, "\n")), 0o644); err != nil {
		return "", err
	}
	disk = filepath.Join(work, "home.img")
	return disk, makeDisk(ctx, home, disk)
}

func buildPrograms(ctx context.Context, bin string) error {
	err := tools.BuildOwn(ctx, bin, "./cmd/kubectl-rbln", "./tests/kernel/rbln-smi",
		"./tests/lab/cmd/lab", "./tests/lab/cmd/lab-init", "./tests/lab/cmd/npu-probe", "./tests/lab/cmd/stand-in")
	if err != nil {
		return err
	}
	tests := exec.CommandContext(ctx, "go", "test", "-c", "-vet=off", "-tags=grpcnotrace,kernel", "-o", bin+"/",
		"./pkg/internal/node/kerneltest", "./tests/kernel/guest")
	tests.Env = append(os.Environ(), "CGO_ENABLED=0")
	return tools.Run(tests)
}

// fetchPrograms returns the entries of the lab's cache that the tests' clusters need.
func fetchPrograms(ctx context.Context) (entries []string, err error) {
	addDir := func(bin string, fetchErr error) {
		entries, err = append(entries, filepath.Dir(bin)), errors.Join(err, fetchErr)
	}
	addProgram := func(program string, fetchErr error) { addDir(filepath.Dir(program), fetchErr) }
	addDir(tools.Kubernetes(ctx, tools.DefaultKubernetes))
	addDir(tools.Kubernetes(ctx, tools.NewestKubernetes))
	addDir(tools.Containerd(ctx, tools.DefaultKubernetes))
	addDir(tools.CNI(ctx))
	addProgram(tools.Etcd(ctx))
	addProgram(tools.Runc(ctx))
	addProgram(tools.Helm(ctx))
	return entries, err
}
