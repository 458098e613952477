package dra

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// Consumer is a container that gets a device. Container is empty if the pod gives it to none.
type Consumer struct{ Pod, Container string }

// Consumers names one consumer for each device that a claim holds. If several containers get the device, it
// picks the first pod by name, and in that pod the first container. Init containers come last.
func (p *Plugin) Consumers(record ledger.Record) map[npu.Address]Consumer {
	pods := p.PodsOf(record)
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	consumers := map[npu.Address]Consumer{}
	for _, address := range record.ExclusiveDevices() {
		consumers[address] = Consumer{}
		if len(pods) > 0 {
			consumers[address] = Consumer{Pod: pods[0].Name}
		}
	}
	claims := map[string]ledger.Record{record.Name: record}
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
			for _, address := range devicesOf(pod, container, claims) {
				if consumers[address].Container == "" {
					consumers[address] = Consumer{pod.Name, container.Name}
				}
			}
		}
	}
	return consumers
}
