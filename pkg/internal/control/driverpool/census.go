package driverpool

import (
	"maps"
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

// entry is what the status of drivers needs of one node.
type entry struct {
	owner string
	pool  pool
	// tied names the drivers whose selectors tie on the node, separated by commas.
	tied                      string
	ready, wantsSMD, smdReady bool
	wait                      wait
	// unplaceable says that the node has reported, and its platform is incomplete or invalid.
	unplaceable bool
	// uncovered says that the node needs a driver and has no owner.
	uncovered bool
	// upgrade is the value of cluster.UpgradeStateLabel.
	upgrade string
}

type count struct{ desired, ready int32 }

func (c count) plus(nodes int32, ready bool) count {
	c.desired += nodes
	if ready {
		c.ready += nodes
	}
	return c
}

// tally sums up the nodes of one driver. Those without a pool count under the zero pool.
type tally struct {
	pools map[pool]count
	smd   count
	// troubled holds the nodes that wait or are disputed.
	troubled map[string]entry
}

// census keeps a tally for each driver as nodes change, so that a status costs nothing for the nodes that are ready.
type census struct {
	mu      sync.Mutex
	nodes   map[string]entry
	tallies map[string]*tally
	// judged holds the fingerprint of the drivers that each node was last decided against.
	judged map[string]string
	// overall counts across drivers.
	overall metrics.Nodes
}

func newCensus() *census {
	return &census{nodes: map[string]entry{}, tallies: map[string]*tally{}, judged: map[string]string{}, overall: metrics.Nodes{Upgrades: map[string]int{}}}
}

// observe records a node, or forgets it if the fingerprint is empty. It returns the drivers whose tally changed.
func (c *census) observe(node, fingerprint string, now entry) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.nodes[node]
	c.nodes[node], c.judged[node] = now, fingerprint
	if fingerprint == "" {
		delete(c.nodes, node)
		delete(c.judged, node)
	}
	if before == now {
		return nil
	}
	return append(c.add(node, before, -1), c.add(node, now, 1)...)
}

func (c *census) add(node string, e entry, sign int32) (drivers []string) {
	if e.uncovered {
		c.overall.Uncovered += int(sign)
	}
	if e.owner != "" || e.upgrade != "" {
		if c.overall.Upgrades[e.upgrade] += int(sign); c.overall.Upgrades[e.upgrade] == 0 {
			delete(c.overall.Upgrades, e.upgrade)
		}
	}
	drivers = strings.FieldsFunc(e.tied, func(r rune) bool { return r == ',' })
	if e.owner != "" && !slices.Contains(drivers, e.owner) {
		drivers = append(drivers, e.owner)
	}
	for _, driver := range drivers {
		t := c.tallies[driver]
		if t == nil {
			t = &tally{pools: map[pool]count{}, troubled: map[string]entry{}}
			c.tallies[driver] = t
		}
		if driver == e.owner {
			if t.pools[e.pool] = t.pools[e.pool].plus(sign, e.ready); t.pools[e.pool].desired == 0 {
				delete(t.pools, e.pool)
			}
			if e.wantsSMD {
				t.smd = t.smd.plus(sign, e.smdReady)
			}
		}
		if sign < 0 {
			delete(t.troubled, node)
		} else if e.wait != (wait{}) || e.tied != "" {
			t.troubled[node] = e
		}
		if len(t.pools)+len(t.troubled) == 0 {
			delete(c.tallies, driver)
		}
	}
	return drivers
}

func (c *census) tally(driver string) tally {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.tallies[driver]
	if t == nil {
		return tally{}
	}
	return tally{pools: maps.Clone(t.pools), smd: t.smd, troubled: maps.Clone(t.troubled)}
}

func (c *census) countNodes() metrics.Nodes {
	c.mu.Lock()
	defer c.mu.Unlock()
	return metrics.Nodes{Uncovered: c.overall.Uncovered, Upgrades: maps.Clone(c.overall.Upgrades)}
}

// covers reports whether every node has been decided against the drivers with that fingerprint.
func (c *census) covers(nodes []corev1.Node, fingerprint string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range nodes {
		if c.judged[nodes[i].Name] != fingerprint {
			return false
		}
	}
	return true
}
