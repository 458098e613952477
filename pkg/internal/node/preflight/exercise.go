package preflight

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/npu"
)

// Exercise makes a group of one idle device and destroys it again, as the agent would for a pod.
// name is the device's name in either style, or its PCI address.
func (s *Survey) Exercise(ctx context.Context, name string, out io.Writer) error {
	if s.Err() != nil { // its holders may be unknown
		return errors.New("no group was made, since the agent could not serve this node")
	}
	device, err := s.idle(strings.ToLower(strings.TrimSpace(name)))
	if err != nil {
		return err
	}
	notes, err := os.MkdirTemp("", "rbln-preflight")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(notes) }() // it is in the temporary directory
	ctx = context.WithoutCancel(ctx)           // an interruption must not leave the group behind
	groups, members := rsd.New(s.root, s.client, notes, nil), npu.Set{device.Address}

	began := time.Now()
	node, err := groups.Ensure(ctx, members, func(group rsd.Group) error {
		if group.ID != 0 {
			return fmt.Errorf("%s has just been put in group %d by someone else", device.Address.Name(), group.ID)
		}
		return nil
	})
	created := time.Since(began)
	during, readErr := s.client.Groups(ctx)
	began = time.Now()
	sweepErr := groups.Sweep(ctx, func() []npu.Set { return nil }, func(rsd.Group) error { return nil })
	if sweepErr != nil {
		sweepErr = fmt.Errorf("the group of %s may be left; destroy it with rbln-smi group -d: %w", device.Name, sweepErr)
	}
	if err := errors.Join(err, readErr, sweepErr); err != nil {
		return err
	}
	destroyed := time.Since(began)

	told, _ := during.Device(device.Address)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\nGroup %d of %s took %s to make, with its node %s, and %s to destroy.\n",
		told.Group, device.Address.Name(), created.Round(time.Millisecond), node.Path, destroyed.Round(time.Millisecond))
	facts := []fact{judged("A group's node goes with the group", !s.root.Exists(node.Path), "%s", node.Path)}
	if before, _ := s.report.Device(device.Address); before.Index > 0 {
		facts = append(facts, judged("-g -j counts npu from 0 in each group", told.Index == 0, "its index went from %d to %d", before.Index, told.Index))
	}
	printFacts(w, facts)
	return w.Flush()
}

func (s *Survey) idle(name string) (npu.Device, error) {
	for _, d := range s.snapshot.Devices {
		if name == "" || name != d.Name && name != string(d.Address) && name != d.Address.Name() {
			continue
		}
		switch told, listed := s.report.Device(d.Address); {
		case d.Problem != "":
			return d, fmt.Errorf("%s cannot be used: %s", name, d.Problem)
		case len(s.holders[d.Address]) > 0:
			return d, fmt.Errorf("%s is in use by %s: choose an idle device", name, strings.Join(s.holders[d.Address], ", "))
		case !listed || !d.NeedsGroup():
			return d, fmt.Errorf("rbln-smi shows no group for %s, so none can be made", name)
		case told.Group != 0:
			return d, fmt.Errorf("%s is in group %d, which a pod may need: choose a device of group 0", name, told.Group)
		}
		return d, nil
	}
	return npu.Device{}, fmt.Errorf("no NPU is called %q: give a name or PCI address from the table above", name)
}
