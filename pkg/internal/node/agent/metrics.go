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
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/metrics"
	"rbln-npu-operator/pkg/internal/node/podresources"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/podinfo"
)

const metricsPattern = "GET /metrics"

func (a *agent) newExporter() *metrics.Exporter {
	return metrics.New(metrics.Config{
		NodeName: a.NodeName, Kubelet: podresources.Kubelet(a.PodResourcesDir), MaxAge: a.ReadingsMaxAge,
		// A runner of its own, so that calls stuck in the driver do not use up those of prepares.
		SMI:  smi.Client{Runner: &host.SMI{Root: host.Root(a.HostRoot)}},
		Node: a.metricsNode, Users: a.users, Observe: a.preparer.Gate.Observe, MemoryUsed: a.inventory.MemoryUsed,
	})
}

// serveMetrics keeps trying a port that is taken: nothing about metrics may stop the agent.
func (a *agent) serveMetrics(ctx context.Context) {
	if a.MetricsPort <= 0 || a.MetricsPort == a.HealthPort { // then the probes' server has them
		return
	}
	mux := http.NewServeMux()
	mux.Handle(metricsPattern, a.exporter.Handler(ctx))
	server := &http.Server{Addr: ":" + strconv.Itoa(a.MetricsPort), Handler: mux, ReadTimeout: 30 * time.Second, ReadHeaderTimeout: 5 * time.Second, IdleTimeout: 2 * time.Minute}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	for logged := ""; ; {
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
	v := a.state.Load()
	if v == nil {
		return nil
	}
	node := &metrics.Node{
		Off: v.Spec.NoMetrics, Ready: v.Readiness().Status == metav1.ConditionTrue, Repairs: a.preparer.Repairs(),
		AskKubelet: slices.ContainsFunc(v.Holders, func(holder ledger.Record) bool { return holder.Kind != v1alpha1.HolderClaim }),
	}
	for _, device := range v.Devices {
		chip := metrics.Chip{Device: device.Device, Label: device.Label, State: metrics.Free}
		switch {
		case device.Problem != "":
			chip.State = metrics.Faulty
		case device.Held:
			chip.State = metrics.Held
		case device.Withheld != "" || v.API == v1alpha1.APINone:
			chip.State = metrics.Withheld
		}
		node.Chips = append(node.Chips, chip)
	}
	return node
}

// label names the devices for their series. One that has lost its rblnN keeps it until another
// takes it, so that its series goes on and shows the fault.
func (v *State) label(last *State) {
	before, taken := map[npu.Address]string{}, map[string]bool{"": true}
	if last != nil {
		for _, device := range last.Devices {
			before[device.Address] = device.Label
		}
	}
	for _, candidate := range []func(*DeviceStatus) string{
		func(d *DeviceStatus) string { return d.Name },
		func(d *DeviceStatus) string { return before[d.Address] },
		func(d *DeviceStatus) string { return d.Address.Name() },
	} {
		for i := range v.Devices {
			if d := &v.Devices[i]; d.Label == "" && !taken[candidate(d)] {
				d.Label = candidate(d)
				taken[d.Label] = true
			}
		}
	}
}

// users names one container for each chip in use. Claims are resolved from the ledger and the pods,
// since not every kubelet lists them.
func (a *agent) users(listed []podresources.Container) map[npu.Address]metrics.User {
	v, users := a.state.Load(), map[npu.Address]metrics.User{}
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
	for _, holder := range v.Holders {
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
			device, _ := v.Snapshot.Device(address)
			// The vendor's plugins, whose pods may still run, go by rblnN.
			users[address] = cmp.Or(byID[address.Name()], byID[cmp.Or(allocated.VendorName, device.Name)], recorded)
		}
	}
	return users
}
