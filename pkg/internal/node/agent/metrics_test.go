package agent_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

func TestMetricsReadings(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.Cards("1250", 2))
	r.withMetrics()
	r.start()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	must(t, r.host.SetReadings(r.address(1), sim.Readings{Celsius: 57, Watts: 212.5, MemoryUsed: 3 << 29, Utilization: 81.5}))
	must(t, r.host.SetReadings(r.address(4), sim.Readings{Celsius: 90, Watts: 90, MemoryUsed: 4096, Utilization: 90, Failed: true}))
	chip := r.host.Spec().Chips[1]
	labels := fmt.Sprintf(" name=rbln1 card=RBLN-CA25 deviceID=1250 uuid=%s hostname=%s driver_version=%s firmware_version=%[3]s namespace= pod= container=",
		chip.UUID, r.name, r.host.Spec().DriverVersion)
	want := series{
		"rbln_node_readings_up": "1", "rbln_node_readings_up source=rbln-smi": "1",
		"rbln_card_power_watts": "212.5 18.5", "rbln_npu_utilization name=rbln0": "0", "rbln_npu_memory_used name=rbln0": "0",
		"rbln_npu_health name=rbln4": "0", "rbln_npu_info name=rbln1 position=1 device=" + r.deviceName(1) + " sid=" + chip.Serial: "1",
	}
	// Of the chip that rbln-smi cannot read, only what sysfs has is left.
	for _, metric := range []struct{ name, defaultName, sound, failed string }{
		{"temperature", "TEMPERATURE", "57", ""},
		{"power", "CARD_POWER", "212.5", ""},
		{"utilization", "UTILIZATION", "81.5", ""},
		{"memory_used", "DRAM_USED", "1610612736", "4096"},
		{"memory_total", "DRAM_TOTAL", fmt.Sprint(chip.Memory), fmt.Sprint(chip.Memory)},
	} {
		for _, name := range []string{"rbln_npu_" + metric.name, "RBLN_DEVICE_STATUS:" + metric.defaultName} {
			want[name+labels], want[name+" name=rbln4"] = metric.sound, metric.failed
		}
	}
	r.awaitSeries(want)

	must(t, r.host.Remove(r.address(7)))
	must(t, r.host.SetStatus(r.address(6), sim.Fault))
	r.awaitSeries(series{
		"rbln_npu_health": "0 0 0 0 0 0 1 1", "RBLN_DEVICE_STATUS:HEALTH name=rbln7": "1", "rbln_npu_temperature name=rbln7": "",
		"rbln_node_devices state=faulty": "2", "rbln_node_devices state=free": "6", "rbln_node_largest_free_shape": "4",
	})

	must(t, r.host.SetFaults(sim.Faults{Query: sim.CommandFault{Mode: sim.Garbage}}))
	r.awaitSeries(series{"rbln_node_readings_up": "0", "rbln_npu_temperature": "", "rbln_card_power_watts": "", "rbln_npu_health name=rbln1": "0"})

	must(t, r.Patch(t.Context(), r.object(), client.RawPatch(types.MergePatchType, []byte(`{"spec":{"noMetrics":true}}`))))
	if left := r.awaitSeries(series{"rbln_npu_health": ""}); len(left) > 0 {
		t.Errorf("a node that is turned off serves %v", left)
	}
}

func TestMetricsOfADrainedCardThatIsPulled(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.Cards("1250", 2))
	r.withMetrics()
	r.start()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	if name := r.object().Status.Devices[4].MetricsName; name != "rbln4" {
		t.Errorf("the RBLNNode calls the chip %q, and its metrics rbln4", name)
	}
	r.patchObject(r.object(), fmt.Sprintf(`{"spec":{"outOfService":%q}}`, r.host.Spec().Chips[4].Serial))
	r.awaitSeries(series{"rbln_npu_out_of_service": "0 0 0 0 1 1 1 1"})
	for _, address := range []string{r.address(4), r.address(5), r.address(6), r.address(7)} {
		must(t, r.host.Remove(address))
	}
	r.awaitSeries(series{"rbln_npu_health": "0 0 0 0 1 1 1 1", "rbln_npu_out_of_service": "0 0 0 0 1 1 1 1", "rbln_card_faulty_chips": ""})
	r.patchObject(r.object(), `{"spec":{"outOfService":null}}`)
	r.awaitSeries(series{"rbln_card_faulty_chips name=rbln4": "4"})
}

