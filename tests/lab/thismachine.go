package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"rbln-npu-operator/tests/lab/internal/boot"
)

// InVirtualMachine reports whether this machine is the guest of `make test-kernel`, which is thrown away afterwards.
func InVirtualMachine() bool {
	_, err := os.Stat("/sys/module/npu_ids")
	return err == nil
}

// Timeout stretches a time limit in that guest, whose processors may be emulated.
func Timeout(usual time.Duration) time.Duration {
	if InVirtualMachine() {
		return 4 * usual
	}
	return usual
}

// systemdRuntime continues containerdSettings.
const systemdRuntime = `enable_cdi = %t
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = true}
`

// With KillMode=process, containers outlive a restart of containerd, as they do under its own unit.
const serviceUnit = `[Service]
ExecStart=%s
Environment=PATH=%s
Delegate=yes
KillMode=process
Restart=always
StandardOutput=append:/var/log/%s.log
StandardError=inherit
`

// installOnThisMachine sets up containerd and the kubelet as a distribution does: as units, with the systemd cgroup driver.
func (n *Node) installOnThisMachine() error {
	files := map[string]string{
		containerdConfig: fmt.Sprintf(containerdSettings, pauseImage) + fmt.Sprintf(systemdRuntime, !n.config.CDIOff),
		cniConfig:        fmt.Sprintf(cniSettings, n.podSubnet()),
		kubeletConfig:    kubeletSettings + "cgroupDriver: systemd\n",
	}
	for _, service := range n.services() {
		unit := fmt.Sprintf(serviceUnit, strings.Join(service.Command, " "), boot.Path, service.Name)
		files["/etc/systemd/system/"+service.Name+".service"] = unit
	}
	var errs []error
	for path, content := range files {
		errs = append(errs, writeFile(path, []byte(content), 0o644))
	}
	for link, target := range n.cluster.programs.onNode() {
		errs = append(errs, os.MkdirAll(filepath.Dir(link), 0o755), os.Symlink(target, link))
	}
	return errors.Join(errs...)
}

func (n *Node) bootThisMachine(ctx context.Context) error {
	const systemdPID = 1
	if err := n.plugIn(systemdPID); err != nil {
		return err
	}
	if err := setUnitRunning(ctx, "containerd", true); err != nil {
		return err
	}
	return n.awaitContainerd(ctx)
}

func setUnitRunning(ctx context.Context, service string, run bool) error {
	verb := "stop"
	if run {
		verb = "start"
	}
	_, err := output(exec.CommandContext(ctx, "systemctl", verb, service))
	return err
}
