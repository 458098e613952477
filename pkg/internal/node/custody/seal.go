package custody

import "errors"

var errSealed = errors.New("the node's driver is being replaced; the pod will start once the new one is up")

// Seal stops all hand-overs and all use of rbln-smi, so that the module can be unloaded.
// It reports false, and does nothing, while there is a holder or one is being served.
func (c *Custody) Seal() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.acquiring == 0 && len(c.ledger.Records()) == 0 {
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

func (c *Custody) isSealed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sealed
}

// enter counts a hand-over, unless custody is sealed.
func (c *Custody) enter() (leave func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sealed {
		return nil, errSealed
	}
	c.acquiring++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.acquiring--
	}, nil
}
