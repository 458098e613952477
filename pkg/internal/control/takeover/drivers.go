package takeover

import (
	"context"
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
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Drivers adopts the vendor's driver and RSMD DaemonSets. They have the same names and selectors as
// ours, so their pods keep running. It implements driverpool.Adopter.
type Drivers struct {
	// Client reads from the cache, and Live from the API server.
	Client client.Client
	Live   client.Reader
}

// adoptedAnnotation marks a pod of the vendor's that has been given the annotations of our templates.
const adoptedAnnotation = "rebellions.ai/driver-adopted"

// isVendorsDriver reports whether a pod is a driver pod from the vendor's template.
func isVendorsDriver(pod *corev1.Pod) bool {
	isDriver := pod.Labels[rbln.ComponentLabel] == rbln.Driver && pod.Labels[driverpool.InstanceLabel] != ""
	fromVendorsTemplate := pod.Annotations[driverpool.VersionAnnotation] == "" || pod.Annotations[adoptedAnnotation] != ""
	return isDriver && fromVendorsTemplate
}

// LoadedDriver corrects the driver that an agent reports. The agent cannot identify a driver that the vendor's
// pod loaded, and may still name our earlier driver, so the ID and version come from that pod instead.
func (Drivers) LoadedDriver(reported v1alpha1.NodeDriver, pods []corev1.Pod) v1alpha1.NodeDriver {
	for i := range pods {
		if pod := &pods[i]; reported.Source == v1alpha1.DriverFromContainer && isVendorsDriver(pod) {
			reported.ID, reported.Version = pod.Annotations[driverpool.IDAnnotation], ""
			if reported.ID != "" {
				reported.Version = pod.Annotations[driverpool.VersionAnnotation]
			}
		}
	}
	return reported
}

// InheritedOwner returns the RBLNDriver whose pod the vendor's operator started on a node that has no pool yet, or nil.
func (Drivers) InheritedOwner(node *corev1.Node, pods []corev1.Pod, drivers []v1alpha1.RBLNDriver) *v1alpha1.RBLNDriver {
	owner := driverNamed(drivers, node.Labels[driverpool.OwnerLabel])
	if owner == nil || node.Labels[driverpool.NodePoolLabel] != "" {
		return nil
	}
	for i := range pods {
		if isVendorsDriver(&pods[i]) && pods[i].Labels[driverpool.InstanceLabel] == owner.Name {
			return owner
		}
	}
	return nil
}

func driverNamed(drivers []v1alpha1.RBLNDriver, name string) *v1alpha1.RBLNDriver {
	for i := range drivers {
		if drivers[i].Name == name {
			return &drivers[i]
		}
	}
	return nil
}

// runs reports whether a pod has the target's image. It ignores the registry, as the driver's ID does.
func runs(pod *corev1.Pod, target driverpool.Target) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return strings.HasSuffix("/"+c.Image, "/"+target.Image)
	})
}

// predictAdoption says what these drivers would make of the vendor's driver pod on a node: whether
// the node would keep that pod and, if so, whether the pod would count as current.
func predictAdoption(node *corev1.Node, pod *corev1.Pod, drivers []v1alpha1.RBLNDriver) (stays, current bool) {
	owner := driverNamed(drivers, pod.Labels[driverpool.InstanceLabel])
	if owner == nil || !driverpool.KeepsOwner(node, drivers, owner) {
		return false, false
	}
	target := driverpool.TargetFromLabels(node, &owner.Spec)
	if target.Pool != pod.Labels[driverpool.PoolLabel] {
		return false, false
	}
	return true, runs(pod, target)
}

