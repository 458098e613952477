package admission

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// digestAnnotation identifies a template's spec, and marks the template as the controller's.
	digestAnnotation = rbln.Prefix + "template-digest"
	// keepUnused lets a template outlast its last pod, so that the pod's successor finds it.
	keepUnused = 10 * time.Second
)

// templateReconciler keeps exactly the templates that the pods of each namespace name. Kubernetes makes each pod's
// claim from a template, waits for a template that is missing, and deletes the claim with the pod.
type templateReconciler struct {
	caches *caches
	writer client.Writer
}

func registerTemplates(mgr manager.Manager, caches *caches) error {
	queueTemplates := func(pod *corev1.Pod, queue workQueue, delay time.Duration) {
		for _, name := range templateNames(pod) {
			queue.AddAfter(reconcile.Request{NamespacedName: client.ObjectKey{Namespace: pod.Namespace, Name: name}}, delay)
		}
	}
	pods := source.Kind(caches.workloads, &corev1.Pod{}, handler.TypedFuncs[*corev1.Pod, reconcile.Request]{
		CreateFunc: func(_ context.Context, e event.TypedCreateEvent[*corev1.Pod], q workQueue) {
			queueTemplates(e.Object, q, 0)
		},
		DeleteFunc: func(_ context.Context, e event.TypedDeleteEvent[*corev1.Pod], q workQueue) {
			queueTemplates(e.Object, q, keepUnused)
		},
		// After a broken watch, a pod's successor of the same name arrives as an update.
		UpdateFunc: func(_ context.Context, e event.TypedUpdateEvent[*corev1.Pod], q workQueue) {
			if e.ObjectOld.UID != e.ObjectNew.UID {
				queueTemplates(e.ObjectOld, q, keepUnused)
				queueTemplates(e.ObjectNew, q, 0)
			}
		},
	})
	templates := source.Kind[client.Object](caches.workloads, &resourcev1.ResourceClaimTemplate{}, &handler.EnqueueRequestForObject{})
	onceDRAIsServed := source.Func(func(ctx context.Context, queue workQueue) error {
		go func() {
			select {
			case <-ctx.Done():
			case <-caches.draSynced:
				for _, watch := range []source.Source{pods, templates} {
					if err := watch.Start(ctx, queue); err != nil {
						log.FromContext(ctx).Error(err, "Cannot watch for the templates that pods need")
					}
				}
			}
		}()
		return nil
	})
	return builder.ControllerManagedBy(mgr).Named("limits-template").
		WatchesRawSource(onceDRAIsServed).
		Complete(&templateReconciler{caches, mgr.GetClient()})
}

func (r *templateReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	namesThisTemplate := client.MatchingFields{templateIndex: request.Name}
	users, err := r.caches.pods(ctx, client.InNamespace(request.Namespace), namesThisTemplate, client.Limit(1))
	if err != nil {
		return reconcile.Result{}, err
	}
	wanted, err := r.wanted(ctx, request.NamespacedName)
	if err != nil {
		return reconcile.Result{}, err
	}
	stored := &resourcev1.ResourceClaimTemplate{}
	err = r.caches.workloads.Get(ctx, request.NamespacedName, stored)
	digest, isOurs := stored.Annotations[digestAnnotation]
	unusedOrOutdated := len(users) == 0 || digest != wanted.Annotations[digestAnnotation]

	switch {
	case apierrors.IsNotFound(err) && len(users) > 0:
		err = r.writer.Create(ctx, wanted)
		if apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			err = nil
		}
	case isOurs && unusedOrOutdated:
		// A template's spec cannot be changed. The deletion starts another reconcile, which creates the right template.
		err = r.writer.Delete(ctx, stored, client.Preconditions{UID: &stored.UID})
	}
	if client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, fmt.Errorf("keep ResourceClaimTemplate %s: %w", request, err)
	}
	return reconcile.Result{}, nil
}

func (r *templateReconciler) wanted(ctx context.Context, key client.ObjectKey) (*resourcev1.ResourceClaimTemplate, error) {
	driver, err := r.caches.driverName(ctx)
	if err != nil {
		return nil, err
	}
	owner, err := r.caches.mutatingConfiguration(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the templates' owner: %w", err)
	}
	template, _ := limits.TemplateNamed(key.Name)
	asked := fmt.Sprintf("%s=%d", template.Resource, template.NPUs)
	spec := resourcev1.ResourceClaimTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{limits.Annotation: asked}},
		Spec:       resourcev1.ResourceClaimSpec{Devices: template.Claim(driver)},
	}
	encoded, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	return &resourcev1.ResourceClaimTemplate{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: key.Namespace, Name: key.Name, Labels: rbln.Labels(Name),
			OwnerReferences: []metav1.OwnerReference{ownerReference(owner)},
			Annotations:     map[string]string{digestAnnotation: fmt.Sprintf("%x", sha256.Sum256(encoded))},
		},
		Spec: spec,
	}, nil
}

func ownerReference(owner *registration.MutatingWebhookConfiguration) metav1.OwnerReference {
	return metav1.OwnerReference{
		APIVersion: registration.SchemeGroupVersion.String(), Kind: "MutatingWebhookConfiguration", Name: owner.Name, UID: owner.UID,
	}
}
