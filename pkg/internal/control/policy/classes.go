package policy

import (
	"bytes"
	"context"
	"fmt"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/deviceclasses"
	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/rbln"
)

// gateInterval bounds how long it goes unnoticed that the gate DRAExtendedResource was turned on.
const gateInterval = 5 * time.Minute

// classFiles names the manifests of the DeviceClasses that the cluster needs. Each class is a route past a
// ResourceQuota that does not name the class, so a class that nothing could use is left out.
func classFiles(seen observation) []string {
	files := []string{"npu.yaml"}
	add := func(wanted bool, names ...string) {
		if wanted {
			files = append(files, names...)
		}
	}
	vfio := seen.vms.apis[v1alpha1.APIDRA] > 0 || seen.rules.VMsUseDRA()
	add(seen.rules.Spec.DeviceClasses.PerFamily, "atom.yaml", "rebel100.yaml")
	add(seen.nodes.vf1, "npu-vf1.yaml")
	add(seen.nodes.vf4, "npu-vf4.yaml")
	add(vfio, "vfio-npu.yaml")
	add(vfio && seen.vms.vf1, "vfio-npu-vf1.yaml")
	add(vfio && seen.vms.vf4, "vfio-npu-vf4.yaml")
	return files
}

// deviceClasses returns the classes that are called for, with the policy's driver name.
func deviceClasses(seen observation) ([]*resourcev1.DeviceClass, error) {
	var classes []*resourcev1.DeviceClass
	for _, file := range classFiles(seen) {
		manifest, err := deviceclasses.Files.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("read DeviceClass: %w", err)
		}
		// The CRD admits only DNS names, which need no quoting in YAML or CEL.
		manifest = bytes.ReplaceAll(manifest, []byte(rbln.DRADriver), []byte(seen.rules.Spec.DRAKubeletPlugin.DriverName))
		class := &resourcev1.DeviceClass{}
		if err := yaml.UnmarshalStrict(manifest, class); err != nil {
			return nil, fmt.Errorf("decode DeviceClass %s: %w", file, err)
		}
		classes = append(classes, class)
	}
	return classes, nil
}

// applyClasses applies the policy's DeviceClasses, and deletes the classes that the policy no longer asks for.
func (r *reconciler) applyClasses(
	ctx context.Context, policy *v1beta1.RBLNClusterPolicy, seen observation,
) (extendedNameResult, error) {
	if r.watchClasses != nil {
		if err := r.watchClasses(); err != nil {
			return extendedNameUnknown, fmt.Errorf("watch DeviceClasses: %w", err)
		}
		r.watchClasses = nil
	}
	classes, err := deviceClasses(seen)
	if err != nil {
		return extendedNameUnknown, err
	}
	// No event says that a feature gate was turned on, so extendedResourceName is sent again from time to time.
	if !r.droppedAt.IsZero() && time.Since(r.droppedAt) >= gateInterval {
		for _, class := range classes {
			r.applier.Forget(class)
		}
		r.droppedAt = time.Time{}
	}
	outcome, wanted := extendedNameOmitted, map[string]bool{}
	for _, class := range classes {
		wanted[class.Name] = true
		if !seen.usesDRA() {
			// With extendedResourceName, the scheduler would take every device-plugin pod through its DRA code.
			class.Spec.ExtendedResourceName = nil
		}
		if class.Spec.ExtendedResourceName == nil {
			err = r.applier.Apply(ctx, policy, class)
		} else {
			outcome, err = r.applyWithExtendedName(ctx, policy, class)
		}
		if err != nil {
			return extendedNameUnknown, err
		}
	}
	return outcome, r.pruneClasses(ctx, policy, wanted)
}

// applyWithExtendedName applies a class that has an extendedResourceName, and says whether the API server stored the field.
func (r *reconciler) applyWithExtendedName(
	ctx context.Context, policy *v1beta1.RBLNClusterPolicy, class *resourcev1.DeviceClass,
) (extendedNameResult, error) {
	if err := r.applier.Apply(ctx, policy, class); err != nil {
		return extendedNameUnknown, err
	}
	var stored resourcev1.DeviceClass
	if err := r.applier.ReadBack(class, &stored); err != nil {
		return extendedNameUnknown, fmt.Errorf("read back DeviceClass %s: %w", class.Name, err)
	}
	if stored.Spec.ExtendedResourceName != nil {
		return extendedNameStored, nil
	}
	if r.droppedAt.IsZero() {
		r.droppedAt = time.Now()
	}
	return extendedNameDropped, nil
}

func (r *reconciler) pruneClasses(ctx context.Context, policy *v1beta1.RBLNClusterPolicy, wanted map[string]bool) error {
	var live resourcev1.DeviceClassList
	if err := r.client.List(ctx, &live); err != nil {
		return fmt.Errorf("list DeviceClasses: %w", err)
	}
	for i := range live.Items {
		class := &live.Items[i]
		if wanted[class.Name] || !metav1.IsControlledBy(class, policy) {
			continue
		}
		if err := r.client.Delete(ctx, class, client.Preconditions{UID: &class.UID}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete DeviceClass %s: %w", class.Name, err)
		}
		log.FromContext(ctx).Info("Deleted DeviceClass", "class", class.Name)
	}
	return nil
}
