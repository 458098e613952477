package driverpool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	eventrecord "k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/control/metrics"
	"rbln-npu-operator/pkg/internal/prose"
)

// driverReconciler keeps a driver's DaemonSets and status. It has one worker, and never waits for a registry.
type driverReconciler struct {
	client       client.Client
	live         client.Reader
	applier      *kube.Applier
	events       eventrecord.EventRecorder
	options      Options
	summaries    *nodeSummaries
	imageChecker *imageChecker
	fleet        *metrics.Fleet
	// settled is the last fingerprint against which every node has been decided.
	settled string
	warned  map[string]warnings
}

// warnings lists the reasons that one generation of a driver has had an Event for.
type warnings struct {
	uid        types.UID
	generation int64
	reasons    []string
}

func (r *driverReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	current, err := readConfiguration(ctx, r.client)
	if err != nil {
		return reconcile.Result{}, err
	}
	i := slices.IndexFunc(current.drivers, func(d v1alpha1.RBLNDriver) bool {
		return d.Name == request.Name && d.DeletionTimestamp == nil
	})
	if i < 0 { // The RBLNDriver has gone, and its DaemonSets are garbage-collected.
		r.imageChecker.imageStatuses(ctx, request.Name, nil, nil)
		delete(r.warned, request.Name)
		r.fleet.ForgetDriver(request.Name)
		return reconcile.Result{}, nil
	}
	driver, seen := current.drivers[i].DeepCopy(), observation{namespace: r.options.Namespace}
	if current.policy == nil {
		seen.refusal = obstacle{reasonNoPolicy, "there is no RBLNClusterPolicy: install the chart, or create one"}
		return reconcile.Result{}, r.writeStatus(ctx, driver, seen)
	}
	// Counting before every node is decided would delete DaemonSets that are in use, and count the last version as ready.
	if fingerprint := current.fingerprint(); fingerprint != r.settled {
		var nodes corev1.NodeList
		if err := r.client.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
			return reconcile.Result{}, fmt.Errorf("list nodes: %w", err)
		}
		if !r.summaries.covers(nodes.Items, fingerprint) {
			return reconcile.Result{RequeueAfter: batchDelay}, nil
		}
		r.settled = fingerprint
	}
	var sets appsv1.DaemonSetList
	if err := r.client.List(ctx, &sets, client.InNamespace(r.options.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, fmt.Errorf("list DaemonSets: %w", err)
	}
	live := map[string]*appsv1.DaemonSet{}
	for i := range sets.Items {
		live[sets.Items[i].Name] = &sets.Items[i]
	}

	if seen.podRefusals, err = r.readPodRefusals(ctx, sets.Items); err != nil {
		return reconcile.Result{}, err
	}
	seen.counts = r.summaries.countFor(driver.Name).ownedBy(driver.Name)
	if err := validateSpec(driver); err != nil {
		seen.refusal = obstacle{reasonInvalid, err.Error()}
	} else if err := config.Validate(&current.policy.Spec); err != nil {
		seen.refusal = obstacle{reasonInvalid, fmt.Sprintf("RBLNClusterPolicy %s: %v", current.policy.Name, err)}
	}
	b := daemonSetBuilder{r.options, driver, &current.policy.Spec.PodDefaults}
	if seen.refusal != (obstacle{}) { // A refused spec leaves the existing DaemonSets running.
		seen.plan = plan{pools: b.admit(seen.counts.pools, live).pools}
		return reconcile.Result{}, r.writeStatus(ctx, driver, seen)
	}
	seen.plan = b.plan(seen.counts.pools, live, func(images []string) map[string]imageStatus {
		if driver.Spec.ImagePullPolicy == corev1.PullNever {
			return nil
		}
		isBlank := func(name string) bool { return strings.TrimSpace(name) == "" }
		secrets := slices.DeleteFunc(slices.Concat(driver.Spec.ImagePullSecrets, r.options.PullSecrets), isBlank)
		return r.imageChecker.imageStatuses(ctx, driver.Name, images, secrets)
	})
	var adopting bool
	adopting, seen.applyErr = r.apply(ctx, driver, seen.plan, live)
	if err := errors.Join(seen.applyErr, r.writeStatus(ctx, driver, seen)); err != nil {
		return reconcile.Result{}, err
	}
	if adopting {
		return reconcile.Result{RequeueAfter: batchDelay}, nil
	}
	for _, blocked := range seen.plan.blocked {
		if blocked.reason == reasonImageNotFound {
			return reconcile.Result{RequeueAfter: missingFor}, nil
		}
	}
	return reconcile.Result{}, nil
}

