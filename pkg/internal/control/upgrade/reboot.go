package upgrade

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

func rebootPodName(node string, now time.Time) string {
	if len(node) > 200 {
		sum := sha256.Sum256([]byte(node))
		node = fmt.Sprintf("%s-%x", strings.TrimRight(node[:190], ".-"), sum[:4])
	}
	return fmt.Sprintf("%s-%s-%d", rbln.Reboot, node, now.Unix())
}

// createRebootPod gives the pod the policy's labels and annotations, which a cluster may demand of every pod.
func (r *reconciler) createRebootPod(ctx context.Context, node *corev1.Node, current progress) error {
	var policies v1beta1.RBLNClusterPolicyList
	if err := r.client.List(ctx, &policies); err != nil {
		return fmt.Errorf("list policies: %w", err)
	}
	pod := rebootPod(r.install, node, current)
	if active := config.ActivePolicy(policies.Items); active != nil {
		pod.Labels, pod.Annotations = labels.Merge(active.Spec.PodDefaults.Labels, pod.Labels), active.Spec.PodDefaults.Annotations
	}
	return r.client.Create(ctx, pod)
}

// rebootPod returns the pod that reboots a node. The pod acts only during the recorded boot, so creating it twice is
// harmless.
func rebootPod(install config.Install, node *corev1.Node, current progress) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: install.Namespace, Name: current.rebootPod,
			Labels:          rbln.Labels(rbln.Reboot),
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}},
		},
		Spec: corev1.PodSpec{
			NodeName: node.Name, HostPID: true, RestartPolicy: corev1.RestartPolicyNever,
			// On OpenShift, the driver's account is what may run a privileged pod.
			ServiceAccountName:           rbln.Driver,
			AutomountServiceAccountToken: ptr.To(false),
			// The kubelet admits a critical pod on a full node.
			PriorityClassName: "system-node-critical",
			Tolerations:       []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name: "reboot", Image: install.Image, ImagePullPolicy: install.PullPolicy,
				Command: []string{rbln.AgentProgram}, Args: []string{"reboot"},
				// The kubelet expands $(NAME) in a value, and $$ to $.
				Env: []corev1.EnvVar{{Name: "BOOT_ID", Value: strings.ReplaceAll(current.bootID, "$", "$$")}},
				SecurityContext: &corev1.SecurityContext{
					Privileged: ptr.To(true), RunAsUser: ptr.To[int64](0), RunAsGroup: ptr.To[int64](0),
				},
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
		},
	}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{config.HostRootMount(&pod.Spec)}
	for _, name := range install.PullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	return pod
}
