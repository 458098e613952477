package dra

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/podinfo"
)

// checkVolumes refuses a claim if each of its pods has a volume in the way of the driver's files. The hook would be too
// late, since the runtime mounts first. The kubelet does not say which pod it prepares for, so one pod that can start is enough.
func (p *Plugin) checkVolumes(consumers []*corev1.Pod, record ledger.Record) (err error) {
	files := p.Preparer.Injector.LibraryPaths(p.Preparer.Inventory.Snapshot())
	for _, pod := range consumers {
		var clash error
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if len(devicesOf(pod, container, map[string]ledger.Record{record.Name: record})) > 0 {
				clash = cmp.Or(clash, podinfo.CheckVolumes(pod, container, files, p.Preparer.Injector.Root.Exists))
			}
		}
		if clash == nil {
			return nil
		}
		err = clash
	}
	return err
}
