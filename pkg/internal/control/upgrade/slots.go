package upgrade

import (
	"context"
	"fmt"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// slots enforces maxParallelUpgrades without trusting the cache. The leader asks the API server once which nodes are
// under way. From then on the leader is the only writer: it books a slot before it writes, and frees a slot only once
// the API server confirms the node's state. No call after the first depends on the number of nodes.
type slots struct {
	live client.Reader

	mu            sync.Mutex
	counted       bool
	held, waiting map[string]struct{}
}

func newSlots(live client.Reader) *slots {
	return &slots{live: live, held: map[string]struct{}{}, waiting: map[string]struct{}{}}
}

// count finds the slots that an earlier leader gave out.
func (s *slots) count(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.counted {
		return nil
	}
	states := make([]string, len(underWay))
	for i, one := range underWay {
		states[i] = string(one)
	}
	selector, err := labels.Parse(fmt.Sprintf("%s in (%s)", stateLabel, strings.Join(states, ",")))
	if err != nil {
		return fmt.Errorf("select the nodes that are upgrading: %w", err)
	}
	nodes := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}}
	if err := s.live.List(ctx, nodes, client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return fmt.Errorf("list the nodes that are upgrading: %w", err)
	}
	for _, node := range nodes.Items {
		if holdsSlot(state(node.Labels[stateLabel]), node.Labels) {
			s.held[node.Name] = struct{}{}
		}
	}
	s.counted = true
	return nil
}

func (s *slots) holds(node string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, held := s.held[node]
	return held
}

// take books a slot for a node. If no slot is free, it queues the node and returns false.
func (s *slots) take(node string, limit int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.held, node)
	if limit > 0 && len(s.held) >= limit {
		s.waiting[node] = struct{}{}
		return false
	}
	delete(s.waiting, node)
	s.held[node] = struct{}{}
	return true
}

// set records whether a node holds a slot according to the API server.
func (s *slots) set(node string, held bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if held {
		s.held[node] = struct{}{}
	} else {
		delete(s.held, node)
	}
}

// next takes a node off the queue if a slot is free. Every reconcile ends with a call to next, so a node that no longer
// wants a slot passes the slot on.
func (s *slots) next(limit int) (node string, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if limit > 0 && len(s.held) >= limit {
		return "", false
	}
	for node := range s.waiting {
		delete(s.waiting, node)
		return node, true
	}
	return "", false
}
