// Package metrics holds the controller's metrics, and serves them to the scrapers that the cluster authorizes.
package metrics

import (
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
)

// Outcome is how a pass over the policy or a driver ended, on the vendor's scale.
type Outcome int

// The values of Outcome.
const (
	Ready Outcome = iota
	NotReady
	// Unavailable says that the spec is missing, was refused, or could not be applied.
	Unavailable
)

// OutcomeOf returns the Outcome of a pass.
func OutcomeOf(applied, ready bool) Outcome {
	switch {
	case !applied:
		return Unavailable
	case !ready:
		return NotReady
	default:
		return Ready
	}
}

// Driver is what a pass found of one RBLNDriver.
type Driver struct {
	Outcome         Outcome
	Owned, Disputed int32
	Pools           []v1alpha1.NodePool
}

// Nodes counts the nodes that are to get their driver from the operator.
type Nodes struct {
	// Uncovered counts the nodes that have no RBLNDriver.
	Uncovered int
	// Upgrades counts by the value of the upgrade state's label, which may be empty.
	Upgrades map[string]int
}

const unknownState = "unknown"

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("rbln_operator_"+name, help, labels, nil)
}

var (
	policyStatus = describe("clusterpolicy_reconcile_status",
		"The active RBLNClusterPolicy: 0 ready, 1 not ready, 2 missing, refused or not applied.")
	driverStatus = describe("driver_reconcile_status", "An RBLNDriver: 0 ready, 1 not ready, 2 refused or not applied.", "name")
	passes       = describe("reconcile_total", "Passes over the policy or a driver.", "controller")
	failedPasses = describe("reconcile_failed_total", "Passes that ended not ready.", "controller")
	npuNodes     = describe("npu_nodes", "NPU nodes.", "workload")
	coverage     = describe("workload_coverage_state", "0 no nodes, 1 ready, 2 progressing, 3 no API offers the NPUs.", "workload")
	poolRatio    = describe("driver_pool_ready_ratio",
		"The share of a pool's nodes that are ready, or 0 if it has none.", "driver", "pool")
	ownedNodes    = describe("driver_owned_nodes", "Nodes that an RBLNDriver owns.", "driver")
	disputed      = describe("driver_selector_conflict_nodes", "Nodes on which an RBLNDriver's selector ties with another's.", "driver")
	uncovered     = describe("driver_uncovered_nodes", "Nodes that need a driver and have no RBLNDriver.")
	upgradeNodes  = describe("driver_upgrade_nodes", "Nodes in each state of a driver upgrade.", "state")
	evictionPause = describe("eviction_paused", "1 while so many NPUs are dead at once that no pod is evicted from them.")

	coverageScale = map[v1beta1.WorkloadState]int{
		v1beta1.WorkloadEmpty: 0, v1beta1.WorkloadReady: 1, v1beta1.WorkloadProgressing: 2, v1beta1.WorkloadUncovered: 3,
	}
)

type passCount struct{ all, failed int }

func (c *passCount) add(outcome Outcome) {
	c.all++
	if outcome != Ready {
		c.failed++
	}
}

// Fleet is a prometheus.Collector of what the reconcilers last found. The reconcilers run only on the leader, so a
// standby has no series. A scrape's cost does not depend on the number of nodes.
type Fleet struct {
	upgradeStates []string

	mu                         sync.Mutex
	policyPasses, driverPasses passCount
	policy                     Outcome
	workloads                  []v1beta1.WorkloadStatus
	drivers                    map[string]Driver
	nodes                      func() Nodes
	evictionPaused             float64
}

// NewFleet returns a Fleet that reports each of these upgrade states, and any other as unknown.
func NewFleet(upgradeStates []string) *Fleet {
	return &Fleet{upgradeStates: upgradeStates, drivers: map[string]Driver{}, nodes: func() Nodes { return Nodes{} }}
}

// PolicyPass records a pass over the policies. workloads is empty if there is no policy.
func (f *Fleet) PolicyPass(outcome Outcome, workloads []v1beta1.WorkloadStatus) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.policyPasses.add(outcome)
	f.policy, f.workloads = outcome, slices.Clone(workloads)
}

// DriverPass records a pass over a driver.
func (f *Fleet) DriverPass(name string, found Driver) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.driverPasses.add(found.Outcome)
	found.Pools = slices.Clone(found.Pools)
	f.drivers[name] = found
}

// ForgetDriver ends the series of a driver and its pools.
func (f *Fleet) ForgetDriver(name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.drivers, name)
}

// SetEvictionPaused records whether eviction from dead NPUs is paused.
func (f *Fleet) SetEvictionPaused(paused bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.evictionPaused = 0
	if paused {
		f.evictionPaused = 1
	}
}

// CountNodesWith names the function that each scrape asks.
func (f *Fleet) CountNodesWith(count func() Nodes) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.nodes = count
}

// Describe implements prometheus.Collector.
func (*Fleet) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		policyStatus, driverStatus, passes, failedPasses, npuNodes, coverage,
		poolRatio, ownedNodes, disputed, uncovered, upgradeNodes, evictionPause,
	} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (f *Fleet) Collect(out chan<- prometheus.Metric) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.policyPasses.all == 0 {
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	for controller, count := range map[string]passCount{"clusterpolicy": f.policyPasses, "driver": f.driverPasses} {
		out <- prometheus.MustNewConstMetric(passes, prometheus.CounterValue, float64(count.all), controller)
		out <- prometheus.MustNewConstMetric(failedPasses, prometheus.CounterValue, float64(count.failed), controller)
	}
	gauge(policyStatus, float64(f.policy))
	gauge(evictionPause, f.evictionPaused)
	for name, driver := range f.drivers {
		gauge(driverStatus, float64(driver.Outcome), name)
		gauge(ownedNodes, float64(driver.Owned), name)
		gauge(disputed, float64(driver.Disputed), name)
		for _, pool := range driver.Pools {
			gauge(poolRatio, float64(pool.Ready)/float64(max(pool.Desired, 1)), name, pool.Name)
		}
	}
	if len(f.workloads) == 0 {
		return // Without a policy, no reconciler follows the nodes.
	}
	for _, workload := range f.workloads {
		gauge(npuNodes, float64(workload.NodeCount), string(workload.Type))
		gauge(coverage, float64(coverageScale[workload.State]), string(workload.Type))
	}
	nodes, unknown := f.nodes(), 0
	gauge(uncovered, float64(nodes.Uncovered))
	for _, state := range f.upgradeStates {
		gauge(upgradeNodes, float64(nodes.Upgrades[state]), state)
	}
	// Whoever may label a Node must not be able to add series.
	for state, count := range nodes.Upgrades {
		if !slices.Contains(f.upgradeStates, state) {
			unknown += count
		}
	}
	gauge(upgradeNodes, float64(unknown), unknownState)
}
