#!/bin/bash
# Runs in the guest, which powers off when this ends. The file arguments has the test programs' flags, one on each line.
[ -d /sys/module/npu_ids ] || exit 1
set -o pipefail
export HOME=/root PATH=/root/bin:/usr/sbin:/usr/bin LAB_PROGRAMS=/root/bin CI=true
cd /root/src || exit

status=0
for tests in kerneltest guest; do
	xargs --arg-file=/root/arguments --delimiter='\n' "$tests.test" 2>&1 | tee -a /results/tests.log || status=1
done
grep -q '^=== RUN' /results/tests.log || status=1

journalctl --boot --no-pager >/results/journal.log
for log in /var/log/kubelet.log /var/log/containerd.log; do
	[ ! -e "$log" ] || cp "$log" /results
done
echo "$status" >/results/status
