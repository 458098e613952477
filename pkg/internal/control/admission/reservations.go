package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/quota"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// reservationTime outlasts the 34 seconds after which the API server abandons a create.
	reservationTime = 35 * time.Second
	// maxReservedBytes keeps a ConfigMap under its limit of 1 MiB. It is room for about 3,000 reservations.
	maxReservedBytes = 900 << 10

	reservationsPrefix = "rbln-quota-"
	reservationsKey    = "reservations.json"
)

// onConflict paces the retries when two replicas write one namespace's reservations at once.
var onConflict = wait.Backoff{Steps: 100, Duration: 2 * time.Millisecond, Jitter: 10}

// reservation stands for a pod or a claim from its admission until every replica's cache has it. Without reservations,
// two objects that are admitted at the same moment could both take the last of a quota.
type reservation struct {
	UID types.UID `json:"uid"`
	// Identity is the same for the tries to create one object, of which at most one succeeds.
	Identity string    `json:"identity"`
	Expires  time.Time `json:"expires"`
	// AddsDeadline says that the pod already exists, and is moving to the quota scope Terminating.
	AddsDeadline bool `json:"addsDeadline,omitempty"`
	// Either Pods or Claims has a single item, and the other list is empty.
	Pods   []quota.Pod   `json:"pods,omitempty"`
	Claims []quota.Claim `json:"claims,omitempty"`
}

// reservationStore keeps each namespace's reservations in a ConfigMap of the operator's namespace, where tenants
// cannot change them. The ConfigMap's resourceVersion puts the admissions of all replicas in one order.
type reservationStore struct {
	caches *caches
	writer client.Writer
	live   client.Reader
	// written has each namespace's last storedReservations, which spares a read unless another replica has written
	// since.
	written *utilcache.Expiring
}

type storedReservations struct {
	configMap *corev1.ConfigMap
	items     []reservation
}

// extend adds the reservations that choose returns to the present reservations. It calls choose again if another
// replica was quicker. Calls for one namespace must not overlap.
func (s *reservationStore) extend(
	ctx context.Context, namespace string, choose func(present []reservation) ([]reservation, error),
) error {
	lostRace := func(err error) bool {
		return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
	}
	return retry.OnError(onConflict, lostRace, func() error {
		stored, err := s.read(ctx, namespace)
		if err != nil {
			return err
		}
		now := time.Now()
		present := slices.DeleteFunc(slices.Clone(stored.items), func(r reservation) bool { return now.After(r.Expires) })
		added, err := choose(present)
		if err != nil || len(added) == 0 {
			return err
		}
		for _, r := range added {
			r.Expires = now.Add(reservationTime).Round(time.Second)
			present = append(present, r)
		}
		s.written.Delete(namespace)
		stored = storedReservations{stored.configMap.DeepCopy(), present}
		if err := s.write(ctx, stored); err != nil {
			return err
		}
		s.written.Set(namespace, stored, reservationTime)
		return nil
	})
}

func (s *reservationStore) read(ctx context.Context, namespace string) (storedReservations, error) {
	if last, found := s.written.Get(namespace); found {
		return last.(storedReservations), nil
	}
	key := client.ObjectKey{Namespace: s.caches.namespace, Name: reservationsPrefix + namespace}
	stored := storedReservations{
		configMap: &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}},
	}
	if err := s.live.Get(ctx, key, stored.configMap); apierrors.IsNotFound(err) {
		return stored, nil
	} else if err != nil {
		return stored, fmt.Errorf("read ConfigMap %s: %w", key, err)
	}
	if err := json.Unmarshal([]byte(stored.configMap.Data[reservationsKey]), &stored.items); err != nil {
		return stored, fmt.Errorf("ConfigMap %s is damaged, so an administrator must delete it: %w", key, err)
	}
	return stored, nil
}

func (s *reservationStore) write(ctx context.Context, stored storedReservations) error {
	encoded, err := json.Marshal(stored.items)
	if err != nil {
		return err
	}
	if len(encoded) > maxReservedBytes {
		return refusal{errors.New("this namespace has an NPU quota, and has created too many pods and claims at once: " +
			"try again in " + reservationTime.String())}
	}
	configMap := stored.configMap
	configMap.Data = map[string]string{reservationsKey: string(encoded)}
	if configMap.ResourceVersion != "" {
		return s.writer.Update(ctx, configMap)
	}
	owner, err := s.caches.mutatingConfiguration(ctx)
	if err != nil {
		return fmt.Errorf("read the reservations' owner: %w", err)
	}
	configMap.Labels, configMap.OwnerReferences = rbln.Labels(Name), []metav1.OwnerReference{ownerReference(owner)}
	return s.writer.Create(ctx, configMap)
}

// deleteReservations removes the ConfigMaps of the namespaces that no longer have a quota.
func deleteReservations(ctx context.Context, live client.Reader, writer client.Writer, operatorNamespace string, keep []string) error {
	var all corev1.ConfigMapList
	if err := live.List(ctx, &all, client.InNamespace(operatorNamespace), client.MatchingLabels(rbln.Labels(Name))); err != nil {
		return fmt.Errorf("list the ConfigMaps with reservations: %w", err)
	}
	for i := range all.Items {
		stored := &all.Items[i]
		namespace, ours := strings.CutPrefix(stored.Name, reservationsPrefix)
		if !ours || slices.Contains(keep, namespace) {
			continue
		}
		if err := writer.Delete(ctx, stored); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete ConfigMap %s: %w", stored.Name, err)
		}
	}
	return nil
}
