package custody

import (
	"context"
	"time"

	"rbln-npu-operator/pkg/internal/node/ledger"
)

// Succeed is Acquire for a container that the kubelet is about to start with devices from the device
// plugin. The kubelet never says when it has taken them from an earlier container, such as the pod's
// init container or a pod that has ended, so this releases those once the host shows them gone.
func (c *Custody) Succeed(ctx context.Context, record ledger.Record) error {
	for _, earlier := range c.ledger.Records() {
		// The kubelet accounts for each resource name apart, so its word covers no other.
		if earlier.Kind != record.Kind || earlier.Grants[0].Request != record.Grants[0].Request || !earlier.Held().Overlaps(record.Held()) {
			continue
		}
		if err := c.patiently(ctx, func() error { return c.Idle(earlier) }); err != nil {
			return err
		}
		if earlier.ID == record.ID {
			record.Namespace, record.Name = earlier.Namespace, earlier.Name
		} else if err := c.Release(ctx, earlier.ID); err != nil {
			return err
		}
	}
	return c.Acquire(ctx, record)
}

// Name notes whose a record is. It waits out a repair, and leaves a longer hand-over or release to the next audit.
func (c *Custody) Name(id, namespace, name string) error {
	if record, _ := c.ledger.Get(id); record.Namespace == namespace && record.Name == name {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.Patience)
	defer cancel()
	unlock, _ := c.locks.Lock(ctx, id)
	if unlock == nil {
		return nil
	}
	defer unlock()
	record, found := c.ledger.Get(id)
	if !found {
		return nil
	}
	defer c.Changed()
	record.Namespace, record.Name = namespace, name
	return c.ledger.Put(record)
}

// startPatience is how many times Patience a container may take from its hand-over to its first process.
const startPatience = 24

// IsRecent reports whether the holder's container may be starting, and so not be a process yet.
func (c *Custody) IsRecent(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.servedAt[id]) < startPatience*c.Patience
}

func (c *Custody) noteServed(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.servedAt[id] = time.Now()
}

func (c *Custody) forgetServed(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.servedAt, id)
}
