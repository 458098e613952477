package driverpool

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/rbln"
)

// The vendor's driver and RSMD DaemonSets have our names and selectors, so they are taken over with their pods.

// adoptedAnnotation marks a pod of the vendor's that has been given the annotations of our templates.
const adoptedAnnotation = "rebellions.ai/driver-adopted"

func isVendors(set *appsv1.DaemonSet) bool {
	return set.Spec.Template.Annotations[VersionAnnotation] == ""
}

// IsVendorsDriver reports whether a pod is a driver pod from the vendor's template.
func IsVendorsDriver(pod *corev1.Pod) bool {
	return pod.Labels[rbln.ComponentLabel] == rbln.Driver && pod.Labels[InstanceLabel] != "" &&
		(pod.Annotations[VersionAnnotation] == "" || pod.Annotations[adoptedAnnotation] != "")
}

// Loaded returns the driver that an agent reports. The agent cannot name one that the vendor's pod has
// loaded, and may still name ours from before that pod, so that pod speaks for it.
func Loaded(reported v1alpha1.NodeDriver, pods []corev1.Pod) v1alpha1.NodeDriver {
	for i := range pods {
		if pod := &pods[i]; reported.Source == v1alpha1.DriverFromContainer && IsVendorsDriver(pod) {
			if reported.ID, reported.Version = pod.Annotations[IDAnnotation], ""; reported.ID != "" {
				reported.Version = pod.Annotations[VersionAnnotation]
			}
		}
	}
	return reported
}

// labelledPlatform is the platform that the vendor goes by.
func labelledPlatform(node *corev1.Node) platform {
	return platform{node.Labels[config.FamilyLabel], node.Labels[osLabel], node.Labels[osVersionLabel], node.Labels[kernelVersionLabel]}
}

// inherited gives a node that runs the vendor's driver pod the record that it would have from us.
// Without one it would lose its owner label, and so that pod, until its agent has reported.
func inherited(node *corev1.Node, pods []corev1.Pod, drivers []v1alpha1.RBLNDriver) *corev1.Node {
	owner := node.Labels[OwnerLabel]
	i := slices.IndexFunc(drivers, func(d v1alpha1.RBLNDriver) bool { return d.Name == owner })
	if i < 0 || node.Labels[NodePoolLabel] != "" ||
		!slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return IsVendorsDriver(&pod) && pod.Labels[InstanceLabel] == owner }) {
		return node
	}
	encoded, _ := json.Marshal(record{Owner: drivers[i].UID, Platform: labelledPlatform(node)}) // its types cannot fail
	heir := *node
	heir.Annotations = labels.Merge(node.Annotations, labels.Set{recordAnnotation: string(encoded)})
	return &heir
}

// runs leaves out the registry, as driverID does.
func runs(pod *corev1.Pod, wanted image) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return strings.HasSuffix("/"+c.Image, "/"+wanted.repository+":"+wanted.tag)
	})
}

// Successor says what these drivers would make of the vendor's driver pod on a node: whether
// the node would keep that pod and, if so, whether the pod would count as current.
func Successor(node *corev1.Node, pod *corev1.Pod, drivers []v1alpha1.RBLNDriver) (stays, current bool) {
	i := slices.IndexFunc(drivers, func(d v1alpha1.RBLNDriver) bool { return d.Name == pod.Labels[InstanceLabel] })
	if i < 0 {
		return false, false
	}
	p := labelledPlatform(node)
	if owner, _ := chooseOwner(node.Labels, drivers, &drivers[i]); owner != &drivers[i] || p.poolName() != pod.Labels[PoolLabel] {
		return false, false
	}
	return true, runs(pod, driverImage(&drivers[i].Spec, p))
}

