// Package timeouts names the node agent's waits, and gives the reason for each.
package timeouts

import "time"

// Timeouts are the waits of one agent.
type Timeouts struct {
	// DeviceReady is how long a prepare waits for something that is about to be ready. A refusal costs the pod
	// a minute or more, until the kubelet's next try.
	DeviceReady time.Duration
	// GroupNode is how long the device node of a new RSD group may take to appear.
	GroupNode time.Duration
	// VendorLock is how long a change of groups waits for the vendor's tools to finish theirs.
	VendorLock time.Duration
	// Unprepare is how long an unprepare waits for its groups to be deleted. GroupDeletion ends the deletion itself.
	Unprepare, GroupDeletion time.Duration

	// ContainerStart is how long a container may take from its prepare to its first process.
	ContainerStart time.Duration
	// ContainerStop is how long the processes of a killed container may take to end.
	ContainerStop time.Duration
	// OrphanGrace is how long a container may outlive its pod. It is Kubernetes' default grace period.
	OrphanGrace time.Duration
	// UsersRecheck is the time between two listings of the host's processes while a foreign user stays, which may be for days.
	UsersRecheck time.Duration

	// Binding is how long the scheduler may take to bind a pod that it has placed. A node counts as empty only
	// after it has been so for this long.
	Binding time.Duration
	// Checkpoint is how long the kubelet may take to write its checkpoint after Allocate has answered.
	Checkpoint time.Duration

	// DriverChange is how long the kernel may take to move a device to or from vfio-pci. DriverChangeRetry is the
	// pause after a failure.
	DriverChange, DriverChangeRetry time.Duration
	// VendorSocket is how long a plugin of the vendor's may take to accept a connection.
	VendorSocket time.Duration
	// AdoptionRetry is the pause after a failed adoption, since each try lists all the cluster's claims.
	AdoptionRetry time.Duration
}

// Scaled returns the standard timeouts, each multiplied by factor. Only tests use a factor other than 1.
func Scaled(factor float64) Timeouts {
	seconds := func(n float64) time.Duration { return time.Duration(n * factor * float64(time.Second)) }
	return Timeouts{
		DeviceReady: seconds(5), GroupNode: seconds(5), VendorLock: seconds(30), Unprepare: seconds(5), GroupDeletion: seconds(40),
		ContainerStart: seconds(120), ContainerStop: seconds(5), OrphanGrace: seconds(30), UsersRecheck: seconds(30),
		Binding: seconds(2.5), Checkpoint: seconds(5),
		DriverChange: seconds(60), DriverChangeRetry: seconds(5), VendorSocket: seconds(5), AdoptionRetry: seconds(10),
	}
}
