package control

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/control/nodes"
	"rbln-npu-operator/pkg/internal/rbln"
)

// cacheOptions confine the cache to what the reconcilers read. The only cached pods are the operator's own pods on the
// nodes.
func cacheOptions(namespace string) (cache.Options, error) {
	components, err := labels.NewRequirement(rbln.ComponentLabel, selection.In,
		[]string{rbln.Agent, rbln.Driver, rbln.SMD, rbln.Reboot})
	if err != nil {
		return cache.Options{}, fmt.Errorf("select the operator's pods: %w", err)
	}
	named := func(name string) fields.Selector { return fields.OneTermEqualSelector("metadata.name", name) }
	ours := func() map[string]cache.Config { return map[string]cache.Config{namespace: {}} }
	return cache.Options{
		DefaultTransform: cache.TransformStripManagedFields(),
		NewInformer:      kube.PagingInformer(nodes.Trim, func(runtime.Object) bool { return true }),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Node{}:       {Transform: nodes.Trim},
			&v1alpha1.RBLNNode{}: {Transform: nodes.Trim},
			&corev1.Pod{}:        {Namespaces: ours(), Label: labels.NewSelector().Add(*components), Transform: nodes.Trim},
			&corev1.ConfigMap{}:  {Namespaces: ours(), Field: named(kube.RecordName)},
			&corev1.Service{}:    {Namespaces: ours(), Field: named(config.MetricsService)},
			&corev1.Event{}:      {Namespaces: ours(), Field: fields.OneTermEqualSelector("involvedObject.kind", "DaemonSet")},
			&appsv1.DaemonSet{}:  {Namespaces: ours()},
		},
	}, nil
}
