// Package takeover takes a node over from the vendor's plugins, under running pods.
//
// A node with no sign of those plugins skips the steps below. The signs are their pods and sockets, their DRA
// checkpoint and CDI specs, their IDs in the kubelet's checkpoint, and the vendor's driver pod on a node where our pod
// last loaded the module.
//
//  1. While one of their pods runs or one of their sockets answers, the agent registers, publishes and repairs nothing.
//  2. The agent removes the vendor's ResourceSlice, and records the holders by PCI address, with their groups as they
//     are. A holder that cannot be adopted, such as a virtual machine's claim, keeps the node at this step until it ends.
//  3. The agent offers the remaining devices, through the API that those holders use.
//
// The package then goes on serving the adopted holders, through three interfaces: [dra.Adopter], [deviceplugin.Adopter]
// and [inject.AdoptedSpecs]. Once the last of them has gone, it only watches for the return of the vendor's plugins.
//
//   - The vendor's device plugin calls a chip rbln3, and we call it npu-0000-05-00-0. The kubelet tracks devices by
//     name, so advertising both would let it allocate the chip twice. We advertise only rbln3 until no unfinished pod
//     has that name, and then switch.
//   - A chip that is allocated to a claim as rbln3 stays out of the ResourceSlice until the claim is deallocated, which
//     is later than its unprepare.
//   - A device-plugin pod restarts from the vendor's answer, which names /dev/rblnN and /dev/rsdG. PreStartContainer
//     makes the group under that ID if it is missing, and refuses the start if a path leads elsewhere.
//   - A claim restarts with the vendor's CDI names. The agent writes their specs into the vendor's own files, so no
//     name is in two files, even after a rollback.
//   - A holder stays in group 0 if the vendor's group command failed, since a running container cannot follow its
//     devices. A claim gets a group at its first prepare after a reboot or an unprepare. A device-plugin pod never does.
//   - The agent never edits the vendor's DRA checkpoint. It deletes the file once no adopted claim is prepared, so that
//     a driver that comes back does not answer from it.
//   - The vendor's driver root gets a marker, and serves old and new holders until a driver pod of ours unmounts it.
//   - If the vendor's plugin has run since an earlier takeover, repairs and garbage collection pause until step 2 has
//     run again. That step drops the records of the holders that have ended or been served anew, and leaves their groups.
package takeover
