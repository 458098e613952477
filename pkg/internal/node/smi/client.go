// Package smi owns the command line of rbln-smi and the parsing of its output. Releases of rbln-smi differ in how
// they name devices, which this package calls a [Dialect]. It has no state and no locks.
package smi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// These timeouts are the same as those of the vendor's own components.
const (
	queryTimeout  = 5 * time.Second
	changeTimeout = 30 * time.Second
)

// ErrTimeout means that rbln-smi was killed for taking too long. A change may still have been made.
var ErrTimeout = errors.New("no answer in time")

// Runner runs rbln-smi and returns its standard output.
type Runner interface {
	Run(ctx context.Context, args ...string) ([]byte, error)
}

// Client calls rbln-smi. It keeps no state and takes no lock.
type Client struct{ Runner Runner }

func (c Client) run(ctx context.Context, timeout time.Duration, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%w (%s)", ErrTimeout, timeout))
	defer cancel()
	return c.Runner.Run(ctx, args...)
}

// Inventory lists the devices without their groups.
func (c Client) Inventory(ctx context.Context) (Report, error) { return c.query(ctx, "-j") }

// Groups lists the devices with their groups.
func (c Client) Groups(ctx context.Context) (Report, error) { return c.query(ctx, "-g", "-j") }

func (c Client) query(ctx context.Context, args ...string) (Report, error) {
	output, err := c.run(ctx, queryTimeout, args...)
	if err != nil {
		return Report{}, err
	}
	report, err := parseReport(output)
	if err != nil {
		return Report{}, fmt.Errorf("cannot parse the output of rbln-smi %s: %w", strings.Join(args, " "), err)
	}
	return report, nil
}

// Dialect is the way in which a release of rbln-smi wants devices named.
type Dialect int

const (
	byIndex Dialect = iota + 1
	byAddress
)

// ByAddress reports whether devices are named by PCI address, rather than by index.
func (d Dialect) ByAddress() bool { return d == byAddress }

// Version returns what rbln-smi says about its own release.
func (c Client) Version(ctx context.Context) (string, error) {
	output, err := c.run(ctx, queryTimeout, "--version")
	return strings.TrimSpace(string(output)), err
}

// Dialect asks rbln-smi for its dialect, which its version does not tell.
func (c Client) Dialect(ctx context.Context) (Dialect, error) {
	output, err := c.run(ctx, queryTimeout, "group", "--help")
	help := strings.Join(strings.Fields(strings.ToLower(string(output))), " ")
	switch {
	case strings.Contains(help, "pci address"):
		return byAddress, nil
	case strings.Contains(help, "attach npu ids"):
		return byIndex, nil
	case err != nil:
		return 0, err
	}
	return 0, errors.New("rbln-smi group --help does not say how to name devices: " +
		"this driver release is not supported")
}

// CreateGroup asks for a group of devices that a recent report showed in the default group.
// Neither an error nor its absence says what happened: read the groups afterwards.
func (c Client) CreateGroup(ctx context.Context, dialect Dialect, id int, members []Device) error {
	if dialect == byIndex {
		members = slices.SortedFunc(slices.Values(members), func(a, b Device) int { return a.Index - b.Index })
	}
	selectors := make([]string, len(members))
	for i, member := range members {
		switch {
		case dialect == byAddress:
			selectors[i] = string(member.Address)
		case member.Index == Unknown:
			return fmt.Errorf("rbln-smi gives no index for %s", member.Address.Name())
		default:
			selectors[i] = strconv.Itoa(member.Index)
		}
	}
	_, err := c.run(ctx, changeTimeout, "group", "-c", strconv.Itoa(id), "-a", strings.Join(selectors, ","))
	return err
}

// DestroyGroups returns the groups' members to the default group. As with CreateGroup, only a
// later read says whether it worked.
func (c Client) DestroyGroups(ctx context.Context, ids []int) error {
	list := make([]string, len(ids))
	for i, id := range ids {
		list[i] = strconv.Itoa(id)
	}
	_, err := c.run(ctx, changeTimeout, "group", "-d", strings.Join(list, ","))
	return err
}
