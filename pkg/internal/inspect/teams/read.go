package teams

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/inspect/status"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/quota"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Read reports on one namespace. If namespace is empty, it reports on all that have an NPU quota, or hold or ask for NPUs.
func Read(ctx context.Context, reader client.Reader, namespace string) (Report, error) {
	fleet, err := status.Read(ctx, reader, labels.Everything())
	if err != nil {
		return Report{}, err
	}
	// A team may not be allowed to read its Namespace, so only a clear answer counts.
	if namespace != "" && apierrors.IsNotFound(reader.Get(ctx, client.ObjectKey{Name: namespace}, &corev1.Namespace{})) {
		return Report{}, fmt.Errorf("there is no namespace %q: without -n, the command lists those that use NPUs", namespace)
	}
	objects, err := readObjects(ctx, reader, namespace)
	if err != nil {
		return Report{}, err
	}
	teams := roster{}
	if namespace != "" {
		teams.addChips(fleet.Of(namespace))
		teams.team(namespace)
	} else {
		teams.addChips(fleet)
	}
	teams.addObjects(objects, fleet.DriverName)
	return Report{Namespaces: teams.usages(fleet), Notes: fleet.Notes}, nil
}

// namespacedObjects are the teams' own objects.
type namespacedObjects struct {
	quotas    []*corev1.ResourceQuota
	pods      []*corev1.Pod
	claims    []*resourcev1.ResourceClaim
	templates []*resourcev1.ResourceClaimTemplate
}

func readObjects(ctx context.Context, reader client.Reader, namespace string) (namespacedObjects, error) {
	in := client.InNamespace(namespace)
	quotas, quotasErr := clusterinfo.List[corev1.ResourceQuota, corev1.ResourceQuotaList](ctx, reader, in)
	pods, podsErr := clusterinfo.List[corev1.Pod, corev1.PodList](ctx, reader, in)
	claims, claimsErr := clusterinfo.List[resourcev1.ResourceClaim, resourcev1.ResourceClaimList](ctx, reader, in)
	templates, templatesErr := clusterinfo.List[resourcev1.ResourceClaimTemplate, resourcev1.ResourceClaimTemplateList](ctx, reader, in)
	// A cluster without DRA has neither claims nor templates.
	switch err := cmp.Or(quotasErr, podsErr, kube.IgnoreAbsent(claimsErr), kube.IgnoreAbsent(templatesErr)); {
	case apierrors.IsForbidden(err) && namespace == "":
		return namespacedObjects{}, fmt.Errorf("%w: name your namespace with -n, or ask for the ClusterRole rbln-viewer", err)
	case apierrors.IsForbidden(err):
		return namespacedObjects{}, fmt.Errorf("%w: ask for a RoleBinding to the ClusterRole rbln-viewer in namespace %s", err, namespace)
	case err != nil:
		return namespacedObjects{}, fmt.Errorf("list quotas, pods and claims: %w", err)
	}
	return namespacedObjects{quotas, pods, claims, templates}, nil
}

func (r roster) addObjects(objects namespacedObjects, driver string) {
	for _, q := range objects.quotas {
		if len(quota.Keys(q, driver)) > 0 {
			t := r.team(q.Namespace)
			t.quotas = append(t.quotas, q)
		}
	}
	sources := npuSources{claims: map[client.ObjectKey]bool{}, templates: map[client.ObjectKey]bool{}}
	for _, claim := range objects.claims {
		sources.claims[client.ObjectKeyFromObject(claim)] = len(quota.ClaimOf(claim, driver).Requests) > 0
	}
	for _, template := range objects.templates {
		claim := quota.ClaimOf(&resourcev1.ResourceClaim{Spec: template.Spec.Spec}, driver)
		sources.templates[client.ObjectKeyFromObject(template)] = len(claim.Requests) > 0
	}
	overdue := map[types.UID]quota.Pod{}
	for _, pod := range objects.pods {
		if podinfo.Finished(pod) || !sources.usedBy(pod, driver) {
			continue
		}
		t := r.team(pod.Namespace)
		if quota.IsOverdue(pod, time.Now()) {
			overdue[pod.UID] = quota.PodOf(pod)
		} else {
			t.counted.Pods = append(t.counted.Pods, quota.PodOf(pod))
		}
		if pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil {
			t.usage.WaitingPods = append(t.usage.WaitingPods, pod.Name)
		}
	}
	for _, claim := range objects.claims {
		if record := quota.ClaimOf(claim, driver); len(record.Requests) > 0 {
			record.Abandoned = overdue[record.Owner].Owns(record)
			t := r.team(claim.Namespace)
			t.counted.Claims = append(t.counted.Claims, record)
		}
	}
}

// npuSources says which claims and templates ask for NPUs.
type npuSources struct{ claims, templates map[client.ObjectKey]bool }

// usedBy reports whether a pod asks for NPUs, by any route.
func (s npuSources) usedBy(pod *corev1.Pod, driver string) bool {
	isNPU := func(resource string) bool {
		namesClass := func(class string) bool { return resource == quota.ClassResource(class) }
		return rbln.IsResource(resource) || slices.ContainsFunc(quota.Classes(driver), namesClass)
	}
	key := func(name string) client.ObjectKey { return client.ObjectKey{Namespace: pod.Namespace, Name: name} }
	// The template may have been deleted since the claim was made from it.
	hasClaim := slices.ContainsFunc(quota.PodOf(pod).Claims, func(entry quota.PodClaim) bool { return s.claims[key(entry.Claim)] })
	hasTemplate := slices.ContainsFunc(pod.Spec.ResourceClaims, func(entry corev1.PodResourceClaim) bool {
		_, converted := limits.TemplateOf(entry)
		return converted || s.templates[key(ptr.Deref(entry.ResourceClaimTemplateName, ""))]
	})
	return hasClaim || hasTemplate || podinfo.HasLimit(pod, isNPU)
}
