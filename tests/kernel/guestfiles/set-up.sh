#!/bin/sh
# Runs once inside the guest's new root file system.
set -eu
if [ "$0" != /opt/guestfiles/set-up.sh ]; then
	echo "This script would ruin this machine. Only 'make test-kernel' may run it." >&2
	exit 1
fi
release=$(ls /lib/modules)
cd "$(dirname "$0")/module"

# The stand-in for the driver stays out of /lib/modules, where the agent would take it for a driver of the host's own.
for version in 3.2.2 3.3.0; do
	make --silent -C "/lib/modules/$release/build" M="$PWD" DRIVER_VERSION="$version" modules
	install -D rebellions.ko "/opt/stand-in/$version/rebellions.ko"
done
install -D npu_ids.ko "/lib/modules/$release/extra/npu_ids.ko"
depmod "$release"
echo npu_ids >/etc/modules-load.d/npu_ids.conf

# An initial RAM disk with only the disk's driver, because emulation makes every module cost time.
echo MODULES=list >/etc/initramfs-tools/conf.d/modules
printf '%s\n' virtio_pci virtio_blk crc32c_generic ext4 >/etc/initramfs-tools/modules
INITRD=Yes update-initramfs -c -k "$release"
mv "/boot/initrd.img-$release" /boot/initrd
mv "/boot/vmlinuz-$release" /boot/kernel

echo guest >/etc/hostname
echo '127.0.0.1 localhost' >/etc/hosts
: >/etc/resolv.conf
cat >/etc/fstab <<'FSTAB'
/dev/vdb /root ext4 defaults 0 0
results /results 9p trans=virtio,msize=262144 0 0
FSTAB
mkdir /results

# PAM gives the job a login session, and with it the control group that a person at a terminal has.
cat >/etc/systemd/system/job.service <<'UNIT'
[Unit]
After=systemd-logind.service systemd-user-sessions.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
User=root
PAMName=login
ExecStart=/bin/bash /root/job.sh
StandardOutput=file:/dev/ttyS1
StandardError=inherit

[Install]
WantedBy=multi-user.target
UNIT
systemctl enable job.service
systemctl mask getty.target apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service fstrim.timer
