package preflight

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/node/usage"
	"rbln-npu-operator/pkg/internal/npu"
)

const (
	// waitTimeout bounds the waits for a group's node and for the vendor's lock. The agent waits as long for a
	// node, and the vendor's tools as long for the lock.
	waitTimeout = 5 * time.Second
	attempts    = 3
	// highestID is the last group ID that the vendor's own library looks at.
	highestID = 63
)

// Trial is what came of making and destroying one group.
type Trial struct {
	Device string `json:"device"`
	// Group is the ID that the driver accepted, and RefusedID a higher one that it did not.
	Group     int `json:"group,omitempty"`
	RefusedID int `json:"refusedID,omitempty"`
	// The times are those of the two commands, and of the wait for the node after the first.
	CreateSeconds  float64  `json:"createSeconds,omitempty"`
	NodeLagSeconds float64  `json:"nodeLagSeconds,omitempty"`
	DestroySeconds float64  `json:"destroySeconds,omitempty"`
	Steps          []string `json:"steps"`
	Error          string   `json:"error,omitempty"`

	// grouped is the read that showed the group.
	grouped smi.Report
	// silent says that a command exited 0 and did nothing. emptyDefault says whether /dev/rsd0 was still there when
	// group 0 had no member, and is nil if the group was never empty.
	silent       bool
	emptyDefault *bool
}

type exercise struct {
	*Trial
	survey *NodeInfo
	client smi.Client
	device npu.Device
	notice io.Writer
}

// Exercise makes a group of one idle device and destroys it again, also if ctx ends meanwhile. Before
// the change it writes to notice how to undo it, for the case that the process is killed.
func (s *NodeInfo) Exercise(ctx context.Context, name string, notice io.Writer) error {
	device, found := s.device(name)
	if !found {
		return fmt.Errorf("this node has no device %q: give a name such as npu-0000-05-00-0, a PCI address or rblnN",
			name)
	}
	s.trial = &Trial{Device: device.Address.Name()}
	e := exercise{
		Trial: s.trial, survey: s, device: device, notice: notice,
		client: smi.Client{Runner: &host.SMI{Root: s.config.Root}},
	}
	if err := e.run(ctx); err != nil {
		e.Error = err.Error()
		e.step("stopped: %v", err)
		return fmt.Errorf("exercise %s: %w", e.Device, err)
	}
	return nil
}

func (e exercise) step(format string, args ...any) {
	e.Steps = append(e.Steps, fmt.Sprintf(format, args...))
}

func (e exercise) run(ctx context.Context) error {
	switch {
	case e.device.Problem != "":
		return errors.New(e.device.Problem)
	case e.device.VFIO || !e.device.NeedsGroup():
		return errors.New("it is not used through RSD groups")
	case e.survey.snapshot.DriverError != nil:
		return e.survey.snapshot.DriverError
	case e.survey.smiError != nil:
		return e.survey.smiError
	}
	unlock, _, err := rsd.Lock(ctx, e.survey.config.Root, waitTimeout)
	if err != nil {
		return err
	}
	defer unlock()
	// The vendor's plugins and the agent take the lowest free ID. The highest ID is therefore the least likely to
	// belong to a pod by the time that the exercise destroys it.
	made, err := e.try(ctx, highestID, -1)
	if errors.Is(err, errNotMade) && !errors.Is(err, smi.ErrTimeout) {
		e.step("%v", err)
		_, err = e.try(ctx, 1, 1)
		if e.Group > 0 {
			e.RefusedID = made
		}
	}
	return err
}

var errNotMade = errors.New("was not made")

