package agent

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/nodestate"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/prose"
)

// maxEventMessage is what the API server keeps of an event.
const maxEventMessage = 1024

// announceHealth tells the Node of the devices that have gone out or come back since the last state,
// in one event for each direction: a lost card is one event, not four.
func (a *agent) announceHealth(ctx context.Context, last, state *nodestate.State) {
	faulty := map[npu.Address]bool{}
	if last != nil {
		for _, device := range last.Devices {
			faulty[device.Address] = device.Verdict.Fault
		}
	}
	var lost, recovered []string
	for _, device := range state.Devices {
		if device.Verdict.Fault && !faulty[device.Address] {
			lost = append(lost, device.Address.Name()+": "+device.Verdict.Problem)
		} else if !device.Verdict.Fault && faulty[device.Address] {
			recovered = append(recovered, device.Address.Name())
		}
	}
	// The kubelet also uses the name for the UID, which is what kubectl describe looks for.
	node := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: a.NodeName, UID: types.UID(a.NodeName)}
	if len(lost) > 0 {
		klog.FromContext(ctx).Info("NPUs are unhealthy", "devices", lost)
		a.events.Event(node, corev1.EventTypeWarning, "NPUUnhealthy", prose.Shorten(strings.Join(lost, "; "), maxEventMessage))
	}
	if len(recovered) > 0 {
		klog.FromContext(ctx).Info("NPUs are healthy again", "devices", recovered)
		message := "Healthy again: " + strings.Join(recovered, ", ")
		a.events.Event(node, corev1.EventTypeNormal, "NPURecovered", prose.Shorten(message, maxEventMessage))
	}
}

// warning is something that a pod has been told.
type warning struct {
	pod             types.UID
	reason, message string
}

// warnHolders tells each pod once of a fault in its devices, and of anything else that keeps its containers from starting.
func (a *agent) warnHolders() {
	state := a.state.Load()
	if state == nil {
		return
	}
	warned := map[warning]bool{}
	for _, record := range a.preparer.Records() {
		warn := func(reason, message string) {
			for _, pod := range a.podsOf(record) {
				w := warning{pod.UID, reason, prose.Shorten(message, maxEventMessage)}
				if !a.warned[w] && !warned[w] {
					a.events.Event(pod, corev1.EventTypeWarning, w.reason, w.message)
				}
				warned[w] = true
			}
		}
		var faults []string
		for _, device := range state.Devices {
			if device.Verdict.Fault && record.ExclusiveDevices().Has(device.Address) {
				faults = append(faults, device.Address.Name()+": "+device.Verdict.Problem)
			}
		}
		if len(faults) > 0 {
			warn("NPUUnhealthy", strings.Join(faults, "; "))
		}
		if _, err := a.preparer.Injector.DrivesOf(record); err != nil {
			warn("RDSDrivesWithheld", "The pod does not get this node's drives for RDS, because "+err.Error()+".")
		}
		if err := a.preparer.Unrepaired(record.ID); err != nil && len(faults) == 0 {
			warn("NPUUnavailable", "No container can start with the pod's NPUs at present: "+err.Error())
		}
	}
	a.warned = warned
}

func (a *agent) podsOf(record ledger.Record) []*corev1.Pod {
	if record.Kind == v1alpha1.HolderClaim {
		return a.dra.PodsOf(record)
	}
	pod := a.pods.Get(record.Namespace, record.Name)
	if pod == nil || podinfo.Finished(pod) {
		return nil
	}
	return []*corev1.Pod{pod}
}
