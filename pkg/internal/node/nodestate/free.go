package nodestate

import "rbln-npu-operator/pkg/apis/v1alpha1"

// IsTaken reports whether a pod or claim has the device, whether or not a container uses it now.
func (s *State) IsTaken(device DeviceStatus) bool {
	_, booked := s.Bookings[device.Address]
	return device.Held || booked
}

// IsFree reports whether the scheduler could give the device to a new pod. The status and the metrics both go by it.
// A cordon leaves what is published alone, since a pod may tolerate it.
func (s *State) IsFree(device DeviceStatus) bool {
	isOffered := device.Problem == "" && device.Withheld == "" && s.API != v1alpha1.APINone
	return isOffered && !s.IsTaken(device) && !s.Spec.Cordoned
}
