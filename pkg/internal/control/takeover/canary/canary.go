// Package canary runs the agent on one node of a cluster that the vendor's operator manages, and
// gives that node back. It writes to no Node and to no object of the vendor's.
package canary

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/control/nodes"
	"rbln-npu-operator/pkg/internal/control/policy"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// name is the name of the chart's ConfigMap and Deployment.
	name = "rbln-canary"
	// sinceAnnotation, on the ConfigMap, is the time before which the agent has not run.
	sinceAnnotation = "rebellions.ai/canary-since"
	// interval is the time between polls. Polling four objects costs less than a cache.
	interval = 2 * time.Second
)

// settings are the ConfigMap, decoded.
type settings struct {
	source *corev1.ConfigMap
	node   string
	api    v1alpha1.API
	spec   v1beta1.RBLNClusterPolicySpec
	// since is zero until the node has been labelled for the canary.
	since time.Time
}

func readSettings(ctx context.Context, c client.Reader, namespace string) (*settings, error) {
	source := &corev1.ConfigMap{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, source); err != nil {
		return nil, fmt.Errorf("read the canary's settings: %w", err)
	}
	s := &settings{source: source, node: source.Data["node"], api: v1alpha1.API(source.Data["api"])}
	if err := yaml.Unmarshal([]byte(source.Data["spec"]), &s.spec); err != nil {
		return nil, fmt.Errorf("decode the spec in ConfigMap %s: %w", name, err)
	}
	if text, set := source.Annotations[sinceAnnotation]; set {
		if err := s.since.UnmarshalText([]byte(text)); err != nil {
			return nil, fmt.Errorf("decode the annotation %s of ConfigMap %s: %w", sinceAnnotation, name, err)
		}
	}
	return s, nil
}

// labelledForCanary says whether the node's labels keep the vendor's plugin off the node.
func (s *settings) labelledForCanary(node *corev1.Node) bool {
	return node.Labels[config.SkipLabel] == "true" || !config.Deployed(node, s.plugin())
}

// plugin names the vendor's plugin as its deploy label does.
func (s *settings) plugin() string {
	if s.api == v1alpha1.APIDRA {
		return "dra-kubelet-plugin"
	}
	return "device-plugin"
}

type reconciler struct {
	client  client.Client
	applier *kube.Applier
	install config.Install
}

// Run keeps the agent's DaemonSet and the node's RBLNNode, from the moment that the node's labels
// give it to us until ctx ends.
func Run(ctx context.Context, restConfig *rest.Config, install config.Install) error {
	c, err := kube.Connect(restConfig, name)
	if err != nil {
		return err
	}
	r, last := &reconciler{client: c, applier: kube.NewApplier(c), install: install}, ""
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		state, err := r.reconcile(ctx)
		switch {
		case ctx.Err() != nil:
		case err != nil && err.Error() != last:
			last = err.Error()
			log.FromContext(ctx).Error(err, "Cannot keep the canary")
		case err == nil && state != last:
			last = state
			log.FromContext(ctx).Info("The canary changed state", "state", state)
		}
	}, interval)
	return nil
}

// reconcile makes one pass, and describes the outcome.
func (r *reconciler) reconcile(ctx context.Context) (state string, err error) {
	s, err := readSettings(ctx, r.client, r.install.Namespace)
	if err != nil {
		return "", err
	}
	if err := config.Validate(&s.spec); err != nil {
		return "", err
	}
	node := &corev1.Node{}
	if err := r.client.Get(ctx, client.ObjectKey{Name: s.node}, node); err != nil {
		return "", fmt.Errorf("read the node that canary.node names: %w", err)
	}
	if (config.Rules{Spec: &s.spec}).Workload(node) != v1alpha1.WorkloadContainer {
		return "", fmt.Errorf("node %s serves virtual machines: choose one that serves containers", s.node)
	}
	if s.since.IsZero() {
		// The check comes before the wait for the labels, so that the log reports a lack of room before the labels have
		// sent the vendor's plugin away.
		var pods corev1.PodList
		if err := r.client.List(ctx, &pods, client.MatchingFields{"spec.nodeName": s.node}); err != nil {
			return "", fmt.Errorf("list the pods of node %s: %w", s.node, err)
		}
		if err := policy.AgentFitsOnNode(&s.spec, node, pods.Items); err != nil {
			return "", fmt.Errorf("not starting yet, since a pod would be preempted: %w", err)
		}
		// An agent that ran any earlier would step in whenever the vendor's plugin restarts.
		if !s.labelledForCanary(node) {
			return fmt.Sprintf("waiting for the label %s=true or %s%s=false on node %s",
				config.SkipLabel, rbln.DeployPrefix, s.plugin(), s.node), nil
		}
		before := client.MergeFrom(s.source.DeepCopy())
		metav1.SetMetaDataAnnotation(&s.source.ObjectMeta, sinceAnnotation, time.Now().UTC().Format(time.RFC3339))
		if err := r.client.Patch(ctx, s.source, before); err != nil {
			return "", fmt.Errorf("record the start of the canary: %w", err)
		}
	}

	rblnNode := &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{Name: s.node}}
	mutate := func() error {
		s.writeSpec(node, rblnNode)
		return nil
	}
	if _, err := controllerutil.CreateOrUpdate(ctx, r.client, rblnNode, mutate); err != nil {
		return "", fmt.Errorf("write RBLNNode %s: %w", s.node, err)
	}
	if err := r.applier.Apply(ctx, s.source, policy.DaemonSetOn(r.install, s.node, &s.spec)); err != nil {
		return "", err
	}
	if rblnNode.Spec.Withdrawal != "" {
		return "withdrawn: " + rblnNode.Spec.Withdrawal, nil
	}
	return "the agent has node " + s.node, nil
}

// writeSpec writes what the agent is to do into its RBLNNode.
func (s *settings) writeSpec(node *corev1.Node, rblnNode *v1alpha1.RBLNNode) {
	rblnNode.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	spec := &rblnNode.Spec
	spec.API, spec.APIReason = s.api, "a canary uses the API of the vendor's operator"
	spec.Workload, spec.KeepBinding = v1alpha1.WorkloadContainer, true
	spec.OutOfService, _ = nodes.OutOfService(node.Annotations[v1alpha1.OutOfServiceAnnotation], spec.OutOfService)
	kube.SyncWithdrawal(spec, v1alpha1.WithdrawalCanaryUnlabelled, !s.labelledForCanary(node))
}
