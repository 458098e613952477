package agent

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/internal/node/host"
)

// A pod that is deleted by force frees its NPUs in the cluster at once, but the kubelet still gives its
// containers the grace period of the pod's spec, which the tenant chooses. Such a container is an orphan: nobody
// is charged for its chips, and whoever is allocated them next waits for it. So the agent ends it.

// blockers has the containers that have kept a holder from being released. It is safe for concurrent use.
type blockers struct {
	mu   sync.Mutex
	byID map[string]blocker
}

type blocker struct {
	podUID string
	since  time.Time
}

func (b *blockers) add(container *host.Container) {
	// A static pod's UID is a hash with no dashes, and the API server never has it.
	if !strings.Contains(container.PodUID, "-") {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byID == nil {
		b.byID = map[string]blocker{}
	}
	if _, known := b.byID[container.ID]; !known {
		b.byID[container.ID] = blocker{container.PodUID, time.Now()}
	}
}

// takeOverdue forgets the containers whose pods exist, and returns and forgets those that have run for too long without.
func (b *blockers) takeOverdue(podExists func(uid string) bool, grace time.Duration) map[string]blocker {
	b.mu.Lock()
	defer b.mu.Unlock()
	overdue := map[string]blocker{}
	maps.DeleteFunc(b.byID, func(id string, container blocker) bool {
		if podExists(container.podUID) {
			return true
		}
		if time.Since(container.since) < grace {
			return false
		}
		overdue[id] = container
		return true
	})
	return overdue
}

// stopOrphans runs with the garbage collection, since it asks the API server.
func (a *agent) stopOrphans(ctx context.Context) error {
	if !a.pods.Synced() {
		return nil
	}
	isCached := func(uid string) bool { return a.pods.GetByUID(uid) != nil }
	overdue := a.blockers.takeOverdue(isCached, a.Timeouts.OrphanGrace)
	if len(overdue) == 0 {
		return nil
	}
	bound, err := a.pods.Fresh(ctx, metav1.NamespaceAll)
	if err != nil {
		return err
	}
	for id, container := range overdue {
		if !slices.ContainsFunc(bound, func(pod *corev1.Pod) bool { return string(pod.UID) == container.podUID }) {
			err = errors.Join(err, a.preparer.Containers.Stop(ctx, id, "its pod has been deleted, and its NPUs are counted as free"))
		}
	}
	return err
}
