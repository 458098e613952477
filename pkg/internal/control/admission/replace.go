package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/podinfo"
)

const (
	// replaceInterval is the time between passes, and also how long a pod must have been unschedulable.
	replaceInterval = 5 * time.Second
	// remindInterval spaces the Events on a pod that cannot be replaced.
	remindInterval = 30 * time.Minute
)

// replacer evicts pods that wait for one API while the other could run them. A pod's resources cannot be changed, and a
// workload's controller never replaces a pod that is Pending. The pod's successor is admitted afresh.
type replacer struct {
	converter *converter
	registrar *registrar
	clientset kubernetes.Interface
	events    record.EventRecorder
	reminded  *utilcache.Expiring
}

func registerReplacer(mgr manager.Manager, converter *converter, registrar *registrar) error {
	clientset, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	r := &replacer{converter, registrar, clientset, kube.Recorder(mgr), utilcache.NewExpiring()}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		ctx = log.IntoContext(ctx, mgr.GetLogger().WithName("admission"))
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := r.pass(ctx); err != nil && ctx.Err() == nil {
				log.FromContext(ctx).Error(err, "Cannot replace the pods that wait for the wrong API")
			}
		}, replaceInterval)
		return nil
	}))
}

func (r *replacer) pass(ctx context.Context) error {
	caches, status := r.converter.caches, r.registrar.status()
	if status.Problem != nil || !caches.synced.Load() || !caches.hasDRA() {
		return nil
	}
	pods, err := caches.pods(ctx)
	if err != nil {
		return err
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !isStuck(&pod) })
	if len(pods) == 0 {
		return nil
	}
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	fleet, err := caches.readFleet(ctx)
	if err != nil {
		return err
	}

	var errs []error
	evicted := map[types.UID]int32{}
	for i := range pods {
		pod := &pods[i]
		request, api, err := r.betterAPI(ctx, fleet, pod)
		cannotConvert := api == v1alpha1.APIDRA && !status.ConvertsLimits
		if err != nil || api == "" || cannotConvert {
			errs = append(errs, err)
			continue
		}
		replaced, err := r.replace(ctx, pod, api, evicted)
		if replaced {
			fleet.waiting[api] += request.npus()
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// isStuck reports whether a pod has been unschedulable for long enough to be replaced.
func isStuck(pod *corev1.Pod) bool {
	if pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil {
		return false
	}
	condition := podinfo.Unschedulable(pod)
	return condition != nil && time.Since(condition.LastTransitionTime.Time) >= replaceInterval
}

// betterAPI returns the API that admission would now choose, if that is a reason to replace the pod.
func (r *replacer) betterAPI(ctx context.Context, fleet *fleet, pod *corev1.Pod) (podRequest, v1alpha1.API, error) {
	caches, present := r.converter.caches, apiOf(pod)
	asWritten := pod.DeepCopy()
	if limits.Restore(asWritten) != nil {
		return podRequest{}, "", nil
	}
	request, err := caches.readPodRequest(ctx, asWritten)
	if errors.As(err, &refusal{}) {
		return podRequest{}, "", nil // The pod's successor would be refused.
	}
	runsOnBoth := request.native && present == v1alpha1.APIDevicePlugin
	if err != nil || len(request.totals) == 0 || runsOnBoth {
		return request, "", err
	}
	api, err := caches.onlyAPI(ctx, asWritten)
	if err == nil && api == "" {
		if chosen := fleet.choose(request); chosen.compelling {
			api = chosen.api
		}
	}
	cannotConvert := api == v1alpha1.APIDRA && !request.isConvertible()
	if api == present || cannotConvert {
		api = ""
	}
	return request, api, err
}

// replace evicts a pod if a successor will follow. evicted counts this pass's evictions by the pods' controller.
func (r *replacer) replace(ctx context.Context, pod *corev1.Pod, api v1alpha1.API, evicted map[types.UID]int32) (bool, error) {
	cause := fmt.Sprintf("The pod was admitted for nodes that use the API %s, but only nodes that use %s can run it now.",
		apiOf(pod), api)
	owner := metav1.GetControllerOf(pod)
	hasSuccessor := isAlwaysReplaced(pod)
	if owner != nil && kube.IsJob(owner) {
		jobs, err := kube.ReadJobs(ctx, r.clientset, []*corev1.Pod{pod})
		if err != nil {
			return false, err
		}
		hasSuccessor = jobs[owner.UID] != nil && kube.JobRetries(jobs[owner.UID], pod, evicted[owner.UID]+1)
	}
	if !hasSuccessor {
		if _, reminded := r.reminded.Get(pod.UID); !reminded {
			r.reminded.Set(pod.UID, true, remindInterval)
			r.events.Event(pod, corev1.EventTypeWarning, "WrongNPUAPI",
				cause+" No controller would replace it, so delete it and create it again.")
		}
		return false, nil
	}

	evictor, err := kube.DiscoverEvictor(r.clientset)
	if err == nil {
		err = evictor.EvictUnchanged(ctx, pod)
	}
	if errors.Is(err, kube.ErrPodChanged) {
		return false, nil // The pod may have been scheduled.
	}
	if err != nil {
		return false, fmt.Errorf("evict pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	evicted[owner.UID]++
	r.events.Event(pod, corev1.EventTypeNormal, "ReplacedForNPUAPI", cause+" It was evicted so that its successor can start.")
	log.FromContext(ctx).Info("Evicted a pod that waited for the wrong API", "pod", klog.KObj(pod), "api", api)
	return true, nil
}
