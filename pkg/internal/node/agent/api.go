package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/nodestate"
)

// apiFile names the API whose holders the node may have. With it an agent serves them at once after a
// restart, even with no API server, and does not skip the wait of a change that was under way.
const apiFile = "api"

func readActiveAPI(stateDir string) v1alpha1.API {
	data, _ := os.ReadFile(filepath.Join(stateDir, apiFile)) // Without the file, both APIs are checked for holders.
	if api := v1alpha1.API(strings.TrimSpace(string(data))); api == v1alpha1.APIDRA || api == v1alpha1.APIDevicePlugin {
		return api
	}
	return ""
}

// switchOver takes up the spec's workload and API on a node that has been drained.
func (a *agent) switchOver(ctx context.Context, state *nodestate.State) error {
	wanted := state.Spec.API
	// Read the ledger once more, because a holder may have been recorded since the state's inputs were gathered.
	if err := nodestate.WaitingFor(nodestate.HoldersOfOtherAPI(a.preparer.Records(), wanted)); err != nil {
		return err
	}
	dropsPlugin := wanted == v1alpha1.APIDRA || state.ChangesWorkload()
	if dropsPlugin && !a.devicePlugin.Retire() {
		return errors.New("waiting for the kubelet to drop the device plugin")
	}
	if state.ChangesWorkload() {
		if err := a.changeWorkload(ctx, state); err != nil {
			return err
		}
	}
	if wanted == a.activeAPI || wanted == v1alpha1.APINone {
		return nil
	}
	return a.activateAPI(ctx, wanted)
}

func (a *agent) activateAPI(ctx context.Context, api v1alpha1.API) error {
	if err := host.WriteFile(filepath.Join(a.StateDir, apiFile), []byte(api+"\n"), 0o644); err != nil {
		return fmt.Errorf("cannot record the node's API; is the disk full? %w", err)
	}
	klog.FromContext(ctx).Info("Taking up an API", "api", api, "before", a.activeAPI)
	a.activeAPI = api
	return nil
}