// apply carries out a plan, and reports whether an earlier operator's DaemonSet has yet to be adopted.
func (r *driverReconciler) apply(
	ctx context.Context, driver *v1alpha1.RBLNDriver, todo plan, live map[string]*appsv1.DaemonSet,
) (adopting bool, err error) {
	var errs []error
	for _, set := range todo.remove {
		if err := r.client.Delete(ctx, set.DeepCopy(), client.Preconditions{UID: &set.UID}); err == nil {
			log.FromContext(ctx).Info("Deleted DaemonSet", "object", set.Name)
		} else if !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			errs = append(errs, fmt.Errorf("delete DaemonSet %s: %w", set.Name, err))
		}
	}
	for _, set := range todo.apply {
		if existing := live[set.Name]; existing != nil {
			if ready, err := r.options.Adopter.Adopt(ctx, driver, existing, set); !ready {
				adopting = true
				if !apierrors.IsConflict(err) {
					errs = append(errs, err)
				}
				continue
			}
		}
		errs = append(errs, r.applier.Apply(ctx, driver, set))
	}
	return adopting, errors.Join(errs...)
}

func (r *driverReconciler) writeStatus(ctx context.Context, driver *v1alpha1.RBLNDriver, seen observation) error {
	before, obstacles := driver.Status, seen.obstacles()
	driver.Status = statusOf(driver, seen, obstacles)
	r.fleet.DriverPass(driver.Name, seen.figures(&driver.Status))
	if !equality.Semantic.DeepEqual(before, driver.Status) {
		err := r.client.Status().Update(ctx, driver)
		if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			return nil // The cache is behind, and its next event starts another reconcile.
		}
		if err != nil {
			return fmt.Errorf("write status of RBLNDriver %s: %w", driver.Name, err)
		}
	}
	if before.State != driver.Status.State {
		log.FromContext(ctx).Info("RBLNDriver changed state", "state", driver.Status.State)
	}
	// A driver that is ready only because it has no nodes yet gets no Event.
	status := driver.Status
	isReady := status.State == v1alpha1.DriverReady && status.ReadyNodes > 0
	wasReady := before.State == v1alpha1.DriverReady && before.ReadyNodes != 0
	if isReady && !wasReady {
		r.events.Eventf(driver, corev1.EventTypeNormal, "DriverReady",
			"%d nodes run version %s", status.ReadyNodes, version(&driver.Spec))
	}
	r.warn(driver, before, obstacles)
	return nil
}

// warn raises one Event for each reason and generation. Ordinary progress raises none.
func (r *driverReconciler) warn(driver *v1alpha1.RBLNDriver, before v1alpha1.RBLNDriverStatus, obstacles []obstacle) {
	warned := r.warned[driver.Name]
	if warned.uid != driver.UID || warned.generation != driver.Generation {
		warned = warnings{uid: driver.UID, generation: driver.Generation}
		last := meta.FindStatusCondition(before.Conditions, conditionReady)
		if last != nil && last.ObservedGeneration == driver.Generation {
			warned.reasons = []string{last.Reason} // An earlier controller has raised this reason's Event.
		}
	}
	for _, o := range obstacles {
		isProgress := o.reason == reasonNoPolicy || o.reason == reasonPoolNotReady || o.reason == reasonSMDNotReady
		if isProgress || slices.Contains(warned.reasons, o.reason) {
			continue
		}
		warned.reasons = append(warned.reasons, o.reason)
		if o.reason == reasonError {
			o.reason = "DriverInstallFailed"
		}
		r.events.Eventf(driver, corev1.EventTypeWarning, o.reason, "%s", prose.Shorten(o.message, maxMessageLength))
	}
	r.warned[driver.Name] = warned
}
