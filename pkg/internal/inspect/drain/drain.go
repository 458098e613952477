// Package drain takes NPUs out of service, moves the pods that hold them, and returns them to service.
package drain

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/maintenance"
	"rbln-npu-operator/pkg/internal/prose"
)

// maxList is the length of the longest list that the controller passes on to an agent, in characters.
const maxList = 4096

// Node is the node to work on, and the means to reach it.
type Node struct {
	Name      string
	Client    client.Client
	Clientset kubernetes.Interface
	// Out gets a line for each step.
	Out io.Writer

	said []string
}

// Options say how to drain.
type Options struct {
	Reason string
	// Force also evicts the pods that would not be replaced on other NPUs.
	Force bool
	// Timeout limits the wait for the agent and for the holders together.
	Timeout time.Duration
}

// Drain adds the named chips and cards, or without names the whole node, to what is out of service. It then evicts their
// pods, and returns nil once nothing holds them. The NPUs stay out of service if that fails.
func (n *Node) Drain(ctx context.Context, names []string, options Options) error {
	deadline := time.Now().Add(options.Timeout)
	rblnNode, err := n.report(ctx)
	if err != nil {
		return err
	}
	var added maintenance.List
	for _, name := range orWholeNode(names) {
		entry, err := resolve(rblnNode, name)
		if err != nil {
			return err
		}
		entry.Reason = options.Reason
		added = added.With(entry)
	}
	if _, err := n.change(ctx, func(list maintenance.List) (maintenance.List, error) {
		for _, entry := range added {
			list = list.With(entry)
		}
		return list, nil
	}); err != nil {
		return err
	}
	n.say("Out of service on %s: %s", n.Name, describe(added))
	if err := n.awaitWithheld(ctx, added, time.Until(deadline)); err != nil {
		return err
	}
	if err := n.moveHolders(ctx, added, options.Force, time.Until(deadline)); err != nil {
		return err
	}
	n.say("Drained. Afterwards, run: kubectl rbln return %s", n.arguments(added))
	return nil
}

// Return takes the named chips and cards off the list. Without names it undoes only the drain of the whole node, so that
// the end of one piece of work does not put back a chip that is out for another reason.
func (n *Node) Return(ctx context.Context, names []string) error {
	// A node whose cards have all been pulled may have no RBLNNode. Its entries can still be named as they are listed.
	rblnNode := &v1alpha1.RBLNNode{}
	if err := n.Client.Get(ctx, client.ObjectKey{Name: n.Name}, rblnNode); client.IgnoreNotFound(err) != nil {
		return clusterinfo.ExplainReadError("rblnnodes", err)
	}
	rblnNode.Name = n.Name
	var returned maintenance.List
	left, err := n.change(ctx, func(list maintenance.List) (maintenance.List, error) {
		returned = nil
		for _, name := range orWholeNode(names) {
			entries, err := entriesWithin(rblnNode, list, name)
			if err != nil {
				return nil, err
			}
			for _, entry := range entries {
				returned = returned.With(entry)
			}
		}
		return slices.DeleteFunc(list, func(entry maintenance.Entry) bool { return slices.Contains(returned, entry) }), nil
	})
	if err != nil {
		return err
	}
	if len(returned) == 0 {
		n.say("Nothing to return on %s.", n.Name)
	} else {
		n.say("Returned on %s: %s", n.Name, describe(returned))
	}
	if len(left) > 0 {
		n.say("Still out of service: %s", describe(left))
		n.say("To return that too, run: kubectl rbln return %s", n.arguments(left))
	}
	return nil
}

func (n *Node) report(ctx context.Context) (*v1alpha1.RBLNNode, error) {
	rblnNode := &v1alpha1.RBLNNode{}
	switch err := n.Client.Get(ctx, client.ObjectKey{Name: n.Name}, rblnNode); {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("there is no NPU node %q: 'kubectl rbln status' lists them", n.Name)
	case err != nil:
		return nil, clusterinfo.ExplainReadError("rblnnodes", err)
	}
	return rblnNode, nil
}

// change edits the Node's list, and returns the result. It starts again if someone else changes the Node meanwhile.
func (n *Node) change(ctx context.Context, edit func(maintenance.List) (maintenance.List, error)) (list maintenance.List, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node := &corev1.Node{}
		if err := n.Client.Get(ctx, client.ObjectKey{Name: n.Name}, node); err != nil {
			return fmt.Errorf("read node %s: %w", n.Name, err)
		}
		list, err = edit(maintenance.Parse(node.Annotations[v1alpha1.OutOfServiceAnnotation]).WithReasons(node.Annotations))
		if err != nil {
			return err
		}
		annotations := list.Annotations()
		if utf8.RuneCountInString(annotations[v1alpha1.OutOfServiceAnnotation]) > maxList {
			return fmt.Errorf("the annotation %s would be over %d characters: shorten it", v1alpha1.OutOfServiceAnnotation, maxList)
		}
		if err := kube.NewNodePatch(node, nil, annotations).Send(ctx, n.Client, n.Name); err != nil {
			return fmt.Errorf("annotate node %s: %w", n.Name, err)
		}
		return nil
	})
	return list, err
}

// awaitWithheld waits until the agent has acted on the entries. A pod that was evicted sooner could be replaced on the
// same chip.
func (n *Node) awaitWithheld(ctx context.Context, entries maintenance.List, timeout time.Duration) error {
	var waitingFor string
	done, err := kube.Await(ctx, timeout, func() (bool, error) {
		rblnNode, err := n.report(ctx)
		if err != nil {
			return false, err
		}
		before := waitingFor
		waitingFor = missingConfirmation(rblnNode, entries)
		// The first look is nearly always too early, so only a wait that lasts is worth a line.
		if waitingFor != "" && waitingFor == before {
			n.sayOnce("Waiting: " + waitingFor)
		}
		return waitingFor == "", nil
	})
	if err == nil && !done {
		return fmt.Errorf("the drain is recorded, but no pod was evicted, because %s: run 'kubectl rbln doctor', then drain again", waitingFor)
	}
	return err
}

func missingConfirmation(rblnNode *v1alpha1.RBLNNode, entries maintenance.List) string {
	passedOn := maintenance.Parse(rblnNode.Spec.OutOfService)
	for _, entry := range entries {
		if !slices.Contains(passedOn, maintenance.Entry{Target: entry.Target}) {
			return "the controller has not passed the list to the node"
		}
	}
	if rblnNode.Status.ObservedGeneration != rblnNode.Generation {
		return "the node's agent has not acted on the list"
	}
	for _, device := range rblnNode.Status.Devices {
		if entries.Covers(device) && device.Reason == "" {
			return "the node's agent still has " + prose.Printable(device.Name) + " in service"
		}
	}
	return ""
}

// arguments returns the arguments of the command that returns the entries.
func (n *Node) arguments(entries maintenance.List) string {
	words := []string{n.Name}
	for _, entry := range entries {
		if !entry.IsWholeNode() || len(entries) > 1 {
			words = append(words, entry.Target)
		}
	}
	return strings.Join(words, " ")
}

func (n *Node) say(format string, arguments ...any) {
	fmt.Fprintln(n.Out, prose.Printable(fmt.Sprintf(format, arguments...)))
}

// sayOnce keeps a step that is tried again and again from repeating its line.
func (n *Node) sayOnce(line string) {
	if !slices.Contains(n.said, line) {
		n.said = append(n.said, line)
		n.say("%s", line)
	}
}
