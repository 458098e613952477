package metrics

import (
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/version"
)

// vendorGauge is one of the vendor exporter's metrics, under both of its names.
type vendorGauge [2]*prometheus.Desc

func newVendorGauge(name, defaultName, help string) vendorGauge {
	labels := []string{
		"card", "name", "uuid", "deviceID", "driver_version", "firmware_version", "namespace", "pod", "container",
	}
	return vendorGauge{describe(name, help, labels...), describe("RBLN_DEVICE_STATUS:"+defaultName, help, labels...)}
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append(labels, "hostname"), nil)
}

var (
	temperature = newVendorGauge("rbln_npu_temperature", "TEMPERATURE", "The chip's temperature in degrees Celsius.")
	power       = newVendorGauge("rbln_npu_power", "CARD_POWER",
		"The card's power in watts. Each of its chips repeats it: sum rbln_card_power_watts instead.")
	memoryUsed  = newVendorGauge("rbln_npu_memory_used", "DRAM_USED", "The chip's memory in use, in bytes.")
	memoryTotal = newVendorGauge("rbln_npu_memory_total", "DRAM_TOTAL", "The chip's memory in bytes.")
	utilization = newVendorGauge("rbln_npu_utilization", "UTILIZATION", "The chip's utilization in percent.")
	health      = newVendorGauge("rbln_npu_health", "HEALTH", "0 if the chip is healthy, 1 if not.")

	cardPower = describe("rbln_card_power_watts", "The card's power, once for each card.", "card", "sid")
	chipInfo  = describe("rbln_npu_info", "Joins a chip's name to its device name, card and place.",
		"name", "device", "sid", "numa_node", "position")
	outOfService = describe("rbln_npu_out_of_service", "1 if the chip has been drained, 0 if not.", "name", "sid")
	devices      = describe("rbln_node_devices", "The node's chips by state.", "state")
	largestShape = describe("rbln_node_largest_free_shape",
		"The NPUs in the largest aligned block that is wholly free.")
	ready      = describe("rbln_node_ready", "1 if the node's RBLNNode is Ready, 0 if not.")
	readingsUp = describe("rbln_node_readings_up", "1 if rbln-smi gave the sensors' readings, 0 if not.", "source")
	repairs    = describe("rbln_node_repairs_total", "What the agent has mended for running holders.", "kind")
	buildInfo  = describe("rbln_node_build_info", "The agent's version.", "version")
)

// scrape is the series of one answer. It is an unchecked [prometheus.Collector].
type scrape struct {
	hostname string
	series   []prometheus.Metric
}

func (s *scrape) Describe(chan<- *prometheus.Desc) {}

func (s *scrape) Collect(out chan<- prometheus.Metric) {
	for _, series := range s.series {
		out <- series
	}
}

func (s *scrape) add(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	valid := make([]string, 0, len(labels)+1)
	for _, label := range labels {
		// Sysfs may hold any bytes, and a label that is not UTF-8 would make MustNewConstMetric panic.
		valid = append(valid, strings.ToValidUTF8(label, ""))
	}
	valid = append(valid, strings.ToValidUTF8(s.hostname, ""))
	s.series = append(s.series, prometheus.MustNewConstMetric(desc, kind, value, valid...))
}

func (s *scrape) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.add(desc, prometheus.GaugeValue, value, labels...)
}

func (s *scrape) addChips(chips []Chip, readings map[npu.Address]npu.Reading, users map[npu.Address]User) {
	cards := map[string]bool{}
	for _, chip := range chips {
		var reading npu.Reading
		// A chip without a name has lost its driver since the readings were taken, so its readings are dropped.
		if chip.Name != "" {
			reading = readings[chip.Address]
		}
		user := users[chip.Address]
		labels := []string{
			chip.Product(), chip.Label, chip.UUID, strings.TrimPrefix(chip.DeviceID, "0x"),
			chip.DriverVersion, chip.Firmware, user.Namespace, user.Pod, user.Container,
		}
		for gauge, value := range map[vendorGauge]*float64{
			temperature: reading.Celsius,
			power:       reading.CardWatts,
			memoryUsed:  reading.MemoryUsed,
			memoryTotal: reading.MemoryTotal,
			utilization: reading.Utilization,
			health:      new(oneIf(chip.State == Faulty)),
		} {
			if value != nil {
				s.gauge(gauge[0], *value, labels...)
				s.gauge(gauge[1], *value, labels...)
			}
		}
		if reading.CardWatts != nil && !cards[chip.Card()] {
			cards[chip.Card()] = true
			s.gauge(cardPower, *reading.CardWatts, chip.Product(), chip.Card())
		}
		s.gauge(outOfService, oneIf(chip.OutOfService), chip.Label, chip.Card())
		s.gauge(chipInfo, 1,
			chip.Label, chip.Address.Name(), chip.Card(), strconv.Itoa(chip.NUMA), strconv.Itoa(chip.Position))
	}
}

func (s *scrape) addNode(node *Node, sensors collection) {
	counts := map[State]int{Free: 0, Held: 0, Faulty: 0, Withheld: 0}
	for _, chip := range node.Chips {
		counts[chip.State]++
	}
	for state, count := range counts {
		s.gauge(devices, float64(count), string(state))
	}
	for kind, count := range node.Repairs {
		s.add(repairs, prometheus.CounterValue, float64(count), kind)
	}
	if sensors.tried {
		s.gauge(readingsUp, oneIf(sensors.up), sourceSMI)
	}
	s.gauge(largestShape, float64(largestFreeShape(node.Chips)))
	s.gauge(ready, oneIf(node.Ready))
	s.gauge(buildInfo, 1, version.Version)
}

func largestFreeShape(chips []Chip) (largest int) {
	type block struct{ level, number int }
	free := map[block]int{}
	for _, chip := range chips {
		if chip.State != Free {
			continue
		}
		largest = max(largest, 1)
		for level, size := range npu.BlockSizes {
			b := block{level, chip.Blocks[level]}
			free[b]++
			if free[b] == size {
				largest = max(largest, size)
			}
		}
	}
	return largest
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
