// Package tools fetches the programs that the lab and the tests run, and keeps
// them under the user's cache directory.
//
// Kubernetes, Helm, runc and golangci-lint come from conda-forge where micromamba
// is on PATH, and otherwise from their makers' release downloads. etcd, containerd,
// the CNI plugins, Node Feature Discovery and Kubernetes from 1.35, which conda-forge
// lacks, are built from the Go modules pinned in pins/.
//
// Every function may be called from several processes at once, and reports
// progress on standard error when it has work to do.
package tools

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"k8s.io/apimachinery/pkg/util/version"
)

// The Kubernetes releases that the project tests with.
const (
	// NewestKubernetes serves limits through DRA and has device taints, with its default gates.
	NewestKubernetes = "1.37.2"
	// Kubernetes136 is the first release that serves limits through DRA with its default gates.
	Kubernetes136 = "1.36.8"
	// Kubernetes135 is the last release that does not.
	Kubernetes135 = "1.35.12"
	// DefaultKubernetes has DRA as resource.k8s.io/v1.
	DefaultKubernetes = "1.34.3"
	// KubernetesWithoutDRA is the last minor release that lacks resource.k8s.io/v1.
	KubernetesWithoutDRA = "1.33.4"
	// OldestKubernetes is the oldest release that the lab runs.
	OldestKubernetes = "1.20.3"
)

// OldestHelm is the oldest release of Helm that the chart is tested with.
const OldestHelm = "3.9.0"

const (
	helmVersion = "4.2.0"
	runcVersion = "1.4.1"
	lintVersion = "2.12.2"
)

// Kubernetes returns a directory with kube-apiserver, kube-controller-manager,
// kube-scheduler, kubelet and kubectl of the given release, such as "1.34.3".
func Kubernetes(ctx context.Context, kubernetesVersion string) (dir string, err error) {
	v, err := parseKubernetes(kubernetesVersion)
	if err != nil {
		return "", err
	}
	switch v.String() {
	case Kubernetes135, Kubernetes136, NewestKubernetes:
		return kubernetesModule(v).build(ctx)
	}
	return kubernetesRelease("https://dl.k8s.io", v.String()).fetch(ctx)
}

func kubernetesRelease(server, v string) release {
	r := release{name: "kubernetes-" + v, conda: []string{"kubernetes-server=" + v, "kubernetes-client=" + v}}
	for _, program := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"} {
		url := fmt.Sprintf("%s/release/v%s/bin/linux/%s/%s", server, v, runtime.GOARCH, program)
		r.downloads = append(r.downloads, download{program: program, url: url, checksums: url + ".sha256"})
	}
	return r
}

func parseKubernetes(text string) (*version.Version, error) {
	v, err := version.ParseSemantic(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not a Kubernetes release: give all three numbers, such as %s", text, DefaultKubernetes)
	}
	return v, nil
}

// ControlPlane returns a directory with etcd, kube-apiserver and kubectl, as
// envtest wants for its BinaryAssetsDirectory.
func ControlPlane(ctx context.Context, kubernetesVersion string) (dir string, err error) {
	kubernetes, err := Kubernetes(ctx, kubernetesVersion)
	if err != nil {
		return "", err
	}
	etcd, err := Etcd(ctx)
	if err != nil {
		return "", err
	}
	name := filepath.Base(filepath.Dir(kubernetes)) + "-with-" + etcdModule.entry()
	return Cached(ctx, name, func(prefix string) error {
		bin := filepath.Join(prefix, "bin")
		if err := os.MkdirAll(bin, 0o755); err != nil {
			return err
		}
		for _, program := range []string{etcd, filepath.Join(kubernetes, "kube-apiserver"), filepath.Join(kubernetes, "kubectl")} {
			target, err := filepath.Rel(bin, program)
			if err != nil {
				return err
			}
			if err := os.Symlink(target, filepath.Join(bin, filepath.Base(program))); err != nil {
				return err
			}
		}
		return nil
	})
}

// Etcd returns the path of etcd.
func Etcd(ctx context.Context) (path string, err error) {
	dir, err := etcdModule.build(ctx)
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "etcd"), nil
}

// Containerd returns a directory with containerd, its runc shim and ctr, in a
// version that the given Kubernetes release can talk to.
func Containerd(ctx context.Context, kubernetesVersion string) (dir string, err error) {
	v, err := parseKubernetes(kubernetesVersion)
	if err != nil {
		return "", err
	}
	// Before 1.23 the kubelet speaks only CRI v1alpha2, which containerd 2 lacks.
	if v.LessThan(version.MajorMinor(1, 23)) {
		return oldContainerdModule.build(ctx)
	}
	return containerdModule.build(ctx)
}

// CNI returns a directory with the bridge, host-local and loopback plugins.
func CNI(ctx context.Context) (dir string, err error) {
	return cniModule.build(ctx)
}

// Helm returns the path of helm.
func Helm(ctx context.Context) (path string, err error) {
	return HelmRelease(ctx, helmVersion)
}

// HelmRelease returns the path of helm of the given release, such as OldestHelm.
func HelmRelease(ctx context.Context, release string) (path string, err error) {
	url := fmt.Sprintf("https://get.helm.sh/helm-v%s-linux-%s.tar.gz", release, runtime.GOARCH)
	return fetchProgram(ctx, "kubernetes-helm", release, download{program: "helm", url: url, checksums: url + ".sha256sum"})
}

// Runc returns the path of runc. It is not built from source, where
// seccomp support takes libseccomp's headers.
func Runc(ctx context.Context) (path string, err error) {
	base := "https://github.com/opencontainers/runc/releases/download/v" + runcVersion
	return fetchProgram(ctx, "runc", runcVersion, download{program: "runc", url: base + "/runc." + runtime.GOARCH, checksums: base + "/runc.sha256sum"})
}

// GolangciLint returns the path of golangci-lint.
func GolangciLint(ctx context.Context) (path string, err error) {
	base := fmt.Sprintf("https://github.com/golangci/golangci-lint/releases/download/v%s/golangci-lint-%[1]s", lintVersion)
	return fetchProgram(ctx, "golangci-lint", lintVersion, download{
		program: "golangci-lint", url: base + "-linux-" + runtime.GOARCH + ".tar.gz", checksums: base + "-checksums.txt",
	})
}

func fetchProgram(ctx context.Context, condaPackage, v string, d download) (string, error) {
	dir, err := release{name: d.program + "-" + v, conda: []string{condaPackage + "=" + v}, downloads: []download{d}}.fetch(ctx)
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, d.program), nil
}