// Adopt readies a DaemonSet of the vendor's for an apply of wanted, which must wait until Adopt returns true.
// It returns true at once for a DaemonSet that already has our template.
func (d Drivers) Adopt(ctx context.Context, driver *v1alpha1.RBLNDriver, live, wanted *appsv1.DaemonSet) (bool, error) {
	if live.Spec.Template.Annotations[driverpool.VersionAnnotation] != "" {
		return true, nil
	}
	var pods corev1.PodList
	selector := client.MatchingLabels(wanted.Spec.Selector.MatchLabels)
	if err := d.Client.List(ctx, &pods, client.InNamespace(wanted.Namespace), selector, client.UnsafeDisableDeepCopy); err != nil {
		return false, fmt.Errorf("list the pods of DaemonSet %s: %w", wanted.Name, err)
	}
	ready := true
	for i := range pods.Items {
		pod := &pods.Items[i]
		node, err := kube.ReadNode(ctx, d.Client, driverpool.NodeOf(pod))
		if client.IgnoreNotFound(err) != nil {
			return false, fmt.Errorf("read the node of pod %s: %w", pod.Name, err)
		}
		switch {
		case err != nil, pod.DeletionTimestamp != nil, node.Labels[driverpool.OwnerLabel] != driver.Name:
		case pod.Annotations[adoptedAnnotation] == "":
			// The cache must show the mark before it shows the template, or the pod would be taken for outdated.
			if err := d.mark(ctx, driver, client.ObjectKeyFromObject(pod), node); client.IgnoreNotFound(err) != nil {
				return false, fmt.Errorf("adopt pod %s: %w", pod.Name, err)
			}
			ready = false
		case node.Labels[driverpool.NodePoolLabel] == "":
			// Our template selects on the pool label, so the DaemonSet controller would delete the pod of a node without it.
			ready = false
		}
	}
	if !ready {
		return false, nil
	}
	if err := d.ownFields(ctx, client.ObjectKeyFromObject(wanted)); err != nil {
		return false, fmt.Errorf("adopt DaemonSet %s: %w", wanted.Name, err)
	}
	log.FromContext(ctx).Info("Adopting the vendor's DaemonSet", "object", wanted.Name, "pods", len(pods.Items))
	return true, nil
}

// mark annotates a pod with the version that it runs. A pod that runs the wanted driver also gets that
// driver's ID, so that no upgrade replaces it.
func (d Drivers) mark(ctx context.Context, driver *v1alpha1.RBLNDriver, key client.ObjectKey, node *corev1.Node) error {
	pod := &corev1.Pod{}
	if err := d.Live.Get(ctx, key, pod); err != nil { // The cache keeps no containers.
		return err
	}
	before := client.MergeFrom(pod.DeepCopy())
	main := pod.Spec.Containers[0].Image
	target := driverpool.TargetFromLabels(node, &driver.Spec)
	marks := labels.Set{
		adoptedAnnotation:            "true",
		driverpool.VersionAnnotation: strings.TrimSuffix(main[strings.LastIndex(main, ":")+1:], target.TagSuffix),
	}
	if pod.Labels[rbln.ComponentLabel] == rbln.Driver && runs(pod, target) {
		maps.Copy(marks, labels.Set{driverpool.IDAnnotation: target.ID, driverpool.VersionAnnotation: target.Version})
	}
	pod.Annotations = labels.Merge(pod.Annotations, marks)
	return d.Client.Patch(ctx, pod, before)
}

// ownFields makes the controller the manager of every field of a DaemonSet, so that an apply removes the fields that
// our template does not set. The takeover hook keeps its fields, since Helm may not have read them yet.
func (d Drivers) ownFields(ctx context.Context, key client.ObjectKey) error {
	set := &appsv1.DaemonSet{}
	if err := d.Live.Get(ctx, key, set); err != nil {
		return err
	}
	before := client.MergeFromWithOptions(set.DeepCopy(), client.MergeFromWithOptimisticLock{})
	others := sets.New[string]()
	for i := range set.ManagedFields {
		entry := &set.ManagedFields[i]
		isOurs := entry.Manager == kube.FieldOwner || entry.Manager == kube.TakeoverFieldOwner
		if !isOurs && entry.Subresource == "" {
			entry.Operation = metav1.ManagedFieldsOperationUpdate // csaupgrade moves only entries with this operation.
			others.Insert(entry.Manager)
		}
	}
	if err := csaupgrade.UpgradeManagedFields(set, others, kube.FieldOwner); err != nil {
		return err
	}
	return d.Client.Patch(ctx, set, before)
}
