package takeover

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/cluster"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/control/holders"
	"rbln-npu-operator/pkg/internal/control/nodes"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	workers  = 16
	maxNamed = 100
	// partitionLabel is how the vendor is asked for virtual functions.
	partitionLabel = "rebellions.ai/npu.partition"
)

var wholeChip = regexp.MustCompile(`^rbln\d+$`)

// change is the upgrade that is judged.
type change struct {
	// rules and drivers are as they would be afterwards.
	rules   cluster.Rules
	drivers []v1alpha1.RBLNDriver
	// draDriver is the name of the vendor's DRA driver.
	draDriver string
}

// Check returns an error that names every pod and node for which the upgrade would not be safe. It changes nothing.
// The policy is the one that the upgrade would apply, and the drivers a list of its RBLNDrivers, both in JSON.
func Check(ctx context.Context, config *rest.Config, release Release, policy, drivers string) error {
	var wanted v1beta1.RBLNClusterPolicy
	ch := change{rules: cluster.Rules{Spec: &wanted.Spec}}
	if err := cmp.Or(json.Unmarshal([]byte(policy), &wanted), json.Unmarshal([]byte(drivers), &ch.drivers)); err != nil {
		return fmt.Errorf("decode the new policy and drivers: %w", err)
	}
	if err := cluster.Validate(&wanted.Spec); err != nil {
		return fmt.Errorf("not taking over, because the controller would refuse these values: %w", err)
	}
	c, theirs, err := connect(ctx, config)
	if err != nil {
		return err
	}
	ch.draDriver = cmp.Or(theirs.Spec.DRAKubeletPlugin.DriverName, rbln.DRADriver)
	apis, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return fmt.Errorf("create discovery client: %w", err)
	}
	watcher := cluster.NewWatcher(apis.RESTClient())
	if err := watcher.Refresh(ctx); err != nil {
		return err
	}
	ch.rules.Capabilities = watcher.Capabilities()

	var live v1alpha1.RBLNDriverList
	if err := c.List(ctx, &live); err != nil {
		return fmt.Errorf("list RBLNDrivers: %w", err)
	}
	// Those written by hand stay.
	ch.drivers = append(ch.drivers, slices.DeleteFunc(live.Items, func(d v1alpha1.RBLNDriver) bool { return release.owns(&d) })...)

	problems, err := ch.survey(ctx, c, release.Namespace)
	if err != nil || len(problems) == 0 {
		return err
	}
	slices.Sort(problems)
	return fmt.Errorf("not taking over, because:\n  %s\nNothing has been changed. Change the values or let those pods end, and upgrade again", strings.Join(prose.Few(problems, maxNamed), "\n  "))
}

