package agent

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/metrics"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/podinfo"
)

const metricsPattern = "GET /metrics"

func (a *agent) newExporter() *metrics.Exporter {
	return metrics.New(metrics.Config{
		NodeName: a.NodeName, Kubelet: kubelet.PodResources(a.PodResourcesDir), MaxAge: a.ReadingsMaxAge,
		// A runner of its own, so that calls stuck in the driver do not use up those of prepares.
		SMI:  smi.Client{Runner: &host.SMI{Root: host.Root(a.HostRoot)}},
		Node: a.metricsNode, Users: a.users, Observe: a.preparer.Gate.Observe, MemoryUsed: a.inventory.MemoryUsed,
	})
}

// serveMetrics keeps trying a port that is taken: nothing about metrics may stop the agent.
func (a *agent) serveMetrics(ctx context.Context) {
	// On the health port, the probes' server has the metrics too.
	if a.MetricsPort <= 0 || a.MetricsPort == a.HealthPort {
		return
	}
	mux := http.NewServeMux()
	mux.Handle(metricsPattern, a.exporter.Handler(ctx))
	server := &http.Server{
		Addr: ":" + strconv.Itoa(a.MetricsPort), Handler: mux,
		ReadTimeout: 30 * time.Second, ReadHeaderTimeout: 5 * time.Second, IdleTimeout: 2 * time.Minute,
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	var logged string
	for {
		err := server.ListenAndServe()
		if errors.Is(err, http.ErrServerClosed) {
			return
		}
		if err.Error() != logged {
			klog.FromContext(ctx).Error(err, "Cannot serve metrics yet", "port", a.MetricsPort)
			logged = err.Error()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(a.RepairInterval):
		}
	}
}

func (a *agent) metricsNode() *metrics.Node {
	state := a.state.Load()
	if state == nil {
		return nil
	}
	node := &metrics.Node{
		Off: state.Spec.NoMetrics, Ready: state.Readiness().Status == metav1.ConditionTrue, Repairs: a.preparer.Repairs(),
		AskKubelet: slices.ContainsFunc(state.Holders, func(holder ledger.Record) bool { return holder.Kind != v1alpha1.HolderClaim }),
	}
	for _, device := range state.Devices {
		chip := metrics.Chip{Device: device.Device, Label: device.Label, State: metrics.Free}
		chip.OutOfService = device.OutOfService
		switch {
		case device.Problem != "":
			chip.State = metrics.Faulty
		case state.IsTaken(device):
			chip.State = metrics.Held
		case !state.IsFree(device):
			chip.State = metrics.Withheld
		}
		node.Chips = append(node.Chips, chip)
	}
	return node
}

// users names one container for each chip in use. Claims are resolved from the ledger and the pods,
// since not every kubelet lists them.
func (a *agent) users(listed []kubelet.Container) map[npu.Address]metrics.User {
	state, users := a.state.Load(), map[npu.Address]metrics.User{}
	byID := map[string]metrics.User{}
	for _, container := range listed {
		if pod := a.pods.Get(container.Namespace, container.Pod); pod != nil && podinfo.Finished(pod) {
			continue
		}
		user := metrics.User{Namespace: container.Namespace, Pod: container.Pod, Container: container.Name}
		for _, id := range container.NPUs(a.DriverName) {
			if other, shared := byID[id]; !shared || user.Pod < other.Pod {
				byID[id] = user
			}
		}
	}
	for _, holder := range state.Holders {
		if holder.Kind == v1alpha1.HolderClaim {
			for address, consumer := range a.dra.Consumers(holder) {
				users[address] = metrics.User{Namespace: holder.Namespace, Pod: consumer.Pod, Container: consumer.Container}
			}
			continue
		}
		var recorded metrics.User
		if holder.FromDevicePlugin() {
			recorded = metrics.User{Namespace: holder.Namespace, Pod: holder.Name}
		}
		for _, allocated := range holder.Devices {
			address := allocated.Address
			device, _ := state.Snapshot.Device(address)
			// The vendor's plugins, whose pods may still run, go by rblnN.
			users[address] = cmp.Or(byID[address.Name()], byID[cmp.Or(allocated.VendorName, device.Name)], recorded)
		}
	}
	return users
}