// adopt readies the vendor's DaemonSet for an apply of wanted, which must wait until it returns true.
func (r *driverReconciler) adopt(ctx context.Context, driver *v1alpha1.RBLNDriver, wanted *appsv1.DaemonSet) (bool, error) {
	var pods corev1.PodList
	if err := r.client.List(ctx, &pods, client.InNamespace(wanted.Namespace), client.MatchingLabels(wanted.Spec.Selector.MatchLabels), client.UnsafeDisableDeepCopy); err != nil {
		return false, fmt.Errorf("list the pods of DaemonSet %s: %w", wanted.Name, err)
	}
	ready := true
	for i := range pods.Items {
		pod := &pods.Items[i]
		node, err := kube.ReadNode(ctx, r.client, NodeOf(pod))
		if client.IgnoreNotFound(err) != nil {
			return false, fmt.Errorf("read the node of pod %s: %w", pod.Name, err)
		}
		switch {
		case err != nil, pod.DeletionTimestamp != nil, node.Labels[OwnerLabel] != driver.Name:
		case pod.Annotations[adoptedAnnotation] == "":
			// The cache must show the mark before it shows the template, or the pod would be taken for outdated.
			if err := r.mark(ctx, driver, client.ObjectKeyFromObject(pod), labelledPlatform(node)); client.IgnoreNotFound(err) != nil {
				return false, fmt.Errorf("adopt pod %s: %w", pod.Name, err)
			}
			ready = false
		case node.Labels[NodePoolLabel] == "":
			ready = false // our template selects on it, and the DaemonSet controller would delete the pod
		}
	}
	if !ready {
		return false, nil
	}
	if err := r.ownFields(ctx, client.ObjectKeyFromObject(wanted)); err != nil {
		return false, fmt.Errorf("adopt DaemonSet %s: %w", wanted.Name, err)
	}
	log.FromContext(ctx).Info("Adopting the vendor's DaemonSet", "object", wanted.Name, "pods", len(pods.Items))
	return true, nil
}

// mark gives a pod the version that it runs and, if that is the wanted driver, the ID of that.
func (r *driverReconciler) mark(ctx context.Context, driver *v1alpha1.RBLNDriver, key client.ObjectKey, p platform) error {
	pod := &corev1.Pod{}
	if err := r.live.Get(ctx, key, pod); err != nil { // the cache keeps no containers
		return err
	}
	before := client.MergeFrom(pod.DeepCopy())
	main := pod.Spec.Containers[0].Image
	marks := labels.Set{
		adoptedAnnotation: "true",
		VersionAnnotation: strings.TrimSuffix(main[strings.LastIndex(main, ":")+1:], "-"+p.Kernel+"-"+p.OS+p.OSVersion),
	}
	if pod.Labels[rbln.ComponentLabel] == rbln.Driver && runs(pod, driverImage(&driver.Spec, p)) {
		maps.Copy(marks, labels.Set{IDAnnotation: driverID(&driver.Spec, p), VersionAnnotation: version(&driver.Spec)})
	}
	pod.Annotations = labels.Merge(pod.Annotations, marks)
	return r.client.Patch(ctx, pod, before)
}

// ownFields makes every field of a DaemonSet ours, so that an apply removes those that we do not set.
// Those of the takeover hook stay, since Helm may not have read them yet.
func (r *driverReconciler) ownFields(ctx context.Context, key client.ObjectKey) error {
	set := &appsv1.DaemonSet{}
	if err := r.live.Get(ctx, key, set); err != nil {
		return err
	}
	before := client.MergeFromWithOptions(set.DeepCopy(), client.MergeFromWithOptimisticLock{})
	others := sets.New[string]()
	for i := range set.ManagedFields {
		if entry := &set.ManagedFields[i]; entry.Manager != kube.FieldOwner && entry.Manager != kube.TakeoverFieldOwner && entry.Subresource == "" {
			entry.Operation = metav1.ManagedFieldsOperationUpdate // the library moves no others
			others.Insert(entry.Manager)
		}
	}
	if err := csaupgrade.UpgradeManagedFields(set, others, kube.FieldOwner); err != nil {
		return err
	}
	return r.client.Patch(ctx, set, before)
}
