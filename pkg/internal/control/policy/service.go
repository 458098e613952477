package policy

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	metricsPort     = 9090
	metricsPortName = "metrics"
)

func servesMetrics(spec *v1beta1.RBLNClusterPolicySpec) bool {
	return ptr.Deref(spec.MetricsExporter.Enabled, true)
}

// metricsService has the name and port of the vendor's exporter.
func metricsService(namespace string) *corev1.Service {
	return &corev1.Service{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{
			Name: config.MetricsService, Namespace: namespace,
			Labels: rbln.Labels("rbln-metrics-exporter"),
		},
		Spec: corev1.ServiceSpec{
			Selector: rbln.Labels(rbln.Agent),
			Ports: []corev1.ServicePort{{
				Name: metricsPortName, Protocol: corev1.ProtocolTCP, Port: metricsPort, TargetPort: intstr.FromString(metricsPortName),
			}},
			// The metrics of an agent that is not ready matter most, so such an agent is scraped too.
			PublishNotReadyAddresses: true,
		},
	}
}

// applyService applies the exporter's Service, or deletes it if the policy has turned metrics off.
func (r *reconciler) applyService(ctx context.Context, policy *v1beta1.RBLNClusterPolicy) error {
	wanted, live := metricsService(r.install.Namespace), &corev1.Service{}
	if err := r.client.Get(ctx, client.ObjectKeyFromObject(wanted), live); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("read Service %s: %w", wanted.Name, err)
	}
	if servesMetrics(&policy.Spec) {
		if !equality.Semantic.DeepDerivative(wanted.Spec, live.Spec) {
			r.applier.Forget(wanted) // A Service has no generation to show an edit.
		}
		return r.applier.Apply(ctx, policy, wanted)
	}
	if !metav1.IsControlledBy(live, policy) {
		return nil
	}
	if err := r.client.Delete(ctx, live, client.Preconditions{UID: &live.UID}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete Service %s: %w", live.Name, err)
	}
	return nil
}
