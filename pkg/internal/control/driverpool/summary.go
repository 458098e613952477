package driverpool

import (
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/control/metrics"
)

// pool identifies a pool within its driver.
type pool struct {
	name     string
	platform platform
}

// nodeSummary is what the status of drivers needs of one node.
type nodeSummary struct {
	owner string
	pool  pool
	// tied names the drivers whose selectors tie on the node, separated by commas.
	tied                      string
	ready, wantsSMD, smdReady bool
	wait                      wait
	// unplaceable says that the node has reported, and its platform is incomplete or invalid.
	unplaceable bool
	// rdsProblem says why a node with the label for RDS binds no drive.
	rdsProblem string
	// uncovered says that the node needs a driver and has no owner.
	uncovered bool
	// upgrade is the value of config.UpgradeStateLabel.
	upgrade string
}

type count struct{ desired, ready int32 }

func (c count) withNode(ready bool) count {
	c.desired++
	if ready {
		c.ready++
	}
	return c
}

// drivers returns the RBLNDrivers whose status shows the node: the node's owner, and the drivers that tie on the node.
func (n nodeSummary) drivers() []string {
	drivers := strings.FieldsFunc(n.tied, func(r rune) bool { return r == ',' })
	if n.owner != "" && !slices.Contains(drivers, n.owner) {
		drivers = append(drivers, n.owner)
	}
	return drivers
}

// driverCounts sums up the nodes of one driver. Nodes without a pool count under the zero pool.
type driverCounts struct {
	pools map[pool]count
	smd   count
	// troubled holds the nodes that wait for something, or on which drivers tie.
	troubled map[string]nodeSummary
}

// nodeSummaries passes the node reconciler's results to the driver reconciler, which counts them anew in each batch.
type nodeSummaries struct {
	mu     sync.Mutex
	byNode map[string]decidedNode
}

type decidedNode struct {
	nodeSummary
	// fingerprint identifies the drivers that the node was last decided against.
	fingerprint string
}

func newNodeSummaries() *nodeSummaries { return &nodeSummaries{byNode: map[string]decidedNode{}} }

// observe records a node, or forgets it if the fingerprint is empty. It returns the drivers whose counts changed.
func (s *nodeSummaries) observe(node, fingerprint string, now nodeSummary) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.byNode[node].nodeSummary
	if fingerprint == "" {
		delete(s.byNode, node)
	} else {
		s.byNode[node] = decidedNode{now, fingerprint}
	}
	if before == now {
		return nil
	}
	return append(before.drivers(), now.drivers()...)
}

func (s *nodeSummaries) countFor(driver string) driverCounts {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := driverCounts{pools: map[pool]count{}, troubled: map[string]nodeSummary{}}
	for name, node := range s.byNode {
		if node.owner == driver {
			counts.pools[node.pool] = counts.pools[node.pool].withNode(node.ready)
			if node.wantsSMD {
				counts.smd = counts.smd.withNode(node.smdReady)
			}
		}
		troubled := node.wait != (wait{}) || node.tied != "" || node.rdsProblem != ""
		if troubled && slices.Contains(node.drivers(), driver) {
			counts.troubled[name] = node.nodeSummary
		}
	}
	return counts
}

// countNodes counts across drivers, for the metrics.
func (s *nodeSummaries) countNodes() metrics.Nodes {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := metrics.Nodes{Upgrades: map[string]int{}}
	for _, node := range s.byNode {
		if node.uncovered {
			counts.Uncovered++
		}
		if node.owner != "" || node.upgrade != "" {
			counts.Upgrades[node.upgrade]++
		}
	}
	return counts
}

// covers reports whether every node has been decided against the drivers with that fingerprint.
func (s *nodeSummaries) covers(nodes []corev1.Node, fingerprint string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range nodes {
		if s.byNode[nodes[i].Name].fingerprint != fingerprint {
			return false
		}
	}
	return true
}
