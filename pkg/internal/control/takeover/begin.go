package takeover

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// stopTimeout is well above a pod's default grace period, and within the hook's deadline.
const stopTimeout = 2 * time.Minute

// Begin stops the vendor's operator, and clears what Helm would leave of that operator. Every step can be repeated, and
// an upgrade to the vendor's chart undoes what matters to the vendor.
func Begin(ctx context.Context, config *rest.Config, release Release) error {
	c, policy, err := connect(ctx, config)
	if err != nil {
		return err
	}
	if err := stopOperator(ctx, c, release); err != nil {
		return err
	}
	if err := edit(ctx, c, policy, func() { dropFinalizers(policy); dropImages(&policy.Spec) }); err != nil {
		return err
	}
	var drivers v1alpha1.RBLNDriverList
	if err := c.List(ctx, &drivers); err != nil {
		return fmt.Errorf("list RBLNDrivers: %w", err)
	}
	for i := range drivers.Items {
		if err := edit(ctx, c, &drivers.Items[i], func() { dropFinalizers(&drivers.Items[i]) }); err != nil {
			return err
		}
	}
	if err := keepDriverSets(ctx, c, release); err != nil {
		return err
	}
	// The chart does not render a ServiceAccount that the vendor's operator has made. All RBLNDrivers need the account,
	// so the policy becomes an owner too. Otherwise the account would be garbage-collected with one RBLNDriver.
	for _, name := range []string{rbln.Driver, rbln.SMD} {
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: release.Namespace, Name: name}}
		addPolicyAsOwner := func() {
			owners := account.OwnerReferences
			if len(owners) > 0 && !slices.ContainsFunc(owners, func(o metav1.OwnerReference) bool { return o.UID == policy.UID }) {
				account.OwnerReferences = append(owners, metav1.OwnerReference{
					APIVersion: v1beta1.GroupVersion.String(), Kind: "RBLNClusterPolicy", Name: policy.Name, UID: policy.UID,
				})
			}
		}
		if err := edit(ctx, c, account, addPolicyAsOwner); err != nil {
			return err
		}
	}
	// A record from an earlier takeover may name another API than the vendor uses now.
	record := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: release.Namespace, Name: kube.RecordName}}
	if err := c.Delete(ctx, record); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete ConfigMap %s: %w", record.Name, err)
	}
	return nil
}

// stopOperator deletes the vendor's operator and waits for its pods to end. Helm would delete the operator last. By
// then the operator would have seen our policy and our templates, and might have begun to upgrade the drivers.
func stopOperator(ctx context.Context, c client.Client, release Release) error {
	operator := client.MatchingLabels{"control-plane": "controller-manager"}
	var deployments appsv1.DeploymentList
	if err := c.List(ctx, &deployments, client.InNamespace(release.Namespace)); err != nil {
		return fmt.Errorf("list Deployments: %w", err)
	}
	for i := range deployments.Items {
		deployment := &deployments.Items[i]
		if !release.owns(deployment) || deployment.Spec.Template.Labels["control-plane"] != operator["control-plane"] {
			continue
		}
		if err := c.Delete(ctx, deployment); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete Deployment %s: %w", deployment.Name, err)
		}
		if err := wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, stopTimeout, true, func(ctx context.Context) (bool, error) {
			var pods corev1.PodList
			err := c.List(ctx, &pods, client.InNamespace(release.Namespace), operator)
			return !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
				// A pod on a lost node stays for good, past the end of its grace period.
				overdue := pod.DeletionTimestamp != nil && time.Since(pod.DeletionTimestamp.Time) > 5*time.Second
				return strings.HasPrefix(pod.Name, deployment.Name+"-") && !podinfo.Finished(&pod) && !overdue
			}), err
		}); err != nil {
			return fmt.Errorf("wait for the pods of Deployment %s to end: %w; repeat the upgrade", deployment.Name, err)
		}
	}
	return nil
}

// keepDriverSets stops Helm from deleting driver and RSMD DaemonSets, and their pods with them. It concerns the
// DaemonSets that the Helm release owns, and not the DaemonSets that the vendor's operator made.
func keepDriverSets(ctx context.Context, c client.Client, release Release) error {
	var sets appsv1.DaemonSetList
	if err := c.List(ctx, &sets, client.InNamespace(release.Namespace), client.HasLabels{driverpool.InstanceLabel}); err != nil {
		return fmt.Errorf("list DaemonSets: %w", err)
	}
	for i := range sets.Items {
		if set := &sets.Items[i]; release.owns(set) {
			keep := func() { metav1.SetMetaDataAnnotation(&set.ObjectMeta, "helm.sh/resource-policy", "keep") }
			if err := edit(ctx, c, set, keep); err != nil {
				return err
			}
		}
	}
	return nil
}

// edit reads an object, if it is there, and writes what change does to it.
func edit(ctx context.Context, c client.Client, object client.Object, change func()) error {
	err := c.Get(ctx, client.ObjectKeyFromObject(object), object)
	if err == nil {
		before := client.MergeFrom(object.DeepCopyObject().(client.Object))
		change()
		err = c.Patch(ctx, object, before)
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("edit %s: %w", object.GetName(), err)
	}
	return nil
}

// dropFinalizers removes the vendor's finalizers, which only the vendor's operator would otherwise remove.
func dropFinalizers(object client.Object) {
	isVendors := func(name string) bool { return strings.Contains(name, "rebellions.ai") }
	object.SetFinalizers(slices.DeleteFunc(object.GetFinalizers(), isVendors))
}

// dropImages removes the images that the vendor's CRD filled in as defaults, which Helm does not know of. The images
// would be reported as settings without effect, and the device plugin's image would be taken for a choice of API.
func dropImages(spec *v1beta1.RBLNClusterPolicySpec) {
	for _, image := range []*v1beta1.ImageSpec{
		&spec.DevicePlugin.ImageSpec, &spec.DRAKubeletPlugin.ImageSpec,
		&spec.MetricsExporter.ImageSpec, &spec.NPUFeatureDiscovery.ImageSpec,
		&spec.ContainerToolkit.ImageSpec, &spec.SandboxDevicePlugin.ImageSpec,
		&spec.VFIOManager.ImageSpec, &spec.DeviceConfigManager.ImageSpec, &spec.Validator.ImageSpec,
	} {
		*image = v1beta1.ImageSpec{}
	}
	if manager := spec.VFIOManager.DriverManager; manager != nil {
		manager.ImageSpec = v1beta1.ImageSpec{}
	}
	if upgrade := spec.Driver.UpgradePolicy; upgrade != nil && upgrade.Reboot != nil {
		upgrade.Reboot.Image = nil
	}
}
