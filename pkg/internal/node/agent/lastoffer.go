package agent

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/nodestate"
	"rbln-npu-operator/pkg/internal/npu"
)

// A free chip is offered only after a search for its foreign users. A restarted agent cannot wait for
// its own search: the Node still advertises what the last agent offered, and the kubelet fails a pod whose
// chips are not healthy. So the last agent's search stands until then. If a foreign user has come in
// between, PreStartContainer refuses the chip.

// lastOfferFile lists the chips that the device plugin offers. It is in the run directory, so after a
// reboot only the holders' chips are offered before the first search.
const lastOfferFile = "offered"

// readLastOffer returns the chips that the last agent offered. Without the file they wait for the first search.
func readLastOffer(runDir string) npu.Set {
	data, _ := os.ReadFile(filepath.Join(runDir, lastOfferFile))
	var addresses []npu.Address
	for name := range strings.FieldsSeq(string(data)) {
		address, err := npu.ParseName(name)
		if err == nil {
			addresses = append(addresses, address)
		}
	}
	return npu.NewSet(addresses...)
}

// recordOffer notes for the next agent which chips the device plugin offers to new pods.
func (a *agent) recordOffer(ctx context.Context, offered npu.Set) {
	if offered.Equal(a.lastOffer) {
		return
	}
	err := host.WriteOrRemove(filepath.Join(a.RunDir, lastOfferFile), strings.Join(offered.Names(), "\n"), len(offered) > 0)
	if err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot record the offered NPUs", "reason", err.Error())
		return
	}
	a.lastOffer = offered
}

// updateLastOffer keeps lastOfferFile current. Before the first search it only forgets the last agent's
// offer, and only if the vendor's plugins may have handed out chips since.
func (a *agent) updateLastOffer(ctx context.Context, state *nodestate.State) {
	switch {
	case state.Takeover.Pending != nil:
		a.recordOffer(ctx, nil)
	case state.ForeignUsersKnown && state.HasSpec():
		a.recordOffer(ctx, state.OfferedByDevicePlugin())
	}
}
