package lab

import (
	"context"
	"path/filepath"

	"rbln-npu-operator/tests/lab/tools"
)

// programs says where the fetched programs are.
type programs struct {
	KubernetesDir, ContainerdDir, CNIDir string
	Etcd, Runc                           string
}

func fetchPrograms(ctx context.Context, kubernetesVersion string) (p programs, err error) {
	// Downloads go first: they fail sooner than the builds finish.
	if p.KubernetesDir, err = tools.Kubernetes(ctx, kubernetesVersion); err != nil {
		return p, err
	}
	if p.Runc, err = tools.Runc(ctx); err != nil {
		return p, err
	}
	if p.Etcd, err = tools.Etcd(ctx); err != nil {
		return p, err
	}
	if p.CNIDir, err = tools.CNI(ctx); err != nil {
		return p, err
	}
	p.ContainerdDir, err = tools.Containerd(ctx, kubernetesVersion)
	return p, err
}

func (p programs) kubernetes(program string) string {
	return filepath.Join(p.KubernetesDir, program)
}

// onNode maps directories of a node to the fetched ones that it has there.
func (p programs) onNode() map[string]string {
	return map[string]string{
		"/opt/kubernetes": filepath.Dir(p.KubernetesDir),
		"/opt/runc":       filepath.Dir(filepath.Dir(p.Runc)),
		"/opt/cni/bin":    p.CNIDir,
		// containerd keeps files of its own beside this one.
		"/opt/containerd/bin": p.ContainerdDir,
	}
}

// buildPrograms builds lab-init, npu-probe and stand-in into the cluster's bin directory.
func (c *Cluster) buildPrograms(ctx context.Context) error {
	const commands = "rbln-npu-operator/tests/lab/cmd/"
	return tools.BuildOwn(ctx, c.path("bin"), commands+"lab-init", commands+"npu-probe", commands+"stand-in")
}
