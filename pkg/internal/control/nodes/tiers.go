package nodes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/packing"
)

// tiers gives each new NPU node the packing tier that has the fewest nodes of its product. So a pool of up to ten nodes
// gets a strict order, and a larger pool gets tiers of equal size. A node keeps its tier, whoever has set it.
//
// The cache shows a new label only after a while, so the tiers are counted here. It is safe for concurrent use.
type tiers struct {
	mu sync.Mutex
	// byNode is nil until the cached Nodes have been read.
	byNode map[string]productTier
	counts map[productTier]int
}

type productTier struct{ product, tier string }

// of returns the value of an NPU node's [packing.TierLabel].
func (t *tiers) of(ctx context.Context, cache client.Reader, node *corev1.Node, product string) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byNode == nil {
		var nodes corev1.NodeList
		if err := cache.List(ctx, &nodes, client.HasLabels{packing.TierLabel}, client.UnsafeDisableDeepCopy); err != nil {
			return "", fmt.Errorf("list the nodes' packing tiers: %w", err)
		}
		t.byNode, t.counts = map[string]productTier{}, map[productTier]int{}
		for i := range nodes.Items {
			labels := nodes.Items[i].Labels
			t.set(nodes.Items[i].Name, productTier{labels[config.ProductLabel], labels[packing.TierLabel]})
		}
	}
	tier := cmp.Or(node.Labels[packing.TierLabel], t.byNode[node.Name].tier)
	if tier == "" {
		var counts [packing.Tiers]int
		for i := range counts {
			counts[i] = t.counts[productTier{product, strconv.Itoa(i)}]
		}
		tier = strconv.Itoa(slices.Index(counts[:], slices.Min(counts[:])))
	}
	t.set(node.Name, productTier{product, tier})
	return tier, nil
}

// set and remove need the lock.
func (t *tiers) set(node string, now productTier) {
	t.remove(node)
	t.byNode[node] = now
	t.counts[now]++
}

func (t *tiers) remove(node string) {
	if before, known := t.byNode[node]; known {
		delete(t.byNode, node)
		t.counts[before]--
	}
}

// forget frees the place of a node that has gone.
func (t *tiers) forget(node string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.remove(node)
}
