package agent

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/hook"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/prose"
)

// regroup makes the claims' groups follow their containers. It has a loop of its own, since it
// may wait both for the API server and for rbln-smi.
func (a *agent) regroup(ctx context.Context) {
	err := a.dra.Regroup(withLogger(ctx, a.Loggers.DRA))
	if err != nil && !errors.Is(err, context.Canceled) && err.Error() != a.regroupError {
		klog.FromContext(ctx).Error(err, "Cannot regroup yet")
	}
	a.regroupError = fmt.Sprint(err)
}

// listenToHook hears of the containers that start and stop. Containers start without the listener too,
// so its failure does not stop the agent.
func (a *agent) listenToHook(ctx context.Context) {
	err := hook.Listen(withLogger(ctx, a.Loggers.DRA), a.RunDir, func(ctx context.Context, notice hook.Notice) {
		if !a.takeover.Status().LedgerOutdated {
			a.dra.HandleNotice(ctx, notice)
		}
	})
	if err != nil {
		klog.FromContext(ctx).Error(err, "A container that follows an init container may be refused once")
	}
}

// podDevices returns all the NPUs of a pod, through either API. A container is stopped if it can reach any
// other, so known is false wherever the list may be incomplete.
func (a *agent) podDevices(uid string) (devices npu.Set, known bool) {
	pod := a.pods.GetByUID(uid)
	if pod == nil {
		return nil, false
	}
	fromPlugin, pluginKnows := a.devicePlugin.PodDevices(uid)
	fromClaims, claimsKnown := a.dra.PodDevices(pod)
	devices = fromPlugin.Union(fromClaims)
	// A pod with none may be missing from a checkpoint that was lost, or have had its devices from elsewhere.
	return devices, pluginKnows && claimsKnown && len(devices) > 0
}

// announceStop tells a pod why one of its containers has been stopped.
func (a *agent) announceStop(podUID, container, reason string) {
	pod := a.pods.GetByUID(podUID)
	if pod == nil {
		return
	}
	subject := "a container"
	if container != "" {
		subject = "container " + container
	}
	message := fmt.Sprintf("The NPU driver stopped %s because %s. A container that restarts gets the pod's own NPUs again.", subject, reason)
	a.events.Event(pod, corev1.EventTypeWarning, "NPUMoved", prose.Shorten(message, maxEventMessage))
}
