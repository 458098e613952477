package drain

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/maintenance"
	"rbln-npu-operator/pkg/internal/prose"
)

// roundInterval is the time between two rounds of evictions. No event says that a disruption budget has room again.
const roundInterval = 2 * time.Second

// holdingPod is a pod that has one of the NPUs that are being drained.
type holdingPod struct {
	*corev1.Pod
	// namedClaim is the claim through which it has the NPU, if the pod's spec names that claim and not a template.
	namedClaim string
}

// mover evicts the pods from some NPUs, in rounds.
type mover struct {
	*Node
	entries maintenance.List
	force   bool
	driver  string
	evictor kube.Evictor
	// firstPods were there in the first round. No later pod is evicted, so that evictions cannot loop.
	firstPods []types.UID
	begun     bool
}

func (n *Node) moveHolders(ctx context.Context, entries maintenance.List, force bool, timeout time.Duration) error {
	var policies v1beta1.RBLNClusterPolicyList
	if err := n.Client.List(ctx, &policies); err != nil {
		return clusterinfo.ExplainReadError("rblnclusterpolicies", err)
	}
	spec := &v1beta1.RBLNClusterPolicySpec{}
	if policy := config.ActivePolicy(policies.Items); policy != nil {
		spec = &policy.Spec
	}
	evictor, err := kube.DiscoverEvictor(n.Clientset)
	if err != nil {
		return err
	}
	m := &mover{Node: n, entries: entries, force: force, driver: config.DriverName(spec), evictor: evictor}
	deadline := time.Now().Add(timeout)
	return wait.PollUntilContextCancel(ctx, roundInterval, true, func(ctx context.Context) (bool, error) {
		left, worthWaiting, err := m.round(ctx)
		if err != nil || len(left) == 0 {
			return true, err
		}
		if !worthWaiting || time.Now().After(deadline) {
			return true, fmt.Errorf("the NPUs are out of service, but still held by %s: drain again to go on",
				prose.Printable(strings.Join(prose.Few(left, 5), ", ")))
		}
		return false, nil
	})
}

// round evicts what it can. It returns the holders that are left, and whether any of them may go without the user's help.
func (m *mover) round(ctx context.Context) (left []string, worthWaiting bool, err error) {
	rblnNode, err := m.report(ctx)
	if err != nil {
		return nil, false, err
	}
	found, err := kube.FindHolders(ctx, m.Client, m.Name, m.driver)
	if err != nil {
		return nil, false, err
	}
	pods, reported := holdersOf(rblnNode, m.entries, found)
	if len(pods) == 0 {
		// The agent releases a chip a moment after its pod has gone. It also knows the users that are not pods.
		for _, holder := range reported {
			left = append(left, strings.ToLower(string(holder.Kind))+" "+path.Join(holder.Namespace, holder.Name))
			m.sayOnce("Waiting for " + left[len(left)-1] + " to release its NPUs")
		}
		m.begun = true
		return left, true, nil
	}
	var running []*corev1.Pod
	for _, pod := range pods {
		if !m.begun {
			m.firstPods = append(m.firstPods, pod.UID)
		}
		if pod.DeletionTimestamp == nil {
			running = append(running, pod.Pod)
		}
	}
	m.begun = true
	jobs, err := kube.ReadJobs(ctx, m.Clientset, running)
	if err != nil {
		return nil, false, err
	}
	for _, pod := range pods {
		name := "pod " + path.Join(pod.Namespace, pod.Name)
		left = append(left, name)
		if pod.DeletionTimestamp != nil {
			worthWaiting = true
			continue
		}
		if reason := m.whyItStays(pod, running, jobs); reason != "" {
			m.sayOnce("Not evicting " + name + ": " + reason)
			continue
		}
		worthWaiting = true
		switch err := m.evictor.Evict(ctx, pod.Pod); {
		case err == nil:
			m.sayOnce("Evicted " + name)
		case apierrors.IsTooManyRequests(err):
			m.sayOnce("Waiting to evict " + name + ": " + refusal(err))
		case !errors.Is(err, kube.ErrPodGone):
			return nil, false, fmt.Errorf("evict %s: %w", name, err)
		}
	}
	return left, worthWaiting, nil
}