// try makes and destroys a group with the first free ID from first on, and returns that ID.
func (e exercise) try(ctx context.Context, first, step int) (id int, err error) {
	before, err := e.client.Groups(ctx)
	if err != nil {
		return 0, err
	}
	if err := e.checkIdle(ctx, before); err != nil {
		return 0, err
	}
	// Listing the holders takes time, in which the device's index may have changed.
	before, err = e.client.Groups(ctx)
	if err != nil {
		return 0, err
	}
	member, listed := before.Device(e.device.Address)
	if !listed || member.Group != 0 {
		return 0, errors.New("something else is changing groups: cordon the node first")
	}
	groups, root := before.Groups(), e.survey.config.Root
	for id = first; groups[id] != nil || root.Exists(rsd.Group{ID: id}.NodePath()); {
		id += step
	}
	if id < 1 || id > highestID {
		return 0, errors.New("every group ID is taken")
	}
	_, _ = fmt.Fprintf(e.notice, "Making RSD group %d of %s. If this process is killed, run: rbln-smi group -d %d\n",
		id, e.Device, id)
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}

	// From here on an interrupt only cuts the wait for the node short.
	uninterruptible, start := context.WithoutCancel(ctx), time.Now()
	createErr := e.client.CreateGroup(uninterruptible, e.survey.dialect, id, []smi.Device{member})
	created := time.Now()
	appeared, stop := e.watchNode(ctx, id)
	defer stop()
	after, err := e.read(uninterruptible)
	// A low ID may have gone to a pod meanwhile, whatever the exit status. Only its members show that it is ours.
	high := first == highestID
	members := after.Groups()[id]
	switch {
	case err != nil && high:
		return id, errors.Join(err, e.destroy(uninterruptible, id))
	case err != nil:
		return id, fmt.Errorf("look with rbln-smi -g whether group %d has only this device, and if so destroy it: %w",
			id, err)
	case len(members) == 0 && createErr == nil:
		e.silent = true
		return id, fmt.Errorf("group %d %w, although rbln-smi exited 0", id, errNotMade)
	case len(members) == 0:
		return id, fmt.Errorf("group %d %w: %w", id, errNotMade, createErr)
	case !members.Equal(npu.Set{e.device.Address}):
		err = fmt.Errorf("group %d has %s: something else is changing groups, so cordon the node first", id, members)
		mayBeOurs := createErr == nil || errors.Is(createErr, smi.ErrTimeout)
		if high && mayBeOurs {
			return id, errors.Join(err, e.destroy(uninterruptible, id))
		}
		return id, fmt.Errorf("%w; if no pod uses that group, run rbln-smi group -d %d", err, id)
	}
	e.Group, e.CreateSeconds, e.grouped = id, created.Sub(start).Seconds(), after
	e.step("made group %d in %.3f s, and read it back", id, e.CreateSeconds)
	if createErr != nil {
		e.step("the command took effect although it failed: %v", createErr)
	}
	err = e.observe(ctx, created, appeared)
	// The vendor's plugins reuse a group that has just the devices of a new pod.
	holders := e.survey.findHolders(uninterruptible, after)
	// The new group has its own index 0, so every process under that index elsewhere shows up as a guess.
	users := slices.DeleteFunc(holders.of[e.device.Address], usage.IsGuess)
	if len(users) > 0 {
		return id, fmt.Errorf("%s took it meanwhile, so group %d stays", strings.Join(users, ", "), id)
	}
	if len(holders.unknown) > 0 {
		return id, fmt.Errorf("group %d stays, in case a pod has it; if none has, run rbln-smi group -d %[1]d: %w",
			id, errors.Join(holders.unknown...))
	}
	return id, errors.Join(err, e.destroy(uninterruptible, id))
}

func (e exercise) checkIdle(ctx context.Context, report smi.Report) error {
	holders := e.survey.findHolders(ctx, report)
	users := holders.of[e.device.Address]
	fromSMI, listed := report.Device(e.device.Address)
	switch {
	case len(users) > 0:
		return fmt.Errorf("it is in use by %s: choose an idle device", strings.Join(users, ", "))
	case !listed || fromSMI.Group == smi.Unknown:
		return errors.New("rbln-smi does not say which group it is in")
	case fromSMI.Group != 0:
		return fmt.Errorf("it is in RSD group %d: choose a device of group 0", fromSMI.Group)
	case len(holders.unknown) > 0:
		return fmt.Errorf("cannot tell whether it is idle: %w", errors.Join(holders.unknown...))
	}
	return nil
}

// watchNode sends the time at which the group's node is first seen, or closes the channel without one.
func (e exercise) watchNode(ctx context.Context, id int) (<-chan time.Time, context.CancelFunc) {
	ctx, stop := context.WithTimeout(ctx, waitTimeout)
	appeared := make(chan time.Time, 1)
	go func() {
		defer close(appeared)
		exists := func(context.Context) (bool, error) {
			_, err := e.survey.config.Root.DeviceNode(rsd.Group{ID: id}.NodePath())
			return err == nil, nil
		}
		if err := wait.PollUntilContextCancel(ctx, 2*time.Millisecond, true, exists); err == nil {
			appeared <- time.Now()
		}
	}()
	return appeared, stop
}

// observe records the facts that can be seen only while the group exists.
func (e exercise) observe(ctx context.Context, created time.Time, appeared <-chan time.Time) error {
	root, nodePath := e.survey.config.Root, rsd.Group{ID: e.Group}.NodePath()
	at, seen := <-appeared
	if ctx.Err() != nil {
		return fmt.Errorf("interrupted: %w", context.Cause(ctx))
	} else if !seen {
		return fmt.Errorf("%s did not appear within %s; is udev running?", nodePath, waitTimeout)
	}
	node, err := root.DeviceNode(nodePath)
	if err != nil {
		return err
	}
	e.NodeLagSeconds = at.Sub(created).Seconds()
	e.step("%s (%d:%d) was there %.3f s after the command", nodePath, node.Major, node.Minor, e.NodeLagSeconds)
	if defaultGroupEmpty(e.grouped) {
		e.emptyDefault = new(root.Exists(host.GroupNode))
	}
	return nil
}

func (e exercise) read(ctx context.Context) (report smi.Report, err error) {
	for range attempts {
		report, err = e.client.Groups(ctx)
		if err == nil {
			break
		}
	}
	return report, err
}

func (e exercise) destroy(ctx context.Context, id int) error {
	var failure error
	for range attempts {
		start := time.Now()
		destroyErr := e.client.DestroyGroups(ctx, []int{id})
		took := time.Since(start).Seconds()
		report, err := e.read(ctx)
		if err == nil && report.Groups()[id] == nil {
			e.DestroySeconds = took
			e.step("destroyed group %d in %.3f s, and read that it is gone", id, took)
			return nil
		}
		if err == nil && destroyErr == nil {
			e.silent = true
		}
		failure = errors.Join(destroyErr, err)
		if err != nil {
			// The group may be gone and its ID reused by a pod, so destroying it again is not safe.
			break
		}
	}
	advice := fmt.Errorf("RSD group %d may be left: look with rbln-smi -g, and run rbln-smi group -d %d", id, id)
	return errors.Join(advice, failure)
}
