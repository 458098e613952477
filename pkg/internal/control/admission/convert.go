package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/rbln"
)

// routeAnnotation names the API that admission chose for a pod, on a cluster that has nodes on both.
const routeAnnotation = rbln.Prefix + "npu.admitted-for"

// converter has the webhooks that change pods: they turn limits into claims, and pack NPU pods.
type converter struct {
	caches *caches
	live   client.Reader
	// routing serializes the choice of API on a cluster that has nodes on both, so that two pods do not count on the
	// same free NPUs.
	routing sync.Mutex
	unseen  unseenPods
}

// refusal is an error that the pod or the claim has caused. The webhook denies the request, and reports no internal
// error.
type refusal struct{ error }

// handleLimits is for pods that have NPU limits, or had them before they were converted.
func (c *converter) handleLimits(ctx context.Context, request admission.Request) admission.Response {
	return changePod(request, func(pod *corev1.Pod) ([]string, error) {
		if request.Operation == admissionv1.Update {
			return nil, keepConversion(pod, request.OldObject.Raw)
		}
		// Packing comes first, while a pod that names its node still does so.
		if err := c.pack(ctx, pod); err != nil {
			return nil, err
		}
		return c.admit(ctx, pod, ptr.Deref(request.DryRun, false))
	})
}

// changePod answers with a patch for what change does to the request's pod.
func changePod(request admission.Request, change func(*corev1.Pod) (warnings []string, err error)) admission.Response {
	pod := &corev1.Pod{}
	if err := json.Unmarshal(request.Object.Raw, pod); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	pod.Namespace = request.Namespace
	// The patch is made from two encodings of our own type, so it leaves alone the fields of a newer Kubernetes.
	before, err := json.Marshal(pod)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}

	warnings, err := change(pod)
	if errors.As(err, &refusal{}) {
		return admission.Denied(err.Error())
	}
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}

	after, err := json.Marshal(pod)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	return admission.PatchResponseFromRaw(before, after).WithWarnings(warnings...)
}

// keepConversion handles an update that brings back what the pod's author wrote. It restores the stored conversion.
func keepConversion(pod *corev1.Pod, storedJSON []byte) error {
	stored := &corev1.Pod{}
	if err := json.Unmarshal(storedJSON, stored); err != nil {
		return err
	}
	if limits.Valid(pod) {
		limits.KeepConverted(pod, stored)
		keepSentThroughScheduler(pod, stored)
	}
	return nil
}

// awaitQuotaWebhook holds a pod back in the first moments of its namespace's quota, until the leader has registered
// that namespace with the quota webhook. The API server calls the quota webhook after the converting webhook.
func (c *converter) awaitQuotaWebhook(ctx context.Context, namespace string) error {
	driver, err := c.caches.driverName(ctx)
	if err != nil {
		return err
	}
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, answerTime, true, func(ctx context.Context) (bool, error) {
		quotas, err := c.caches.quotas(ctx, driver, client.InNamespace(namespace))
		if err != nil || len(quotas) == 0 {
			return true, err
		}
		validating := &registration.ValidatingWebhookConfiguration{}
		err = c.caches.workloads.Get(ctx, client.ObjectKey{Name: Name}, validating)
		return requiresQuotaIn(validating, namespace), err
	})
	if err != nil {
		return fmt.Errorf("wait for the namespace's new quota to take effect: %w", err)
	}
	return nil
}

// admit converts a new pod, unless it is to run on a node that uses the device plugin.
func (c *converter) admit(ctx context.Context, pod *corev1.Pod, dryRun bool) (warnings []string, err error) {
	if err := c.awaitQuotaWebhook(ctx, pod.Namespace); err != nil {
		return nil, err
	}
	// A static pod already runs, and cannot have claims.
	if _, static := pod.Annotations[corev1.MirrorPodAnnotationKey]; static || !limits.Valid(pod) {
		return nil, nil
	}
	if _, again := pod.Annotations[routeAnnotation]; again {
		c.unseen.remove(pod) // The API server calls a second time if another webhook has changed the pod.
		delete(pod.Annotations, routeAnnotation)
	}
	if err := limits.Restore(pod); err != nil {
		return nil, refusal{err}
	}
	request, err := c.caches.readPodRequest(ctx, pod)
	if err != nil || len(request.totals) == 0 {
		return nil, err
	}
	if request.ranges.obstacle != "" {
		return []string{request.ranges.obstacle}, nil
	}
	if !request.isConvertible() {
		return nil, nil
	}
	if api, err := c.route(ctx, request, dryRun); err != nil || api != v1alpha1.APIDRA {
		return nil, err
	}

	if err := limits.Convert(pod, request.placement, request.ranges.resources); err != nil {
		return nil, refusal{err}
	}
	sendThroughScheduler(pod)
	return request.warnings, nil
}

// route chooses the API for a pod. Where there is a choice, it records the result in the pod's routeAnnotation.
func (c *converter) route(ctx context.Context, request podRequest, dryRun bool) (v1alpha1.API, error) {
	if api, err := c.caches.onlyAPI(ctx, request.pod); err != nil || api != "" {
		return api, err
	}
	c.routing.Lock()
	defer c.routing.Unlock()
	// Read the unseen pods before the cache. A pod that reaches the cache in between is then counted twice, and in the
	// other order it would be missed.
	unseen := c.unseen.sum()
	fleet, err := c.caches.readFleet(ctx)
	if err != nil {
		return "", err
	}
	for api, npus := range unseen {
		fleet.waiting[api] += npus
	}
	api := fleet.choose(request).api
	metav1.SetMetaDataAnnotation(&request.pod.ObjectMeta, routeAnnotation, string(api))
	if !dryRun {
		c.unseen.add(request.pod, api, request.npus())
	}
	return api, nil
}
