// Package hook is the check that the container runtime runs before it starts a container with a claim.
//
// The kubelet tells a DRA driver of a claim once, and never of a container. So each claim's CDI spec
// has the runtime run rbln-hook, a small static program that the agent copies to the host. The hook
// compares the container's configuration with a file that the agent keeps for the claim, and with sysfs.
// It needs no running agent, and it reads nothing of the container's image.
//
// The hook runs at every container start, so this package imports none of the agent's large libraries.
package hook

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"rbln-npu-operator/pkg/internal/npu"
)

// Claim is what the agent has verified for a prepared claim. The hook of one release may read the
// file of the release before or after it, so fields can be added but cannot change their meaning.
type Claim struct {
	Name    string   `json:"name"`
	Devices []Device `json:"devices"`
	// Groups are the RSD groups in which containers may start.
	Groups []Group `json:"groups,omitempty"`
	// Staged says that the groups change once an init container has started, so the agent must be told.
	Staged bool `json:"staged,omitempty"`
}

// Device is one of a claim's NPUs.
type Device struct {
	Address npu.Address `json:"address"`
	// Node is its node on the host.
	Node npu.DeviceNode `json:"node"`
	// Admin marks administrative access, which may see a faulty device.
	Admin bool `json:"admin,omitempty"`
	// NeedsGroup says that a container can use the device only through a group of exactly its devices.
	NeedsGroup bool `json:"needsGroup,omitempty"`
	// Entry is the host path of its class directory in sysfs, if the driver has one. The kernel makes that
	// directory anew at each binding, so another EntryInode means that the device has left its group.
	Entry      string `json:"entry,omitempty"`
	EntryInode uint64 `json:"entryInode,omitempty"`
	// Problem is a fault that sysfs does not show, as with a driver that has no status attribute.
	Problem string `json:"problem,omitempty"`
}

// Group is an RSD group whose members the agent has read back.
type Group struct {
	Members npu.Set `json:"members"`
	// Node is its node on the host. Another Inode means that the group has been made anew.
	Node  npu.DeviceNode `json:"node"`
	Inode uint64         `json:"inode"`
}

// ClaimsDir is the directory of the claims' files.
func ClaimsDir(runDir string) string { return filepath.Join(runDir, "claims") }

// ClaimFile is the file of the claim with that UID.
func ClaimFile(runDir, uid string) string { return filepath.Join(ClaimsDir(runDir), uid+".json") }

// ReadClaim reads the file of the claim with that UID.
func ReadClaim(runDir, uid string) (Claim, error) {
	var claim Claim
	data, err := os.ReadFile(ClaimFile(runDir, uid))
	if err == nil {
		err = json.Unmarshal(data, &claim)
	}
	if err != nil {
		return claim, fmt.Errorf("the node's agent has not confirmed the NPUs of the claim with the UID %s: %w",
			uid, err)
	}
	return claim, nil
}