func TestMetricsTakeMemoryFromSysfs(t *testing.T) {
	t.Parallel()
	const size = "16877879296"
	for name, tt := range map[string]struct {
		layout     sim.Layout
		omit       []string
		idle, busy string
	}{
		"both files":    {idle: "0", busy: "4096"},
		"accel class":   {layout: sim.LayoutAccel, idle: "0", busy: "4096"},
		"no dram_total": {omit: []string{"dram_total"}, idle: "0", busy: "4096"},
		"no dram_used":  {omit: []string{"dram_used"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hardware := sim.Cards("1220", 2)
			hardware.Layout, hardware.OmitAttributes = tt.layout, tt.omit
			r := newRig(t, defaultServer, hardware)
			r.withMetrics()
			r.start()
			r.awaitReason(v1alpha1.NodeReady, "Ready")
			must(t, r.host.SetReadings(r.address(1), sim.Readings{Celsius: 40, Watts: 50, MemoryUsed: 4096}))
			r.awaitSeries(series{"rbln_npu_memory_used": "0 4096", "rbln_npu_memory_total": size + " " + size})

			must(t, r.host.SetFaults(sim.Faults{Query: sim.CommandFault{Mode: sim.Fail}}))
			r.awaitSeries(series{
				"rbln_node_readings_up": "0", "rbln_npu_temperature": "", "rbln_npu_memory_total": size + " " + size,
				"rbln_npu_memory_used name=rbln0": tt.idle, "rbln_npu_memory_used name=rbln1": tt.busy,
			})
		})
	}
}

func TestMetricsOfHolders(t *testing.T) {
	inBothAPIs(t, (*rig).withMetrics, func(t *testing.T, r *rig) {
		r.awaitAvailable(upTo(8)...)
		api := " api=" + string(r.object().Spec.API)
		r.awaitSeries(series{
			"rbln_node_prepare_errors_total": "0 0", "rbln_node_repairs_total": "0 0 0", "rbln_node_ready": "1", "rbln_node_largest_free_shape": "8",
		})
		h := r.hold(0, 1)
		held := series{
			"rbln_npu_temperature container=c0 namespace=" + r.name + " pod=" + h.pod: "31 31",
			"rbln_node_devices state=held":                                            "2", "rbln_node_devices state=free": "6", "rbln_node_repairs_total": "0 0 0",
		}
		r.awaitSeries(held)
		r.awaitSeries(series{"rbln_node_prepare_duration_seconds" + api: "1", "rbln_node_prepare_errors_total" + api: "0"})
		r.restart()
		r.awaitAvailable(upTo(8)...)
		r.awaitSeries(held)

		must(t, r.host.DestroyGroup(r.host.Devices()[0].Group))
		r.awaitSeries(series{"rbln_node_repairs_total kind=group": "1", "rbln_node_repairs_total kind=record": "0"})
		files, _ := filepath.Glob(r.config.StateDir + "/ledger/*.json")
		must(t, os.Remove(files[0]))
		r.awaitSeries(series{"rbln_node_repairs_total kind=record": "1"})

		doomed := r.newHolder(2)
		must(t, r.host.SetStatus(r.address(2), sim.Fault))
		wantError(t, doomed.start(), "cannot be used")
		r.awaitSeries(series{"rbln_node_prepare_errors_total" + api: "1"})
		h.end()
		r.awaitSeries(series{"rbln_npu_health pod=" + h.pod: "", "rbln_node_devices state=held": "0"})

		if r.usesDRA() {
			shared := r.claimOf(request{name: "a", chips: []int{4}}, request{name: "b", chips: []int{5}})
			pod := r.pod(container{uses: []string{shared.Name}, init: true}, uses(shared.Name+"/a"), uses(shared.Name+"/b"))
			watcher := r.claimOf(request{name: "all", chips: []int{4, 6}, admin: true})
			r.pod(uses(watcher.Name))
			r.prepare(shared)
			r.prepare(watcher)
			r.awaitSeries(series{
				"rbln_npu_health name=rbln4": "0", "rbln_npu_health name=rbln4 container=c1 pod=" + pod.Name: "0",
				"rbln_npu_health name=rbln5 container=c2": "0", "rbln_npu_health name=rbln6 pod=": "0",
			})
		}
	})
}

