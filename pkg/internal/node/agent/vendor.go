package agent

import (
	"context"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/internal/node/podresources"
)

// otherPluginsPods returns the pods that have NPUs from the vendor's plugins, by the rblnN names
// that those use. Such a pod needs its group even while its container waits to be restarted.
func (a *agent) otherPluginsPods() map[string]string {
	// A kubelet that does not answer starts no container, so the host's processes are then the whole truth.
	containers, _ := podresources.Kubelet(a.PodResourcesDir).List(context.Background())
	users := map[string]string{}
	for _, container := range containers {
		for _, name := range a.npusOf(container) {
			if _, ours := a.devicePlugin.Alias(name); ours {
				continue
			}
			users[name] = "pod " + container.Namespace + "/" + container.Pod
		}
	}
	return users
}

// npusOf returns a container's NPUs, by the names that their plugin gave them.
func (a *agent) npusOf(container podresources.Container) []string {
	names := slices.Clone(container.Claimed[a.DriverName])
	for resource, ids := range container.Resources {
		if strings.HasPrefix(resource, "rebellions.ai/") {
			names = append(names, ids...)
		}
	}
	return names
}
