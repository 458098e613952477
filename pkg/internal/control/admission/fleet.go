package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/podinfo"
)

// onlyAPI returns the API for a pod that has no choice, or nothing if the cluster has nodes on both.
// It reads no node's details, so it costs the same on a cluster of any size.
func (c *caches) onlyAPI(ctx context.Context, pod *corev1.Pod) (v1alpha1.API, error) {
	selected := v1alpha1.API(strings.ToLower(pod.Spec.NodeSelector[config.APILabel]))
	if selected == v1alpha1.APIDRA || selected == v1alpha1.APIDevicePlugin {
		return selected, nil
	}
	dra, draErr := c.anyNodeUses(ctx, v1alpha1.APIDRA)
	plugin, pluginErr := c.anyNodeUses(ctx, v1alpha1.APIDevicePlugin)
	switch err := errors.Join(draErr, pluginErr); {
	case err != nil, dra && plugin:
		return "", err
	case dra:
		return v1alpha1.APIDRA, nil
	case plugin:
		return v1alpha1.APIDevicePlugin, nil
	}
	return c.defaultAPI(ctx)
}

func (c *caches) defaultAPI(ctx context.Context) (v1alpha1.API, error) {
	policy, err := c.policy(ctx)
	if err != nil {
		return "", err
	}
	if dra, err := c.newNodesUseDRA(ctx, policy); err != nil || dra {
		return v1alpha1.APIDRA, err
	}
	return v1alpha1.APIDevicePlugin, nil
}

func (c *caches) readFleet(ctx context.Context) (*fleet, error) {
	var rblnNodes v1alpha1.RBLNNodeList
	policy, policyErr := c.policy(ctx)
	defaultAPI, defaultErr := c.defaultAPI(ctx)
	driver, driverErr := c.driverName(ctx)
	pods, podsErr := c.pods(ctx)
	claims, claimsErr := c.claims(ctx)
	nodesErr := c.shared.List(ctx, &rblnNodes, client.UnsafeDisableDeepCopy)
	if err := errors.Join(policyErr, defaultErr, driverErr, podsErr, claimsErr, nodesErr); err != nil {
		return nil, err
	}

	f := &fleet{
		waiting: npusByAPI{}, unschedulable: npusByAPI{}, bound: map[string][]*corev1.Pod{},
		preempts: policy.Scheduling.Preemption.IsOn(), genericName: usesGenericName(policy), defaultAPI: defaultAPI,
	}
	byName := map[string]fleetNode{}
	for i := range rblnNodes.Items {
		rblnNode := &rblnNodes.Items[i]
		node, err := kube.ReadNode(ctx, c.shared, rblnNode.Name)
		if client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("read node %s: %w", rblnNode.Name, err)
		}
		if node != nil {
			byName[node.Name] = fleetNode{node, rblnNode, map[string]bool{}, map[corev1.ResourceName]int64{}}
			f.nodes = append(f.nodes, byName[node.Name])
		}
	}
	for i := range claims {
		if allocation := claims[i].Status.Allocation; allocation != nil {
			for _, result := range allocation.Devices.Results {
				node, found := byName[result.Pool]
				if found && result.Driver == driver && !ptr.Deref(result.AdminAccess, false) {
					node.allocated[result.Device] = true
				}
			}
		}
	}
	for i := range pods {
		pod := &pods[i]
		if node, bound := byName[pod.Spec.NodeName]; bound {
			f.bound[node.Name] = append(f.bound[node.Name], pod)
			for resource, npus := range limits.Totals(pod) {
				node.booked[resource] += npus
			}
		} else if podinfo.Unschedulable(pod) != nil {
			f.unschedulable.add(pod)
		} else if isAboutToBeTried(pod) {
			f.waiting.add(pod)
		}
	}
	return f, nil
}

// firstTryTime is how long a scheduler may take to try a new pod. After that the pod is taken to have no scheduler.
const firstTryTime = 30 * time.Second

func isAboutToBeTried(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && len(pod.Status.Conditions) == 0 && time.Since(pod.CreationTimestamp.Time) < firstTryTime
}

// npusByAPI sums up pods by the API for which they were admitted.
type npusByAPI map[v1alpha1.API]int64

func (sums npusByAPI) add(pod *corev1.Pod) {
	for _, npus := range limits.Totals(pod) {
		sums[v1alpha1.APIDevicePlugin] += npus
	}
	for _, claim := range pod.Spec.ResourceClaims {
		template, _ := limits.TemplateOf(claim)
		sums[v1alpha1.APIDRA] += int64(template.NPUs)
	}
}

// unseenTime is how long a pod may take from admission to the cache. A pod that takes longer was probably refused.
const unseenTime = 3 * time.Second

// unseenPods lists the pods that this replica has routed and that its cache does not show yet. Without the list, all
// the pods of a burst would count on the same free NPUs.
type unseenPods struct {
	mu   sync.Mutex
	pods []unseenPod
}

type unseenPod struct {
	key     client.ObjectKey
	api     v1alpha1.API
	npus    int64
	expires time.Time
}

// unseenKey does not tell apart the pods of one controller, which have neither a name nor a UID at admission.
func unseenKey(pod *corev1.Pod) client.ObjectKey {
	return client.ObjectKey{Namespace: pod.Namespace, Name: cmp.Or(pod.GenerateName, pod.Name)}
}

func (u *unseenPods) add(pod *corev1.Pod, api v1alpha1.API, npus int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.pods = append(u.pods, unseenPod{unseenKey(pod), api, npus, time.Now().Add(unseenTime)})
}

func (u *unseenPods) remove(pod *corev1.Pod) {
	u.mu.Lock()
	defer u.mu.Unlock()
	key, api := unseenKey(pod), apiOf(pod)
	if i := slices.IndexFunc(u.pods, func(p unseenPod) bool { return p.key == key && p.api == api }); i >= 0 {
		u.pods = slices.Delete(u.pods, i, i+1)
	}
}

func (u *unseenPods) sum() npusByAPI {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.pods = slices.DeleteFunc(u.pods, func(p unseenPod) bool { return time.Now().After(p.expires) })
	npus := npusByAPI{}
	for _, pod := range u.pods {
		npus[pod.api] += pod.npus
	}
	return npus
}

// apiOf returns the API for which a pod was admitted.
func apiOf(pod *corev1.Pod) v1alpha1.API {
	if len(templateNames(pod)) > 0 {
		return v1alpha1.APIDRA
	}
	return v1alpha1.APIDevicePlugin
}