func TestMetricsWaitForTheirPort(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	squatter := listen(t)
	r.config.MetricsPort = squatter.Addr().(*net.TCPAddr).Port
	r.start()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	r.hold(0)
	if !strings.Contains(r.logged(), "Cannot serve metrics yet") {
		t.Error("the log does not say that the port is taken")
	}
	must(t, squatter.Close())
	r.awaitSeries(series{"rbln_npu_temperature name=rbln0": "31"})
}

func TestMetricsNeverHoldUpAPod(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	r.withMetrics()
	r.config.ReadingsMaxAge = time.Hour
	r.start()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	must(t, r.host.ResetCalls())

	r.hangCollection()
	impatient, err := r.scrape("0.1")
	must(t, err)
	must(t, impatient.check(series{
		"rbln_node_readings_up source=rbln-smi": "0", "rbln_npu_temperature": "", "rbln_npu_health name=rbln0": "0",
	}))
	var scrapers sync.WaitGroup
	for range 4 {
		scrapers.Go(func() { _, _ = r.scrape("10") })
	}
	r.hold(1)
	must(t, r.host.SetFaults(sim.Faults{}))
	scrapers.Wait()
	r.awaitSeries(series{"rbln_node_readings_up": "0", "rbln_npu_memory_used name=rbln0": "0", "rbln_node_ready": "1"})
	collections := slices.DeleteFunc(r.host.Calls(), func(call string) bool { return call != "-j" })
	if len(collections) != 1 {
		t.Errorf("the scrapes ran rbln-smi %d times, want once for all", len(collections))
	}
}

func TestMetricsLeaveASealedDriverAlone(t *testing.T) {
	t.Parallel()
	hardware := sim.CA22x8()
	hardware.Driver = sim.DriverContainer
	r := newRig(t, defaultServer, hardware)
	r.withMetrics()
	r.config.HealthPort = r.config.MetricsPort // a policy may have chosen 9090 for the probes
	r.start()
	must(t, r.keepState(oldDriver.ID))
	eventually(t, r.startDriverPod(oldDriver, alreadyLoaded))
	r.awaitSeries(series{"rbln_node_readings_up source=rbln-smi": "1", "rbln_node_devices state=free": "8"})
	r.setFence("driver upgrade", "")
	r.awaitReason(v1alpha1.NodeWithdrawn, "Withdrawn")

	r.hangCollection()
	r.setFence("driver upgrade", "new")
	eventually(t, func() error {
		if r.step(newDriver).Permitted() == "" {
			return errors.New("no permit")
		}
		return nil
	})
	must(t, r.host.ResetCalls())
	r.awaitSeries(series{
		"rbln_node_readings_up": "", "rbln_npu_temperature": "", "rbln_npu_memory_used": "",
		"rbln_node_devices state=withheld": "8", "rbln_node_ready": "0",
	})
	if len(r.host.Calls()) > 0 {
		t.Errorf("while sealed, rbln-smi ran %v", r.host.Calls())
	}
	r.setFence("", "")
	r.awaitSeries(series{"rbln_node_readings_up source=rbln-smi": "1"})
}
