package kube

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	policyv1beta1 "k8s.io/api/policy/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubectl/pkg/drain"
)

// ErrPodGone means that the pod no longer exists, though another pod may have its name.
var ErrPodGone = errors.New("the pod has gone")

// ErrPodChanged means that the pod has changed or gone since it was read.
var ErrPodChanged = errors.New("the pod has changed")

// Evictor is the controller's one way to evict a pod, and never evicts another pod of the same name.
// It evicts pods through the Eviction API, so disruption budgets and the pods' own grace periods hold.
type Evictor struct {
	clientset kubernetes.Interface
	// beta says that the cluster has only policy/v1beta1, as before Kubernetes 1.22.
	beta bool
}

// DiscoverEvictor asks the cluster for its version of the Eviction API. Call it for each round of
// evictions, because a cluster's upgrade can change the answer.
func DiscoverEvictor(clientset kubernetes.Interface) (Evictor, error) {
	version, err := drain.CheckEvictionSupport(clientset)
	if err != nil {
		return Evictor{}, fmt.Errorf("discover the Eviction API: %w", err)
	}
	return Evictor{clientset: clientset, beta: version == policyv1beta1.SchemeGroupVersion}, nil
}

// Evict asks once for the pod's eviction, and does not wait for the pod to end.
func (e Evictor) Evict(ctx context.Context, pod *corev1.Pod) error {
	// The API server charges the disruption budget before it checks the UID. Looking first spares
	// a successor's budget, and the precondition spares a successor that appears after the look.
	if e.isGone(ctx, pod) {
		return ErrPodGone
	}
	err := e.post(ctx, pod, &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}})
	replaced := apierrors.IsConflict(err) && e.isGone(ctx, pod)
	if apierrors.IsNotFound(err) || replaced {
		return ErrPodGone
	}
	return err
}

// EvictUnchanged evicts a pod only if it is still as it was read. That spares a pod that has been scheduled since, for
// example.
func (e Evictor) EvictUnchanged(ctx context.Context, pod *corev1.Pod) error {
	unchanged := &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion}
	err := e.post(ctx, pod, &metav1.DeleteOptions{Preconditions: unchanged})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return ErrPodChanged
	}
	return err
}

// isGone is false if the pod cannot be read, which leaves the decision to the precondition.
func (e Evictor) isGone(ctx context.Context, pod *corev1.Pod) bool {
	current, err := e.clientset.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	if err != nil {
		return apierrors.IsNotFound(err)
	}
	return current.UID != pod.UID
}

func (e Evictor) post(ctx context.Context, pod *corev1.Pod, options *metav1.DeleteOptions) error {
	pods := e.clientset.CoreV1().Pods(pod.Namespace)
	name := metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}
	if e.beta {
		return pods.EvictV1beta1(ctx, &policyv1beta1.Eviction{ObjectMeta: name, DeleteOptions: options})
	}
	return pods.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: name, DeleteOptions: options})
}
