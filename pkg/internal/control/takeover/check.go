package takeover

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	workers  = 16
	maxNamed = 100
)

// plannedUpgrade is the Helm upgrade that Check examines.
type plannedUpgrade struct {
	// rules and drivers are as they would be after the upgrade.
	rules   config.Rules
	drivers []v1alpha1.RBLNDriver
	// vendorDrivers are the RBLNDrivers as they are before the upgrade.
	vendorDrivers []v1alpha1.RBLNDriver
	// draDriver is the name of the vendor's DRA driver.
	draDriver string
	// namespace has the vendor's pods.
	namespace string
}

// Check returns an error that names every pod and node for which the upgrade would not be safe. It changes nothing.
// policyJSON is the policy that the upgrade would apply, and driversJSON is a list of the upgrade's RBLNDrivers.
func Check(ctx context.Context, restConfig *rest.Config, release Release, policyJSON, driversJSON string) error {
	var wanted v1beta1.RBLNClusterPolicy
	planned := plannedUpgrade{rules: config.Rules{Spec: &wanted.Spec}, namespace: release.Namespace}
	policyErr := json.Unmarshal([]byte(policyJSON), &wanted)
	driversErr := json.Unmarshal([]byte(driversJSON), &planned.drivers)
	if err := cmp.Or(policyErr, driversErr); err != nil {
		return fmt.Errorf("decode the new policy and drivers: %w", err)
	}
	if err := config.Validate(&wanted.Spec); err != nil {
		return fmt.Errorf("not taking over, because the controller would refuse these values: %w", err)
	}
	c, theirs, err := connect(ctx, restConfig)
	if err != nil {
		return err
	}
	planned.draDriver = cmp.Or(theirs.Spec.DRAKubeletPlugin.DriverName, rbln.DRADriver)
	apis, err := discovery.NewDiscoveryClientForConfig(restConfig)
	if err != nil {
		return fmt.Errorf("create discovery client: %w", err)
	}
	watcher := kube.NewWatcher(apis.RESTClient())
	if err := watcher.Refresh(ctx); err != nil {
		return err
	}
	planned.rules.Capabilities = watcher.Capabilities()

	var live v1alpha1.RBLNDriverList
	if err := c.List(ctx, &live); err != nil {
		return fmt.Errorf("list RBLNDrivers: %w", err)
	}
	planned.vendorDrivers = slices.Clone(live.Items)
	// RBLNDrivers that Helm does not own survive the upgrade.
	surviving := slices.DeleteFunc(live.Items, func(d v1alpha1.RBLNDriver) bool { return release.owns(&d) })
	planned.drivers = append(planned.drivers, surviving...)

	problems, err := planned.findProblems(ctx, c)
	if err != nil || len(problems) == 0 {
		return err
	}
	slices.Sort(problems)
	return fmt.Errorf("not taking over, because:\n  %s\n"+
		"Nothing has been changed. Change the values or the labels, or let those pods end, and upgrade again",
		strings.Join(prose.Few(problems, maxNamed), "\n  "))
}

// findProblems goes page by page, so that thousands of nodes fit in the hook's memory limit.
func (planned plannedUpgrade) findProblems(ctx context.Context, c client.Reader) (problems []string, err error) {
	var mu sync.Mutex
	for page, err := range kube.Pages[corev1.NodeList](ctx, c, pageSize, client.MatchingLabels{config.PresentLabel: "true"}) {
		if err != nil {
			return nil, fmt.Errorf("list nodes: %w", err)
		}
		var group errgroup.Group
		group.SetLimit(workers)
		for i := range page.Items {
			node := &page.Items[i]
			group.Go(func() error {
				held, err := kube.FindHolders(ctx, c, node.Name, planned.draDriver)
				if err != nil {
					return err
				}
				var pods corev1.PodList
				if err := c.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node.Name}); err != nil {
					return fmt.Errorf("list the pods of node %s: %w", node.Name, err)
				}
				mu.Lock()
				defer mu.Unlock()
				problems = append(problems, planned.problemsOn(node, held, pods.Items)...)
				return nil
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	return problems, nil
}
