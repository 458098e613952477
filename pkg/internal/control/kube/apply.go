package kube

import (
	"bytes"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// The names, as field managers, of the controller and of the hooks that run before a takeover.
const (
	FieldOwner         = "rbln-controller"
	TakeoverFieldOwner = "rbln-takeover"
)

// Applier applies objects server-side, and skips the request when neither the wanted object nor the live object has
// changed since the last apply. Comparing the two objects would not do, because the server fills in defaults and drops
// fields whose gate is off. An Applier is not safe for concurrent use.
type Applier struct {
	client client.Client
	last   map[string]applied
	stored map[string]*unstructured.Unstructured
}

// builtin is an object of one of Kubernetes' own types, whose encoding is far quicker to compare than its fields.
type builtin interface {
	client.Object
	Marshal() ([]byte, error)
}

type applied struct {
	wanted []byte
	live   metav1.ObjectMeta
}

// NewApplier returns an Applier that reads through the client's cache.
func NewApplier(c client.Client) *Applier {
	return &Applier{client: c, last: map[string]applied{}, stored: map[string]*unstructured.Unstructured{}}
}

// Apply makes the live object agree with wanted, and makes owner its controller.
// It sets wanted's kind and owner.
func (a *Applier) Apply(ctx context.Context, owner client.Object, wanted builtin) error {
	kind, err := a.client.GroupVersionKindFor(wanted)
	if err != nil {
		return err
	}
	ownerKind, err := a.client.GroupVersionKindFor(owner)
	if err != nil {
		return err
	}
	wanted.GetObjectKind().SetGroupVersionKind(kind)
	wanted.SetOwnerReferences([]metav1.OwnerReference{{
		APIVersion: ownerKind.GroupVersion().String(), Kind: ownerKind.Kind,
		Name: owner.GetName(), UID: owner.GetUID(), Controller: ptr.To(true),
	}})

	id := identify(wanted)
	encoded, err := wanted.Marshal()
	if err != nil {
		return fmt.Errorf("encode %s: %w", id, err)
	}
	empty, err := a.client.Scheme().New(kind)
	if err != nil {
		return err
	}
	live := empty.(client.Object)
	err = a.client.Get(ctx, client.ObjectKeyFromObject(wanted), live, client.UnsafeDisableDeepCopy)
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("read %s: %w", id, err)
	}
	last, exists := a.last[id], err == nil
	if exists && bytes.Equal(last.wanted, encoded) && equality.Semantic.DeepEqual(last.live, revision(live)) {
		return nil
	}

	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(wanted)
	if err != nil {
		return fmt.Errorf("encode %s: %w", id, err)
	}
	delete(fields, "status")
	result := &unstructured.Unstructured{Object: fields}
	if err := a.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(result), client.ForceOwnership); err != nil {
		return fmt.Errorf("apply %s: %w", id, err)
	}
	result.SetManagedFields(nil)
	a.last[id], a.stored[id] = applied{encoded, revision(result)}, result
	log.FromContext(ctx).Info("Applied object", "kind", kind.Kind, "object", wanted, "generation", result.GetGeneration())
	return nil
}

// ReadBack decodes the server's answer to the last successful Apply of an object. The cache may not show that version
// yet.
func (a *Applier) ReadBack(wanted, into client.Object) error {
	return runtime.DefaultUnstructuredConverter.FromUnstructured(a.stored[identify(wanted)].Object, into)
}

// Forget makes the next Apply send the object again. The object's kind must be set.
func (a *Applier) Forget(wanted client.Object) { delete(a.last, identify(wanted)) }

func identify(object client.Object) string {
	return object.GetObjectKind().GroupVersionKind().Kind + " " + object.GetName()
}

// revision returns what changes when someone edits an object, but not when its status does.
func revision(object client.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		UID: object.GetUID(), Generation: object.GetGeneration(),
		Labels: object.GetLabels(), OwnerReferences: object.GetOwnerReferences(),
	}
}