// refusal prefers the cause that the API server records, because only that names the disruption budget.
func refusal(err error) string {
	if cause, found := apierrors.StatusCause(err, "DisruptionBudget"); found {
		return cause.Message
	}
	return err.Error()
}

// holdersOf returns the pods that have one of the entries' NPUs, and the holders that the agent reports for those NPUs.
func holdersOf(rblnNode *v1alpha1.RBLNNode, entries maintenance.List, found []kube.Holder) ([]holdingPod, []v1alpha1.Holder) {
	wholeNode := entries.CoversNode(rblnNode.Status.Devices)
	isDrained := func(name string) bool {
		return slices.ContainsFunc(rblnNode.Status.Devices, func(d v1alpha1.Device) bool { return d.Name == name && entries.Covers(d) })
	}
	reported := slices.DeleteFunc(slices.Clone(rblnNode.Status.Holders), func(holder v1alpha1.Holder) bool {
		return !slices.ContainsFunc(holder.Devices, isDrained)
	})
	for _, device := range rblnNode.Status.Devices {
		if namespace, name, booked := strings.Cut(device.BookedFor, "/"); booked && entries.Covers(device) {
			reported = append(reported, v1alpha1.Holder{Kind: v1alpha1.HolderPod, Namespace: namespace, Name: name, Devices: []string{device.Name}})
		}
	}
	// Only the agent knows the devices of a device-plugin pod, and those of a claim from before a takeover.
	isReported := func(pod *corev1.Pod, hold kube.Hold) bool {
		name, kinds := hold.Name, []v1alpha1.HolderKind{v1alpha1.HolderClaim}
		if hold.ByPlugin {
			name, kinds = pod.Name, []v1alpha1.HolderKind{v1alpha1.HolderPod, v1alpha1.HolderVM}
		}
		return slices.ContainsFunc(reported, func(holder v1alpha1.Holder) bool {
			return holder.Namespace == pod.Namespace && holder.Name == name && slices.Contains(kinds, holder.Kind)
		})
	}
	var pods []holdingPod
	for _, holder := range found {
		pod, holds := holdingPod{Pod: holder.Pod}, false
		for _, hold := range holder.Holds {
			onlyAdminAccess := !hold.ByPlugin && len(hold.Devices) == 0
			affected := wholeNode || slices.ContainsFunc(hold.Devices, isDrained) || isReported(holder.Pod, hold)
			if onlyAdminAccess || !affected {
				continue
			}
			holds = true
			for _, claim := range pod.Spec.ResourceClaims {
				if claim.ResourceClaimName != nil && *claim.ResourceClaimName == hold.Name {
					pod.namedClaim = hold.Name
				}
			}
		}
		if holds {
			pods = append(pods, pod)
		}
	}
	return pods, reported
}

// whyItStays says why a pod must not be evicted and what to do instead, or returns nothing.
func (m *mover) whyItStays(pod holdingPod, running []*corev1.Pod, jobs map[types.UID]*batchv1.Job) string {
	const orForce = " Let it finish, or use --force."
	owner := metav1.GetControllerOf(pod)
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	switch {
	case static:
		return "it is a static pod. Remove its manifest from the node."
	case !slices.Contains(m.firstPods, pod.UID):
		return "it arrived during the drain, and its replacement could too. Drain again to evict it."
	case pod.namedClaim != "" && owner != nil:
		return "its replacement would get the same NPU through claim " + pod.namedClaim + ". Scale its workload to zero and up again."
	case m.force:
		return ""
	case owner == nil, kube.IsJob(owner) && jobs[owner.UID] == nil:
		return "no controller would replace it." + orForce
	case kube.IsJob(owner):
		var siblings int32
		for _, other := range running {
			if metav1.IsControlledBy(other, jobs[owner.UID]) {
				siblings++
			}
		}
		if !kube.JobRetries(jobs[owner.UID], pod.Pod, siblings) {
			return "its Job would fail." + orForce
		}
	case pod.Spec.RestartPolicy != corev1.RestartPolicyAlways:
		return "its " + owner.Kind + " may take an eviction for a failure." + orForce
	}
	return ""
}
