package custody

import (
	"context"
	"errors"

	"rbln-npu-operator/pkg/internal/node/ledger"
)

var errSealed = errors.New("the node's driver is being replaced; the pod will start once the new one is up")

// Seal stops all hand-overs and all use of rbln-smi, so that the module can be unloaded.
// It reports false, and does nothing, while there is a holder or one is being served. It also
// reports false while it ends an observation, and Changed is called once that is over.
func (c *Custody) Seal() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.acquiring > 0 || len(c.ledger.Records()) > 0:
	case c.interrupt != nil:
		c.interrupt()
	default:
		c.sealed = true
		c.Inventory.PauseSMI(true)
	}
	return c.sealed
}

// Unseal undoes Seal, and reports whether there was anything to undo.
func (c *Custody) Unseal() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	was := c.sealed
	c.sealed = false
	c.Inventory.PauseSMI(false)
	return was
}

// Observe lets one caller at a time read the driver's sensors, unless custody is sealed. The caller
// must stop when the returned context ends, and call done. Hand-overs do not wait for it.
func (c *Custody) Observe(ctx context.Context) (_ context.Context, done func(), allowed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sealed || c.forVMs || c.interrupt != nil {
		return ctx, nil, false
	}
	ctx, cancel := context.WithCancel(ctx)
	c.interrupt = cancel
	return ctx, func() {
		c.mu.Lock()
		c.interrupt = nil
		c.mu.Unlock()
		if ctx.Err() != nil {
			c.Changed()
		}
		cancel()
	}, true
}

func (c *Custody) isSealed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sealed
}

// enter counts a hand-over, unless custody is sealed or serves the other workload.
func (c *Custody) enter(record ledger.Record) (leave func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sealed {
		return nil, errSealed
	}
	if err := fits(record, c.forVMs); err != nil {
		return nil, err
	}
	c.acquiring++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.acquiring--
	}, nil
}
