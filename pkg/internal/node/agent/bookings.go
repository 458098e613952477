package agent

import (
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/internal/npu"
)

// readBookings finds the devices that the kubelet keeps for device-plugin pods, and wakes sync if they have changed.
func (a *agent) readBookings() {
	if bookings := a.devicePlugin.Bookings(); !maps.Equal(bookings, a.lastBookings()) {
		a.bookings.Store(&bookings)
		a.syncDue.Send()
	}
}

func (a *agent) lastBookings() map[npu.Address]types.NamespacedName {
	if bookings := a.bookings.Load(); bookings != nil {
		return *bookings
	}
	return nil
}
