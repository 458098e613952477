package preemption

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// volumes has what ties a pod's persistent volumes to nodes.
type volumes struct {
	bound []*corev1.PersistentVolume
	// toProvision has the classes of the volumes that will be made once the pod has a node.
	toProvision []*storagev1.StorageClass
}

func (e *examiner) checkVolumes(ctx context.Context, node *corev1.Node) error {
	if e.volumes == nil {
		found := &volumes{}
		for i := range e.pod.Spec.Volumes {
			if err := e.readVolume(ctx, &e.pod.Spec.Volumes[i], found); err != nil {
				return err
			}
		}
		e.volumes = found
	}
	for _, volume := range e.volumes.bound {
		if volumehelper.CheckNodeAffinity(volume, node.Labels) != nil {
			return obstaclef("its volume %s cannot be reached", volume.Name)
		}
	}
	for _, class := range e.volumes.toProvision {
		includesNode := func(term corev1.TopologySelectorTerm) bool { return matchesTopology(term, node) }
		if len(class.AllowedTopologies) > 0 && !slices.ContainsFunc(class.AllowedTopologies, includesNode) {
			return obstaclef("the StorageClass %s makes no volumes", class.Name)
		}
	}
	return nil
}

func matchesTopology(term corev1.TopologySelectorTerm, node *corev1.Node) bool {
	for _, requirement := range term.MatchLabelExpressions {
		if value, found := node.Labels[requirement.Key]; !found || !slices.Contains(requirement.Values, value) {
			return false
		}
	}
	return true
}

func (e *examiner) readVolume(ctx context.Context, volume *corev1.Volume, found *volumes) error {
	var name string
	switch {
	case volume.PersistentVolumeClaim != nil:
		name = volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil:
		name = ephemeral.VolumeClaimName(e.pod, volume)
	default:
		return nil
	}
	claim := &corev1.PersistentVolumeClaim{}
	if err := e.readStorage(ctx, "PersistentVolumeClaim", client.ObjectKey{Namespace: e.pod.Namespace, Name: name}, claim); err != nil {
		return err
	}
	if claim.Spec.VolumeName != "" {
		bound := &corev1.PersistentVolume{}
		found.bound = append(found.bound, bound)
		return e.readStorage(ctx, "PersistentVolume", client.ObjectKey{Name: claim.Spec.VolumeName}, bound)
	}
	unbound := obstaclef("its PersistentVolumeClaim %s is not bound", name)
	className := volumehelper.GetPersistentVolumeClaimClass(claim)
	if className == "" {
		return unbound
	}
	class := &storagev1.StorageClass{}
	if err := e.readStorage(ctx, "StorageClass", client.ObjectKey{Name: className}, class); err != nil {
		return err
	}
	waitsForPod := ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
	if !waitsForPod || class.Provisioner == volumehelper.NotSupportedProvisioner {
		return unbound
	}
	found.toProvision = append(found.toProvision, class)
	return nil
}

func (e *examiner) readStorage(ctx context.Context, kind string, key client.ObjectKey, object client.Object) error {
	err := e.live.Get(ctx, key, object)
	if apierrors.IsNotFound(err) || object.GetDeletionTimestamp() != nil {
		return obstaclef("its %s %s does not exist, or is being deleted", kind, key.Name)
	}
	if err != nil {
		return fmt.Errorf("read %s %s: %w", kind, key.Name, err)
	}
	return nil
}
