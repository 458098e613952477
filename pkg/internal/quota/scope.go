package quota

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Traits are the facts about a pod by which a quota's scopes select it.
type Traits struct {
	PriorityClass          string `json:"priorityClass,omitempty"`
	HasDeadline            bool   `json:"hasDeadline,omitempty"`
	BestEffort             bool   `json:"bestEffort,omitempty"`
	CrossNamespaceAffinity bool   `json:"crossNamespaceAffinity,omitempty"`
}

func traitsOf(pod *corev1.Pod) Traits {
	return Traits{
		PriorityClass:          pod.Spec.PriorityClassName,
		HasDeadline:            pod.Spec.ActiveDeadlineSeconds != nil,
		BestEffort:             pod.Status.QOSClass == corev1.PodQOSBestEffort,
		CrossNamespaceAffinity: slices.ContainsFunc(affinityTerms(pod.Spec.Affinity), crossesNamespaces),
	}
}

func crossesNamespaces(term corev1.PodAffinityTerm) bool {
	return len(term.Namespaces) > 0 || term.NamespaceSelector != nil
}

func affinityTerms(affinity *corev1.Affinity) (terms []corev1.PodAffinityTerm) {
	add := func(required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) {
		terms = append(terms, required...)
		for _, weighted := range preferred {
			terms = append(terms, weighted.PodAffinityTerm)
		}
	}
	if affinity == nil {
		return nil
	}
	if a := affinity.PodAffinity; a != nil {
		add(a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if a := affinity.PodAntiAffinity; a != nil {
		add(a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	return terms
}

// HasScopes reports whether a quota counts only some of its namespace's pods.
func HasScopes(quota *corev1.ResourceQuota) bool { return len(scopesOf(quota)) > 0 }

func scopesOf(quota *corev1.ResourceQuota) (scopes []corev1.ScopedResourceSelectorRequirement) {
	for _, name := range quota.Spec.Scopes {
		scopes = append(scopes, corev1.ScopedResourceSelectorRequirement{ScopeName: name, Operator: corev1.ScopeSelectorOpExists})
	}
	if selector := quota.Spec.ScopeSelector; selector != nil {
		scopes = append(scopes, selector.MatchExpressions...)
	}
	return scopes
}

// meetAll reports whether a pod with these traits is in all the scopes, by the rules of Kubernetes' own quota for pods.
func (t Traits) meetAll(scopes []corev1.ScopedResourceSelectorRequirement) bool {
	for _, scope := range scopes {
		if !t.meet(scope) {
			return false
		}
	}
	return true
}

func (t Traits) meet(scope corev1.ScopedResourceSelectorRequirement) bool {
	switch scope.ScopeName {
	case corev1.ResourceQuotaScopeTerminating:
		return t.HasDeadline
	case corev1.ResourceQuotaScopeNotTerminating:
		return !t.HasDeadline
	case corev1.ResourceQuotaScopeBestEffort:
		return t.BestEffort
	case corev1.ResourceQuotaScopeNotBestEffort:
		return !t.BestEffort
	case corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return t.CrossNamespaceAffinity
	case corev1.ResourceQuotaScopePriorityClass:
		return t.meetPriorityClass(scope)
	}
	return false
}

func (t Traits) meetPriorityClass(scope corev1.ScopedResourceSelectorRequirement) bool {
	hasClass := t.PriorityClass != ""
	listed := hasClass && slices.Contains(scope.Values, t.PriorityClass)
	switch scope.Operator {
	case corev1.ScopeSelectorOpExists:
		return hasClass
	case corev1.ScopeSelectorOpDoesNotExist:
		return !hasClass
	case corev1.ScopeSelectorOpIn:
		return listed
	case corev1.ScopeSelectorOpNotIn:
		return !listed
	}
	return false
}
