package smi

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"rbln-npu-operator/tests/sim/internal/kernel"
)

// The telling phrase is wrapped over two lines, as help texts are.
const groupHelp = `Usage: rbln-smi group [-h] [-c GROUP_ID] [-a NPUS] [-d GROUP_IDS]

Options:
  -h, --help    Show this help
  -c GROUP_ID   Create an RSD group
  -a NPUS       %s
                %s to the new group (comma-separated)
  -d GROUP_IDS  Destroy RSD groups (comma-separated)
`

func (c Command) group(ctx context.Context, args []string) error {
	var help bool
	var create, attach, destroy string
	flags := flag.NewFlagSet("group", flag.ContinueOnError)
	flags.BoolVar(&help, "help", false, "")
	flags.BoolVar(&help, "h", false, "")
	flags.StringVar(&create, "c", "", "")
	flags.StringVar(&attach, "a", "", "")
	flags.StringVar(&destroy, "d", "", "")
	if err := parse(flags, args); err != nil {
		return err
	}
	state, err := c.Kernel.Read()
	if err != nil {
		return err
	}
	c.noise(state)
	if help {
		first, second := "Attach NPU", "IDs"
		if state.Spec.SMI.PCISelectors {
			first, second = "Attach NPUs by PCI", "address"
		}
		_, err := fmt.Fprintf(c.Stdout, groupHelp, first, second)
		return err
	}
	ids, err := integers(create + destroy)
	creating := len(ids) == 1 && create != "" && attach != "" && destroy == ""
	if err != nil || !creating && (create != "" || attach != "") {
		return fmt.Errorf("%w: want -c ID -a LIST, or -d ID[,ID...]", errUsage)
	}

	var result outcome
	err = c.Kernel.Serially(func() error {
		if err := sleep(ctx, state.Faults.GroupDelay); err != nil {
			return err
		}
		return c.Kernel.Update(func(s *kernel.State) (err error) {
			switch {
			case !s.Loaded:
				return kernel.ErrNotLoaded
			case creating:
				result, err = c.create(s, ids[0], attach)
			default:
				result = destroyAll(s, ids)
			}
			state = s
			return err
		})
	})
	if err != nil {
		return err
	}
	if result.refusal != nil {
		return result.refusal
	}
	return c.finish(ctx, result.fault, state.Epoch, nil)
}

// outcome is how a group command ends. A refusal keeps what was done before it.
type outcome struct {
	fault   kernel.CommandFault
	refusal error
}

func (c Command) create(s *kernel.State, id int, list string) (outcome, error) {
	if changes := s.Faults.BeforeCreate; len(changes) > 0 {
		s.Faults.BeforeCreate = changes[1:]
		// The administrator's command may be refused like any other; the caller never hears of it.
		_ = s.Administer(changes[0])
	}
	members, refusal := selectDevices(s, list)
	if refusal != nil {
		return outcome{refusal: refusal}, nil
	}
	result := outcome{fault: s.Faults.Create.Take(members)}
	if !takesEffect(result.fault.Mode) {
		return result, nil
	}
	result.refusal = s.Create(id, members, s.Faults.NodeLag)
	if result.refusal == nil && s.Faults.NodeLag > 0 {
		return result, c.Later(s.Faults.NodeLag + time.Millisecond)
	}
	return result, nil
}

func destroyAll(s *kernel.State, ids []int) outcome {
	var members []*kernel.Device
	for _, id := range ids {
		members = append(members, s.Members(id)...)
	}
	result := outcome{fault: s.Faults.Destroy.Take(members)}
	if takesEffect(result.fault.Mode) {
		result.refusal = s.Administer(kernel.AdminChange{Destroy: ids})
	}
	return result
}

func selectDevices(s *kernel.State, list string) ([]*kernel.Device, error) {
	var selected []*kernel.Device
	if s.Spec.SMI.PCISelectors {
		for address := range strings.SplitSeq(list, ",") {
			d, err := s.FindBound(strings.ToLower(address))
			if err != nil {
				return nil, err
			}
			selected = append(selected, d)
		}
		return selected, nil
	}
	indexes, err := integers(list)
	if err != nil {
		return nil, fmt.Errorf("%w: -a takes NPU ids: %w", errUsage, err)
	}
	free := s.Members(0)
	for _, index := range indexes {
		i := slices.IndexFunc(free, func(d *kernel.Device) bool { return s.Index(d, false) == index })
		if i < 0 {
			return nil, fmt.Errorf("group 0 has no NPU %d", index)
		}
		selected = append(selected, free[i])
	}
	return selected, nil
}

func integers(list string) ([]int, error) {
	var values []int
	for field := range strings.SplitSeq(list, ",") {
		n, err := strconv.Atoi(field)
		if err != nil {
			return nil, err
		}
		values = append(values, n)
	}
	return values, nil
}
