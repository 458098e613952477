// Package metrics owns the series that a node serves to Prometheus. It does work only when scraped, and it shares
// no lock and no limit on rbln-smi calls with prepares, so a scrape cannot delay a pod.
package metrics

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

const (
	// maxScrapes is how many scrapes are answered at once. The port is open to the cluster, and each scrape costs
	// memory.
	maxScrapes = 8
	// maxWait is how long a scrape waits for its sources. It is within Prometheus's default timeout.
	maxWait = 9 * time.Second
)

// State is what a chip can be used for. A faulty chip is Faulty even while it is held.
type State string

// The states of a chip.
const (
	Free     State = "free"
	Held     State = "held"
	Faulty   State = "faulty"
	Withheld State = "withheld"
)

// Chip is a device as the agent judges it.
type Chip struct {
	npu.Device
	// Label is the value of the label "name": unique on the node, also for a chip that has no Name.
	Label string
	State State
	// OutOfService says that the chip has been drained, whatever its State.
	OutOfService bool
}

// User is the container that a chip's series name.
type User struct{ Namespace, Pod, Container string }

// Node is the agent's own state of the node, which takes no I/O to get.
type Node struct {
	// Off says that the node's metrics are turned off.
	Off   bool
	Ready bool
	Chips []Chip
	// Repairs counts the agent's repairs by kind.
	Repairs map[string]int
	// AskKubelet says that some holder's containers are known only to the kubelet.
	AskKubelet bool
}

// Config is what the exporter needs.
type Config struct {
	NodeName string
	SMI      smi.Client
	Kubelet  kubelet.PodResources
	// MemoryUsed reads the bytes in use from sysfs, and leaves out the chips for which it cannot.
	MemoryUsed func(npu.Set) map[npu.Address]int64
	// MaxAge is how long the answers of SMI, Kubelet and MemoryUsed are reused.
	MaxAge time.Duration
	// Node returns nil while the agent is starting.
	Node func() *Node
	// Users names the user of each held chip, given the kubelet's list if it was asked and has answered.
	Users func([]kubelet.Container) map[npu.Address]User
	// Observe grants the use of the driver until done is called or the context that it returns ends.
	Observe func(context.Context) (_ context.Context, done func(), allowed bool)
}

// Exporter collects the node's metrics and answers scrapes. It is safe for concurrent use.
type Exporter struct {
	Config
	registry  *prometheus.Registry
	durations *prometheus.HistogramVec
	failures  *prometheus.CounterVec
	passes    *prometheus.GaugeVec
	scrapes   chan struct{}

	sensors    sharedJob[collection]
	containers sharedJob[[]kubelet.Container]
	// logged is the last outcome that was logged. It needs no lock, because only one collection runs at a time.
	logged collection
}

// New returns an exporter. It reads nothing until the first scrape.
func New(config Config) *Exporter {
	hostname := prometheus.Labels{"hostname": config.NodeName}
	e := &Exporter{
		Config: config, registry: prometheus.NewRegistry(), scrapes: make(chan struct{}, maxScrapes),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:        "rbln_node_prepare_duration_seconds",
			Help:        "How long the kubelet waited for a hand-over of NPUs.",
			ConstLabels: hostname,
			Buckets:     []float64{0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 45},
		}, []string{"api"}),
		failures: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "rbln_node_prepare_errors_total", Help: "Hand-overs of NPUs that failed.", ConstLabels: hostname,
		}, []string{"api"}),
		passes: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name:        "rbln_node_last_pass_timestamp_seconds",
			Help:        "When the last finished pass of one of the agent's loops began.",
			ConstLabels: hostname,
		}, []string{"loop"}),
	}
	e.registry.MustRegister(e.durations, e.failures, e.passes)
	return e
}

// Prepares starts one API's series at zero, and returns the function that counts a prepare.
func (e *Exporter) Prepares(api v1alpha1.API) func(took time.Duration, failed bool) {
	durations, failures := e.durations.WithLabelValues(string(api)), e.failures.WithLabelValues(string(api))
	return func(took time.Duration, failed bool) {
		durations.Observe(took.Seconds())
		failures.Add(oneIf(failed))
	}
}

// TimePasses wraps a loop's step so that it records each pass. The series is 0 until the first pass has finished.
func (e *Exporter) TimePasses(loop string, step func(context.Context)) func(context.Context) {
	lastPass := e.passes.WithLabelValues(loop)
	return func(ctx context.Context) {
		began := time.Now()
		step(ctx)
		lastPass.Set(float64(began.UnixMilli()) / 1000)
	}
}

// Handler answers scrapes. Collections run under ctx and not under the request's context, because other scrapes
// share a collection and still need it when its first scraper gives up.
func (e *Exporter) Handler(ctx context.Context) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		select {
		case e.scrapes <- struct{}{}:
			defer func() { <-e.scrapes }()
		default:
			http.Error(w, "more than "+strconv.Itoa(maxScrapes)+" scrapes at once", http.StatusServiceUnavailable)
			return
		}
		node := e.Node()
		if node == nil {
			http.Error(w, "starting", http.StatusServiceUnavailable)
			return
		}
		// A node that is turned off answers with no series. Its pod is still a target, which must not look down.
		var gatherers prometheus.Gatherers
		if !node.Off {
			waiting, cancel := context.WithTimeout(request.Context(), sourceTimeout(request))
			defer cancel()
			current := prometheus.NewRegistry()
			current.MustRegister(e.scrape(ctx, waiting, node))
			gatherers = prometheus.Gatherers{e.registry, current}
		}
		// The write deadline keeps a scraper that stops reading from holding one of the maxScrapes slots for ever.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(maxWait))
		options := promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}
		promhttp.HandlerFor(gatherers, options).ServeHTTP(w, request)
	})
}

// Wait returns when nothing that a scrape has started still runs. End the handler's context first.
func (e *Exporter) Wait() {
	e.sensors.drain()
	e.containers.drain()
}

// sourceTimeout returns how long a scrape may wait for its sources. It is shorter than the scraper's own timeout,
// so that a hung source costs only the sensor readings and the chips' health is still reported.
func sourceTimeout(request *http.Request) time.Duration {
	timeout, err := time.ParseDuration(request.Header.Get("X-Prometheus-Scrape-Timeout-Seconds") + "s")
	if err != nil || timeout <= 0 {
		return maxWait
	}
	return min(timeout-timeout/5, maxWait)
}

func (e *Exporter) scrape(ctx, waiting context.Context, node *Node) *scrape {
	collecting := e.sensors.start(e.MaxAge, func() collection { return e.collect(ctx, node.Chips) })
	var containers []kubelet.Container
	if node.AskKubelet {
		containers, _ = e.containers.start(e.MaxAge, func() []kubelet.Container {
			// The error is dropped, because the agent's garbage collection already reports a kubelet that does not
			// answer.
			listed, _ := e.Kubelet.List(ctx)
			return listed
		}).await(waiting)
	}
	sensors, inTime := collecting.await(waiting)
	if !inTime {
		sensors = collection{tried: true}
	}
	s := &scrape{hostname: e.NodeName}
	users := e.Users(containers)
	s.addChips(node.Chips, sensors.readings, users)
	s.addCardFaults(node.Chips, users)
	s.addNode(node, sensors)
	return s
}
