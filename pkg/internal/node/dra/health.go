package dra

import (
	"context"
	"slices"
	"time"

	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"rbln-npu-operator/pkg/internal/npu"
)

// healthRefresh is well inside the 30 seconds after which the kubelet calls a device's health unknown.
const healthRefresh = 10 * time.Second

// SetHealth sets what the kubelet shows in the status of pods, for all devices, offered or not.
func (p *Plugin) SetHealth(devices []npu.Device) {
	health := make([]kubeletplugin.DeviceHealth, len(devices))
	for i, device := range devices {
		health[i] = kubeletplugin.DeviceHealth{
			PoolName: p.NodeName, DeviceName: device.Address.Name(),
			Health: kubeletplugin.HealthStatusHealthy, Message: device.Problem,
		}
		if device.Problem != "" {
			health[i].Health = kubeletplugin.HealthStatusUnhealthy
		}
	}
	for _, record := range p.Preparer.Records() {
		for _, allocated := range record.Devices {
			if allocated.VendorName == "" || record.FromDevicePlugin() {
				continue
			}
			if i := slices.IndexFunc(devices, func(d npu.Device) bool { return d.Address == allocated.Address }); i >= 0 {
				// The kubelet knows an adopted claim's device by its old name.
				renamed := health[i]
				renamed.DeviceName = allocated.VendorName
				health = append(health, renamed)
			}
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Equal(p.health, health) {
		p.health = health
		close(p.healthChanged)
		p.healthChanged = make(chan struct{})
	}
}

// WatchHealthStatus implements [kubeletplugin.DRAPlugin].
func (p *Plugin) WatchHealthStatus(ctx context.Context, reports chan<- kubeletplugin.DeviceHealthReport) error {
	for {
		p.mu.Lock()
		health, changed := slices.Clone(p.health), p.healthChanged
		p.mu.Unlock()
		for i := range health {
			health[i].LastUpdated = time.Now()
		}
		select {
		case reports <- kubeletplugin.DeviceHealthReport{Devices: health}:
		case <-ctx.Done():
			return nil
		}
		select {
		case <-changed:
		case <-time.After(healthRefresh):
		case <-ctx.Done():
			return nil
		}
	}
}
