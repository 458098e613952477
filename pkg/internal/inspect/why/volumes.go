package why

import (
	"fmt"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/podinfo"
)

// driverFile finds the path of one of the driver's files in the container runtime's message about a mount.
var driverFile = regexp.MustCompile(`to rootfs at \\?"(/usr/(?:local/lib/rbln/|lib/|lib64/|bin/rbln)[^"\\]+|/etc/libibverbs\.d/[^"\\]+)`)

// volumeClash answers for a container in which the runtime could not mount the driver's files, and is nil otherwise.
// The agent refuses most such containers earlier, but it is not asked about a second pod on a prepared claim.
func (a *podAnalysis) volumeClash() *Answer {
	containers := slices.Concat(a.pod.Spec.InitContainers, a.pod.Spec.Containers)
	for _, status := range slices.Concat(a.pod.Status.InitContainerStatuses, a.pod.Status.ContainerStatuses) {
		file := driverFile.FindStringSubmatch(lastFailure(status))
		i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == status.Name })
		if file == nil || i < 0 {
			continue
		}
		if clash := podinfo.CheckVolumes(a.pod, containers[i], file[1:], func(string) bool { return false }); clash != nil {
			return &Answer{
				Reason:  PrepareFailed,
				Summary: fmt.Sprintf("Node %s could not start container %s.", a.pod.Spec.NodeName, status.Name),
				Details: []string{clash.Error(), "The runtime says: " + lastFailure(status)},
				Fix:     "Change that volumeMount, and create the pod anew.",
			}
		}
	}
	return nil
}
