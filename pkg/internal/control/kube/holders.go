package kube

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Hold is what a pod has of the node through one claim or one resource.
type Hold struct {
	// ByPlugin says that the devices come from a device plugin, and not through a claim.
	ByPlugin bool
	// Name is the name of the ResourceClaim or, for the device plugin, of the resource.
	Name string
	// Devices lists the devices that are allocated for use. It is empty for the device plugin, whose devices no API
	// object names.
	Devices []string
	// AdminDevices lists the devices that are allocated with admin access, which leaves them free for other pods.
	AdminDevices []string
}

// Holder is an unfinished pod, which may be terminating, with at least one Hold.
type Holder struct {
	Pod   *corev1.Pod
	Holds []Hold
}

// FindHolders returns the holders on a node. The reader must ask the API server, not a cache, and driver
// is the DRA driver's name. It costs a read of the Node, one list of its pods and one read of each claim they name.
// It reads API objects only and never trusts an agent. It keeps no cache, so pods on other nodes cost nothing.
func FindHolders(ctx context.Context, reader client.Reader, node, driver string) ([]Holder, error) {
	var pods corev1.PodList
	if err := reader.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node}); err != nil {
		return nil, fmt.Errorf("list the pods of node %s: %w", node, err)
	}
	mayServe, err := pluginResources(ctx, reader, node)
	if err != nil {
		return nil, err
	}
	claims := map[client.ObjectKey]*resourcev1.ResourceClaim{}
	var found []Holder
	for i := range pods.Items {
		pod := &pods.Items[i]
		if podinfo.Finished(pod) {
			continue
		}
		var holds []Hold
		for _, resource := range podinfo.PluginResources(pod, mayServe) {
			holds = append(holds, Hold{ByPlugin: true, Name: resource})
		}
		for _, hold := range claimsOf(pod) {
			key := client.ObjectKey{Namespace: pod.Namespace, Name: hold.Name}
			if claims[key] == nil {
				claims[key] = &resourcev1.ResourceClaim{}
				// Where only an older version of the API is served, the claim is another driver's.
				if err := reader.Get(ctx, key, claims[key]); IgnoreAbsent(err) != nil {
					return nil, fmt.Errorf("read claim %s: %w", key, err)
				}
			}
			hold.Devices, hold.AdminDevices = allocated(claims[key], node, driver)
			if len(hold.Devices)+len(hold.AdminDevices) > 0 {
				holds = append(holds, hold)
			}
		}
		if len(holds) > 0 {
			found = append(found, Holder{Pod: pod, Holds: holds})
		}
	}
	return found, nil
}

// pluginResources returns a test for the resources that a device plugin may have served on the node. The kubelet runs a
// pod with a limit on any other resource without devices, and such a pod must not hold up the node's other tenants. A
// resource stays in the Node's capacity, at zero, after its plugin has gone.
func pluginResources(ctx context.Context, reader client.Reader, name string) (func(resource string) bool, error) {
	var node corev1.Node
	if err := reader.Get(ctx, client.ObjectKey{Name: name}, &node); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("read node %s: %w", name, err)
	}
	return func(resource string) bool {
		_, listed := node.Status.Capacity[corev1.ResourceName(resource)]
		unreported := len(node.Status.Capacity) == 0
		mayBeServed := listed || unreported
		return rbln.HasPrefix(resource) && mayBeServed
	}, nil
}

// claimsOf returns a Hold without devices for each claim of a pod, whatever its driver.
func claimsOf(pod *corev1.Pod) []Hold {
	var holds []Hold
	for _, claim := range pod.Spec.ResourceClaims {
		if claim.ResourceClaimName != nil {
			holds = append(holds, Hold{Name: *claim.ResourceClaimName})
		}
	}
	for _, made := range pod.Status.ResourceClaimStatuses {
		if made.ResourceClaimName != nil {
			holds = append(holds, Hold{Name: *made.ResourceClaimName})
		}
	}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		holds = append(holds, Hold{Name: extended.ResourceClaimName})
	}
	return holds
}

func allocated(claim *resourcev1.ResourceClaim, node, driver string) (devices, admin []string) {
	if claim.Status.Allocation == nil {
		return nil, nil
	}
	for _, result := range claim.Status.Allocation.Devices.Results {
		switch {
		case result.Driver != driver || result.Pool != node:
		case ptr.Deref(result.AdminAccess, false):
			admin = append(admin, result.Device)
		default:
			devices = append(devices, result.Device)
		}
	}
	return devices, admin
}
