// Package preemption frees NPUs for pods of higher priority. Kubernetes' scheduler does that only for limits on a device
// plugin, and never for claims.
//
// The planner picks a node and its victims, and reserves the node with one write: a taint, and an annotation that names
// the winner and the victims. It evicts nobody. The keeper then works from that annotation alone, so a new controller
// goes on where the last one stopped:
//
//  1. It lets the winner tolerate the taint, and waits a moment for pods that the scheduler was already placing.
//  2. It checks the chips' holders and their disruption budgets once more, and records the evictions on the winner.
//  3. It evicts the victims. The scheduler binds the winner when their claims are deallocated.
//  4. It removes the reservation when the winner is bound, has gone, or has run out of time.
//
// The winner's claims are not allocated ahead, because the scheduler would count the chips as free once a victim's claim
// was deallocated, and give them out a second time.
package preemption

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
)

const (
	// requestTimeout keeps a slow webhook from holding up the other preemptions.
	requestTimeout = 5 * time.Second
	// requestsPerSecond bounds what waiting pods can cost the API server, for each kind of object.
	requestsPerSecond = 100
)

// Workloads has the cluster's NPU pods and its claims.
type Workloads struct {
	Cache cache.Cache
	// Synced is closed once the cluster serves DRA and the cache is filled.
	Synced <-chan struct{}
}

// Register adds the planner and the keeper to a manager. Without workloads it adds only the keeper, which then ends the
// reservations that an earlier controller has left.
func Register(mgr manager.Manager, workloads *Workloads) (prometheus.Collector, error) {
	c, err := connect(mgr)
	if err != nil {
		return nil, fmt.Errorf("create the clients for preemption: %w", err)
	}
	metrics := newMetrics(mgr.Elected())
	k := &keeper{cluster: c, plans: workloads != nil, events: kube.Recorder(mgr), metrics: metrics, emptySince: emptySince{}}
	if err := k.register(mgr); err != nil || workloads == nil {
		return metrics, err
	}
	// The planner has rate limits of its own, so that its search cannot delay the end of a reservation.
	c, err = connect(mgr)
	if err != nil {
		return nil, fmt.Errorf("create the clients for preemption: %w", err)
	}
	return metrics, mgr.Add(&planner{cluster: c, workloads: *workloads, pods: newPodTracker(), logger: mgr.GetLogger().WithName("preemption")})
}

// cluster is the way to the API server.
type cluster struct {
	// cached has the nodes and the policy. live asks the API server.
	cached    client.Reader
	live      client.Client
	clientset kubernetes.Interface
}

func connect(mgr manager.Manager) (cluster, error) {
	restConfig := rest.CopyConfig(mgr.GetConfig())
	restConfig.Timeout, restConfig.QPS, restConfig.Burst = requestTimeout, requestsPerSecond, requestsPerSecond
	live, err := client.New(restConfig, client.Options{Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), FieldOwner: kube.FieldOwner})
	if err != nil {
		return cluster{}, err
	}
	clientset, err := kubernetes.NewForConfig(restConfig)
	return cluster{cached: mgr.GetClient(), live: live, clientset: clientset}, err
}

// driverIfEnabled returns the DRA driver's name, or nothing while preemption is off.
func (c cluster) driverIfEnabled(ctx context.Context) (string, error) {
	var policies v1beta1.RBLNClusterPolicyList
	if err := c.cached.List(ctx, &policies, client.UnsafeDisableDeepCopy); err != nil {
		return "", fmt.Errorf("list policies: %w", err)
	}
	policy := config.ActivePolicy(policies.Items)
	if policy == nil || !policy.Spec.Scheduling.Preemption.IsOn() {
		return "", nil
	}
	return config.DriverName(&policy.Spec), nil
}
