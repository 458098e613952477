package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/nodestate"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// The kubelet fails, for good, each pod with NPU limits that reaches it while the device plugin is
// away, and the Node goes on advertising the NPUs for up to 10 seconds. So an agent that is told to
// stop keeps serving until the controller's taint has stopped the scheduler.

var (
	errNodeOpen = errors.New("waiting for the controller to set the taint " + rbln.RestartTaint)
	errBinding  = errors.New("waiting for pods that the scheduler may still be binding")
)

// delayShutdown returns the context that the agent runs under. It ends once told has ended and the
// device plugin can go without failing a pod, or when stop is called.
func (a *agent) delayShutdown(told context.Context) (ctx context.Context, stop func()) {
	ctx, stop = context.WithCancel(context.WithoutCancel(told))
	go func() {
		defer stop()
		select {
		case <-ctx.Done():
		case <-told.Done():
			a.stopping.Store(true)
			a.awaitClosedNode(ctx)
		}
	}()
	return ctx, stop
}

// awaitClosedNode returns when no pod can be failed by the device plugin's end, or after ShutdownTimeout.
func (a *agent) awaitClosedNode(ctx context.Context) {
	if a.ShutdownTimeout <= 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, a.ShutdownTimeout)
	defer cancel()
	logger := klog.FromContext(ctx)
	var quiet nodestate.DrainCheck
	var logged string
	for a.acceptsLimitsPods() {
		node, err := a.client.CoreV1().Nodes().Get(ctx, a.NodeName, metav1.GetOptions{})
		if apierrors.IsUnauthorized(err) {
			return // The agent's pod was deleted by force, and the next agent needs the ledger now.
		}
		if err == nil && isNotReady(node) {
			return // Kubernetes closes such a node itself, and a machine that shuts down has little time.
		}
		if err == nil {
			err = a.checkNoArrivals(node)
		}
		quiet.Blocker = err
		quiet.RequireStable(time.Now(), a.Timeouts.Binding, errBinding)
		if quiet.Blocker == nil {
			quiet.Blocker = a.confirmAdmitted(ctx)
		}
		if quiet.Blocker == nil {
			return
		}
		if ctx.Err() == nil && quiet.Blocker.Error() != logged {
			logged = quiet.Blocker.Error()
			logger.Info("Serving on before the agent stops", "reason", logged)
		}
		select {
		case <-ctx.Done():
			logger.Error(quiet.Blocker, "Stopping anyway, so pods that reach the node now may fail", "waited", a.ShutdownTimeout.String())
			return
		case <-time.After(a.Timeouts.Binding / 10):
		}
	}
}

// acceptsLimitsPods reports whether the kubelet has healthy NPUs from this agent to give to a new pod.
func (a *agent) acceptsLimitsPods() bool {
	state := a.state.Load()
	return state != nil && len(state.OfferedByDevicePlugin()) > 0 && a.devicePlugin.Ready() == nil
}

func isNotReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionFalse
	})
}

// checkNoArrivals returns nil if the node is closed and no cached pod is on its way to the kubelet.
func (a *agent) checkNoArrivals(node *corev1.Node) error {
	closed := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == rbln.RestartTaint })
	if !closed {
		return errNodeOpen
	}
	return a.checkAdmitted(a.pods.List())
}

// confirmAdmitted asks the API server, because the cache of pods may lag.
func (a *agent) confirmAdmitted(ctx context.Context) error {
	bound, err := a.pods.Fresh(ctx, metav1.NamespaceAll)
	if err != nil {
		return err
	}
	return a.checkAdmitted(bound)
}

// checkAdmitted names a pod with NPU limits that the kubelet has not admitted yet. The kubelet adds the
// condition Initialized, true or false, with its first status, which it writes after admission.
func (a *agent) checkAdmitted(bound []*corev1.Pod) error {
	for _, pod := range bound {
		needsPlugin := len(podinfo.PluginResources(pod, a.state.Load().CountsResource)) > 0
		ending := podinfo.Finished(pod) || pod.DeletionTimestamp != nil
		admitted := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodInitialized })
		if needsPlugin && !ending && !admitted {
			return fmt.Errorf("waiting for the kubelet to admit pod %s/%s", pod.Namespace, pod.Name)
		}
	}
	return nil
}
