package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"syscall"
)

const qemu = "qemu-system-x86_64"

// pciDevices are what the module npu_ids turns into NPUs. The tests know the addresses that they get.
var pciDevices = []string{
	"intel-iommu,intremap=on",
	// Four chips have an IOMMU group each: 01:00.0 to 04:00.0.
	"pcie-root-port,id=slot1,chassis=1", "edu,bus=slot1",
	"pcie-root-port,id=slot2,chassis=2", "edu,bus=slot2",
	"pcie-root-port,id=slot3,chassis=3", "edu,bus=slot3",
	"pcie-root-port,id=slot4,chassis=4", "edu,bus=slot4",
	// 07:00.0 is behind a switch without ACS, and so shares its group with a bridge.
	"pcie-root-port,id=slot5,chassis=5", "x3130-upstream,id=switch,bus=slot5",
	"xio3130-downstream,id=slot6,chassis=6,bus=switch", "edu,bus=slot6",
	// 08:00.0 and 08:00.1 share a group.
	"pcie-root-port,id=slot7,chassis=7", "edu,bus=slot7,addr=0.0,multifunction=on", "edu,bus=slot7,addr=0.1",
	// 09:00.0 can have four virtual functions.
	"pcie-root-port,id=slot8,chassis=8", "nvme-subsys,id=subsystem",
	"nvme,bus=slot8,serial=npu,subsys=subsystem,sriov_max_vfs=4,sriov_vq_flexible=8,sriov_vi_flexible=4",
}

// The settings after intel_iommu only save time under emulation.
const kernelArguments = "root=/dev/vda rw console=ttyS0 quiet panic=-1 intel_iommu=on " +
	"mitigations=off init_on_alloc=0 cryptomgr.notests nowatchdog tsc=reliable"

// boot runs the guest until it powers off. The guest has no network, and its writes to both disks are discarded.
func boot(ctx context.Context, system, homeDisk string) error {
	// Emulating a processor's newer vector instructions is slower than doing without them.
	accelerator, processor := "tcg", "Nehalem"
	if hasKVM() {
		accelerator, processor = "kvm", "host"
	}
	fmt.Printf("Booting the guest with %s, and its logs in %s\n", accelerator, resultsDir)
	disk := func(file string) string { return "if=virtio,format=raw,snapshot=on,file=" + file }
	arguments := []string{
		"-accel", accelerator, "-cpu", processor, "-smp", strconv.Itoa(min(runtime.NumCPU(), 8)), "-m", "6G",
		"-machine", "q35,kernel-irqchip=split,i8042=off,sata=off,smbus=off",
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
		"-serial", "file:" + filepath.Join(resultsDir, "console.log"), "-serial", "stdio",
		"-kernel", filepath.Join(system, "kernel"), "-initrd", filepath.Join(system, "initrd"), "-append", kernelArguments,
		"-drive", disk(filepath.Join(system, "system.img")), "-drive", disk(homeDisk),
		"-virtfs", "local,mount_tag=results,security_model=none,path=" + resultsDir,
	}
	for _, device := range pciDevices {
		arguments = append(arguments, "-device", device)
	}
	command := exec.CommandContext(ctx, qemu, arguments...)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command.Run()
}

// hasKVM also wants the processor's support. Without that a /dev/kvm is paravirtual, and cannot run Debian's kernel.
func hasKVM() bool {
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return false
	}
	defer device.Close()
	processors, _ := os.ReadFile("/proc/cpuinfo") // Emulation works without it.
	return regexp.MustCompile(`\b(vmx|svm)\b`).Match(processors)
}