// survey goes page by page, so that thousands of nodes fit in the hook's memory limit.
func (ch change) survey(ctx context.Context, c client.Reader, namespace string) (problems []string, err error) {
	var mu sync.Mutex
	for page, err := range cluster.Pages[corev1.NodeList](ctx, c, pageSize, client.MatchingLabels{cluster.PresentLabel: "true"}) {
		if err != nil {
			return nil, fmt.Errorf("list nodes: %w", err)
		}
		var group errgroup.Group
		group.SetLimit(workers)
		for i := range page.Items {
			node := &page.Items[i]
			group.Go(func() error {
				held, err := holders.Find(ctx, c, node.Name, ch.draDriver)
				if err != nil {
					return err
				}
				var own corev1.PodList
				if err := c.List(ctx, &own, client.InNamespace(namespace), client.MatchingFields{"spec.nodeName": node.Name}); err != nil {
					return fmt.Errorf("list the vendor's pods on %s: %w", node.Name, err)
				}
				mu.Lock()
				defer mu.Unlock()
				problems = append(problems, ch.judge(node, held, own.Items)...)
				return nil
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	return problems, nil
}

// judge returns a line for the node if it is in the way, and one for each of its holders that is.
func (ch change) judge(node *corev1.Node, held []holders.Holder, vendorPods []corev1.Pod) (problems []string) {
	driverPods := slices.DeleteFunc(slices.Clone(vendorPods), func(pod corev1.Pod) bool { return !driverpool.IsVendorsDriver(&pod) })
	if why := upgrading(node, driverPods); why != "" {
		problems = append(problems, fmt.Sprintf("node %s is in a driver upgrade (%s): let the vendor's operator finish it", node.Name, why))
	}
	lost, replaced := ch.driverProblems(node, driverPods)
	if replaced != "" && len(held) == 0 { // an upgrade may also drain or reboot
		problems = append(problems, fmt.Sprintf("node %s would be upgraded at once %s", node.Name, replaced))
	} else if replaced != "" {
		replaced = "would be evicted " + replaced
	}
	shared := cmp.Or(ch.agentProblem(node), lost, replaced)
	for _, holder := range held {
		why := ""
		for _, hold := range holder.Holds {
			why = cmp.Or(why, deviceProblem(node, hold), shared, ch.apiProblem(node, hold))
		}
		if why != "" {
			problems = append(problems, fmt.Sprintf("pod %s/%s on %s %s", holder.Pod.Namespace, holder.Pod.Name, node.Name, why))
		}
	}
	return problems
}

// upgrading returns the labels that show an upgrade, which has cordoned the node or taken its components away.
func upgrading(node *corev1.Node, driverPods []corev1.Pod) string {
	if cluster.Upgrading(node) {
		return cluster.UpgradeStateLabel + "=" + node.Labels[cluster.UpgradeStateLabel]
	}
	// A driver-manager that was killed leaves the labels paused for good. We count them as true.
	if !slices.ContainsFunc(driverPods, func(pod corev1.Pod) bool { return !podinfo.Ready(&pod) }) {
		return ""
	}
	paused := maps.Clone(node.Labels)
	maps.DeleteFunc(paused, func(key, value string) bool {
		return !strings.HasPrefix(key, cluster.DeployPrefix) || value != cluster.Paused
	})
	return labels.Set(paused).String()
}

func (ch change) agentProblem(node *corev1.Node) string {
	switch {
	case node.Labels[cluster.SkipLabel] == "true":
		return "would have no agent: the node has the label " + cluster.SkipLabel + "=true"
	case !cluster.InScope(ch.rules.Spec, node):
		return "would have no agent: the node does not match agent.nodeSelector or a component's affinity"
	case !nodes.AgentCanRun(node, cluster.AgentTolerations(ch.rules.Spec)):
		return "would have no agent: add the node's taints to podDefaults.tolerations"
	case ch.rules.Workload(node) != v1alpha1.WorkloadContainer:
		return "is on a node that would serve virtual machines: keep workloadType as it is"
	}
	return ""
}

// driverProblems says why the node would lose its driver pod, or why that would be replaced.
func (ch change) driverProblems(node *corev1.Node, driverPods []corev1.Pod) (lost, replaced string) {
	upgrades := ch.rules.Spec.Driver.UpgradePolicy
	for i := range driverPods {
		pod := &driverPods[i]
		switch stays, current := driverpool.Successor(node, pod, ch.drivers); {
		case pod.DeletionTimestamp != nil:
		case !stays:
			lost = fmt.Sprintf("would lose driver pod %s: keep driver.enabled, the instances and their selectors as they are", pod.Name)
		case !current && upgrades != nil && upgrades.AutoUpgrade:
			replaced = fmt.Sprintf("to replace the driver %s: keep that in driver.image, or turn driver.upgradePolicy.autoUpgrade off", pod.Spec.Containers[0].Image)
		}
	}
	return lost, replaced
}

// deviceProblem finds what is not a whole chip in a container, which is all that the agent can adopt.
func deviceProblem(node *corev1.Node, hold holders.Hold) string {
	const why = "holds %s: a VFIO device or a virtual function cannot be taken over while it is in use"
	for _, device := range slices.Concat(hold.Devices, hold.AdminDevices) {
		if !wholeChip.MatchString(device) {
			return fmt.Sprintf(why, device)
		}
	}
	if hold.ByPlugin && (strings.HasPrefix(node.Labels[partitionLabel], "vf") || !rbln.IsChipResource(hold.Name)) {
		return fmt.Sprintf(why, hold.Name)
	}
	return ""
}

func (ch change) apiProblem(node *corev1.Node, hold holders.Hold) string {
	spec, used := ch.rules.Spec, v1alpha1.APIDRA
	if hold.ByPlugin {
		used = v1alpha1.APIDevicePlugin
	}
	generic := ptr.Deref(spec.DevicePlugin.UseGenericResourceName, true)
	switch choice := ch.rules.ForNode(node, ""); {
	case choice.API != used:
		return fmt.Sprintf("uses the API %s, and the node would get %s (%s): change the API after the takeover", used, choice.API, choice.Reason)
	case used == v1alpha1.APIDRA && spec.DRAKubeletPlugin.DriverName != ch.draDriver:
		return fmt.Sprintf("has a claim of the driver %s: keep that in draKubeletPlugin.driverName", ch.draDriver)
	case used == v1alpha1.APIDevicePlugin && generic != (hold.Name == rbln.Resource):
		return fmt.Sprintf("holds %s, which is not offered with devicePlugin.useGenericResourceName=%t", hold.Name, generic)
	}
	return ""
}
