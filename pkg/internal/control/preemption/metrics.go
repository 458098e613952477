package preemption

import "github.com/prometheus/client_golang/prometheus"

// result says how a winner's reservation has ended. The values are those of a metric's label.
type result string

const (
	// succeeded means that the winner has a node.
	succeeded result = "succeeded"
	// cancelled means that the winner has gone, or that the reservation ended before anybody was evicted.
	cancelled result = "cancelled"
	// failed means that pods were evicted, and the winner still waits.
	failed result = "failed"
)

type metrics struct {
	// elected is closed once this controller leads. A standby has no series.
	elected     <-chan struct{}
	preemptions *prometheus.CounterVec
	victims     prometheus.Counter
	reserved    *prometheus.GaugeVec
}

func newMetrics(elected <-chan struct{}) *metrics {
	m := &metrics{
		elected: elected,
		preemptions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "rbln_operator_preemptions_total", Help: "Reservations for a pod of higher priority, by how they ended.",
		}, []string{"result"}),
		victims: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "rbln_operator_preempted_pods_total", Help: "Pods that were evicted for a pod of higher priority.",
		}),
		reserved: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "rbln_operator_preemption_waiting_pods", Help: "Pods that a node is reserved for.",
		}, []string{"node"}),
	}
	for _, result := range []result{succeeded, cancelled, failed} {
		m.preemptions.WithLabelValues(string(result))
	}
	return m
}

func (m *metrics) Describe(descriptions chan<- *prometheus.Desc) {
	m.preemptions.Describe(descriptions)
	m.victims.Describe(descriptions)
	m.reserved.Describe(descriptions)
}

func (m *metrics) Collect(values chan<- prometheus.Metric) {
	select {
	case <-m.elected:
		m.preemptions.Collect(values)
		m.victims.Collect(values)
		m.reserved.Collect(values)
	default:
	}
}

func (m *metrics) setWinners(node string, winners int) {
	if winners == 0 {
		m.reserved.DeleteLabelValues(node)
	} else {
		m.reserved.WithLabelValues(node).Set(float64(winners))
	}
}
