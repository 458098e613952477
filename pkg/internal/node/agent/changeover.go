package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// A node has one API at a time: nothing in Kubernetes stops the scheduler from booking a device once
// through each. To change, it withdraws its devices, serves its holders until the last has gone, and
// only then offers the other API.

// apiFile names the API whose holders the node may have. With it an agent serves them at once after a
// restart, even with no API server, and does not skip the wait of a change that was under way.
const apiFile = "api"

func readActiveAPI(stateDir string) v1alpha1.API {
	data, _ := os.ReadFile(filepath.Join(stateDir, apiFile)) // without it, both APIs are checked for holders
	if api := v1alpha1.API(strings.TrimSpace(string(data))); api == v1alpha1.APIDRA || api == v1alpha1.APIDevicePlugin {
		return api
	}
	return ""
}

// vacancy is the audit's answer to whether the node is empty enough for one change or withdrawal.
type vacancy struct {
	// began identifies that change or withdrawal. The spec's generation would not, since a recreated RBLNNode counts from 1 again.
	began time.Time
	// since is when the node was first seen vacant, and blocker why it is not yet.
	since   time.Time
	blocker error
}

var errChecking = errors.New("checking that no pod uses the other API or workload")

// changeOver switches to the wanted workload and API if the node has been found vacant, and otherwise says what it waits for.
func (a *agent) changeOver(ctx context.Context, last, v *State) error {
	if last != nil && last.changing != nil && last.Spec == v.Spec {
		v.changeBegan = last.changeBegan
	} else {
		v.changeBegan = v.Now
	}
	found := a.vacancy.Load()
	if found == nil || !found.began.Equal(v.changeBegan) {
		return errChecking
	}
	if found.blocker != nil {
		return found.blocker
	}
	if holders := a.recordedByOtherAPI(v.Spec.API); len(holders) > 0 {
		return waitingFor(holders) // They have come since the audit looked.
	}
	if (v.Spec.API == v1alpha1.APIDRA || v.ChangesWorkload()) && !a.devicePlugin.Retire() {
		return errors.New("waiting for the kubelet to drop the device plugin")
	}
	if v.ChangesWorkload() {
		if err := a.changeWorkload(ctx, v); err != nil {
			return err
		}
	}
	if v.Spec.API == a.activeAPI || v.Spec.API == v1alpha1.APINone {
		return nil
	}
	return a.takeUp(ctx, v.Spec.API)
}

func (a *agent) takeUp(ctx context.Context, api v1alpha1.API) error {
	if err := host.WriteFile(filepath.Join(a.StateDir, apiFile), []byte(api+"\n"), 0o644); err != nil {
		return fmt.Errorf("cannot record the node's API; is the disk full? %w", err)
	}
	klog.FromContext(ctx).Info("Taking up an API", "api", api, "before", a.activeAPI)
	a.activeAPI = api
	return nil
}

// checkVacancy runs in the audit loop, since it asks the API server.
func (a *agent) checkVacancy(ctx context.Context) {
	v := a.state.Load()
	if v == nil || v.changing == nil {
		return
	}
	found := &vacancy{began: v.changeBegan}
	if last := a.vacancy.Load(); last != nil && last.began.Equal(v.changeBegan) {
		found.since = last.since
	}
	switch {
	case v.ChangesWorkload():
		found.blocker = a.unheld(ctx, v)
	case v.Spec.API == v1alpha1.APIDRA:
		found.blocker = a.devicePluginVacant(ctx, a.countsResource)
	default:
		found.blocker = a.draVacant(ctx, anyClaim)
	}
	if v.ActiveAPI != "" {
		found.settle(a.Timeouts.Binding, errChecking)
	}
	a.vacancy.Store(found)
	a.syncDue.Send()
}

