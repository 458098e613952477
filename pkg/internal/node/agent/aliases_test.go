package agent_test

import (
	"os"
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

func TestLostVendorIDsAreRecovered(t *testing.T) {
	r := vendorRig(t, v1alpha1.APIDevicePlugin, sim.CA22x8())
	job := r.pod(container{limit: 3})
	must(t, r.host.CreateGroup(1, r.addresses(0, 1, 2)...))
	r.checkpoint(r.vendorBooking(job, 1, 0, 1, 2))
	r.start()
	r.awaitListed(0, 1, 2)

	// The kubelet passes the vendor's IDs on to a pod of ours, after the chips have got other names.
	r.stop()
	must(t, r.host.Rename(r.address(0), 2))
	r.startKubelet()
	r.start()
	r.awaitListed(0, 1, 2)
	next := r.pod(container{limit: 4, init: true}, container{limit: 1})
	all := append(vendorNames(0, 1, 2), r.deviceName(4))
	initial, err := r.allocateIDs(all...)
	must(t, err)
	main, err := r.allocateIDs("rbln0")
	must(t, err)
	r.checkpoint(r.booking(next, all, initial), r.booking(next, []string{"rbln0"}, main))
	must(t, r.Delete(t.Context(), job))
	r.listResource(resourceName, next.Name, []string{"rbln0"})
	must(t, r.preStartIDs("rbln0"))

	file := r.config.StateDir + "/vendor-ids.json"
	r.stop()
	must(t, os.Remove(file))
	r.reboot()
	r.awaitListed(0, 1, 2)
	must(t, r.preStartIDs(all...))
	must(t, r.checkAllocation(allocation{initial, []int{0, 1, 2, 4}}))
	must(t, r.preStartIDs("rbln0"))
	must(t, r.checkAllocation(allocation{main, []int{0}}))
	eventually(t, func() error { _, err := os.Stat(file); return err })

	must(t, r.Delete(t.Context(), next))
	r.list(next.Name)
	r.awaitListed()
}
