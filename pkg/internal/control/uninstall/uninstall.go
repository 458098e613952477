// Package uninstall takes the operator off a cluster: it withdraws the nodes, refuses while pods hold
// NPUs, and removes what the controller and the agents have made. Every step can be repeated.
package uninstall

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/control/nodes"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// FieldOwner is the field manager of an uninstall.
	FieldOwner = "rbln-uninstall"
	// forceAnnotation, on the policy, does what Options.Force does.
	forceAnnotation = "rebellions.ai/force-uninstall"
	// argoCDAnnotation is on every object that Argo CD has applied, unless it is set to track them by a label alone.
	argoCDAnnotation = "argocd.argoproj.io/tracking-id"

	workers  = 16
	pageSize = 250
	// maxNamed bounds the lists in messages.
	maxNamed = 50
)

// ours selects the workloads of the chart and of the controller.
var ours = client.MatchingLabels{rbln.NameLabel: rbln.Name}

// Options configure Run.
type Options struct {
	Namespace string
	// DriverName is the DRA driver's name, for a cluster whose policy has gone.
	DriverName string
	// Force goes on although pods hold NPUs.
	Force bool
	// Hook says that Helm runs the uninstall. An installation that Helm did not make is then left alone.
	Hook bool
	// ArgoCDHook says that Argo CD runs the uninstall. It then fails for an installation that Argo CD does not track.
	ArgoCDHook bool
	// Timeout bounds each of the three waits: for the withdrawal, the controller's pods and the nodes' pods.
	Timeout time.Duration
	// Out gets the progress, written for a person.
	Out io.Writer
}

// Uninstaller has the steps of an uninstall. Run takes them all, and other callers can take some of them.
type Uninstaller struct {
	Options
	controllers appsv1.DeploymentList
	client      client.Client
	// code marks the withdrawals that this run sets and lifts.
	code v1alpha1.WithdrawalCode
	// policy is the active policy, or nil.
	policy *v1beta1.RBLNClusterPolicy
	// down holds the nodes that are not Ready, which nothing waits for.
	down map[string]bool
}

// New returns an Uninstaller whose withdrawals have that code.
func New(restConfig *rest.Config, options Options, code v1alpha1.WithdrawalCode) (*Uninstaller, error) {
	c, err := kube.Connect(restConfig, FieldOwner)
	if err != nil {
		return nil, err
	}
	return &Uninstaller{Options: options, client: c, code: code, down: map[string]bool{}}, nil
}

// Run uninstalls. If it refuses, or fails before it has deleted anything, the cluster serves as before.
func Run(ctx context.Context, restConfig *rest.Config, options Options) error {
	u, err := New(restConfig, options, v1alpha1.WithdrawalUninstall)
	if err != nil {
		return err
	}
	// The Deployment is found by its labels, since nameOverride changes its name.
	selector := client.MatchingLabels(labels.Merge(labels.Set(ours), labels.Set{"control-plane": "controller-manager"}))
	if err := u.client.List(ctx, &u.controllers, client.InNamespace(u.Namespace), selector); err != nil {
		return fmt.Errorf("find the controller's Deployment: %w", err)
	}
	for _, controller := range u.controllers.Items {
		// A hook that was rendered and applied with the rest of the manifest must not uninstall the operator.
		if u.Hook && controller.Annotations["meta.helm.sh/release-name"] == "" {
			u.say("Helm did not install Deployment %s, so nothing is removed. Render the chart with --no-hooks.", controller.Name)
			return nil
		}
		// This is an error, since after a success Argo CD would delete the operator without the check for pods.
		if u.ArgoCDHook && controller.Annotations[argoCDAnnotation] == "" {
			return fmt.Errorf("nothing is removed, because Deployment %s lacks Argo CD's annotation %s: "+
				"have Argo CD track resources by annotation, or unset uninstall.argoCD", controller.Name, argoCDAnnotation)
		}
	}
	if err := u.ReadCluster(ctx); err != nil {
		return err
	}
	if err := u.drain(ctx); err != nil {
		return err
	}
	if err := u.remove(ctx); err != nil {
		return fmt.Errorf("%w; the operator is partly removed, so uninstall again", err)
	}
	return nil
}

// Policy returns the active policy as ReadCluster last read it, or nil.
func (u *Uninstaller) Policy() *v1beta1.RBLNClusterPolicy { return u.policy }

// ReadCluster reads the active policy and finds the nodes that are down. It must come before the other steps.
func (u *Uninstaller) ReadCluster(ctx context.Context) error {
	clear(u.down)
	var policies v1beta1.RBLNClusterPolicyList
	if err := u.client.List(ctx, &policies); kube.IgnoreAbsent(err) != nil {
		return fmt.Errorf("list policies: %w", err)
	}
	u.policy = config.ActivePolicy(policies.Items)
	if u.policy != nil {
		if namespace := u.policy.Status.Namespace; namespace != "" && namespace != u.Namespace {
			return fmt.Errorf("the operator runs in the namespace %s, not %s: pass --namespace %[1]s", namespace, u.Namespace)
		}
		u.DriverName = u.policy.Spec.DRAKubeletPlugin.DriverName
		u.Force = u.Force || strings.EqualFold(strings.TrimSpace(u.policy.Annotations[forceAnnotation]), "true")
	}
	all, err := u.listNodes(ctx)
	for _, node := range all {
		if kube.NodeIsDown(node) {
			u.down[node.Name] = true
		}
	}
	return err
}

// listNodes returns the Nodes, trimmed page by page so that thousands fit in the controller's memory limit.
func (u *Uninstaller) listNodes(ctx context.Context) (all []*corev1.Node, err error) {
	for page, err := range kube.Pages[corev1.NodeList](ctx, u.client, pageSize) {
		if err != nil {
			return nil, fmt.Errorf("list nodes: %w", err)
		}
		for i := range page.Items {
			trimmed, err := nodes.Trim(&page.Items[i])
			if err != nil {
				return nil, err
			}
			all = append(all, trimmed.(*corev1.Node))
		}
	}
	return all, nil
}

// listRBLNNodes returns the RBLNNodes, trimmed in the same way as listNodes trims Nodes.
func (u *Uninstaller) listRBLNNodes(ctx context.Context) (all []*v1alpha1.RBLNNode, err error) {
	for page, err := range kube.Pages[v1alpha1.RBLNNodeList](ctx, u.client, pageSize) {
		if kube.IgnoreAbsent(err) != nil {
			return nil, fmt.Errorf("list RBLNNodes: %w", err)
		}
		for i := range page.Items {
			if _, err := nodes.Trim(&page.Items[i]); err != nil {
				return nil, err
			}
			all = append(all, &page.Items[i])
		}
	}
	return all, nil
}

// await polls until pending returns nothing. After the Timeout it returns the last answer, and no error.
func (u *Uninstaller) await(ctx context.Context, pending func() ([]string, error)) (left []string, err error) {
	_, err = kube.Await(ctx, u.Timeout, func() (done bool, err error) {
		left, err = pending()
		return len(left) == 0, err
	})
	return left, err
}

func (u *Uninstaller) say(format string, args ...any) {
	_, _ = fmt.Fprintf(u.Out, format+"\n", args...) // A closed output is no reason to stop halfway.
}

// forEach calls do for every item, several at a time, even after a call has failed. It returns the first error.
func forEach[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(workers)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}

// bullets returns an indented line for each item, starting with a line break.
func bullets(items []string) string {
	return "\n  " + strings.Join(prose.Few(items, maxNamed), "\n  ")
}