// settle believes a vacancy only once it has lasted: the scheduler may still be binding a pod that
// it placed before the devices were withdrawn.
func (v *vacancy) settle(period time.Duration, meanwhile error) {
	if v.blocker != nil {
		v.since = time.Time{}
		return
	}
	if v.since.IsZero() {
		v.since = time.Now()
	}
	if time.Since(v.since) < period {
		v.blocker = meanwhile
	}
}

// devicePluginVacant waits for the pods that have a blocking resource, and for the Node to advertise no NPU.
func (a *agent) devicePluginVacant(ctx context.Context, blocking func(resource string) bool) error {
	// The cache first, since holders may take days to finish.
	if err := a.limitsHolders(ctx, a.pods.List(), blocking); err != nil {
		return err
	}
	// The node before its pods: once the scheduler sees no NPUs there, no more pods come.
	node, err := a.client.CoreV1().Nodes().Get(ctx, a.NodeName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	bound, err := a.pods.Fresh(ctx, metav1.NamespaceAll)
	if err == nil {
		err = a.limitsHolders(ctx, bound, blocking)
	}
	if err != nil {
		return err
	}
	a.devicePlugin.Prune(ctx)
	for name, quantity := range node.Status.Allocatable {
		if a.countsResource(string(name)) && !quantity.IsZero() {
			return fmt.Errorf("waiting for the Node to stop advertising %s; if this lasts, another device plugin serves it", name)
		}
	}
	return nil
}

// countsResource leaves out, on a node for containers, what another plugin gives to virtual machines
// from the chips that an administrator has bound for it.
func (a *agent) countsResource(name string) bool {
	if v := a.state.Load(); v.Workload.ForVMs || v.ChangesWorkload() {
		return rbln.IsResource(name)
	}
	return rbln.IsContainerResource(name)
}

func (a *agent) limitsHolders(ctx context.Context, bound []*corev1.Pod, blocking func(resource string) bool) error {
	holders := a.recordedByOtherAPI(v1alpha1.APIDRA)
	asking := slices.DeleteFunc(slices.Clone(bound), func(pod *corev1.Pod) bool {
		return podinfo.Finished(pod) || len(podinfo.PluginResources(pod, blocking)) == 0
	})
	for _, pod := range a.devicePlugin.WithDevices(ctx, asking) {
		holders = append(holders, fmt.Sprintf("%s %s/%s", v1alpha1.HolderPod, pod.Namespace, pod.Name))
	}
	if len(holders) > 0 {
		return waitingFor(holders)
	}
	return nil
}

func anyClaim(ledger.Record) bool { return true }

// draVacant waits for the recorded claims, for the slice to go, and for the blocking claims that are allocated here.
func (a *agent) draVacant(ctx context.Context, blocking func(claim ledger.Record) bool) error {
	if holders := a.recorded(v1alpha1.HolderClaim); len(holders) > 0 {
		return waitingFor(holders)
	}
	if !a.dra.HasServed() {
		return nil
	}
	if !a.dra.Withdrawn() {
		return errors.New("waiting for the ResourceSlice to go")
	}
	claims, err := a.dra.Holding(ctx, blocking)
	if err != nil || len(claims) == 0 {
		return err
	}
	return waitingFor(claims)
}

// recordedByOtherAPI names the holders in the ledger that keep the node from offering this API.
func (a *agent) recordedByOtherAPI(api v1alpha1.API) []string {
	if api == v1alpha1.APIDRA {
		return append(a.recorded(v1alpha1.HolderPod), a.recorded(v1alpha1.HolderVM)...)
	}
	return a.recorded(v1alpha1.HolderClaim)
}

func (a *agent) recorded(kind v1alpha1.HolderKind) (holders []string) {
	for _, record := range a.preparer.Records() {
		if record.Kind == kind && len(record.ExclusiveDevices()) > 0 {
			holders = append(holders, record.String())
		}
	}
	return holders
}

func waitingFor(holders []string) error {
	slices.Sort(holders)
	return errors.New("waiting for " + strings.Join(slices.Compact(holders), ", "))
}
