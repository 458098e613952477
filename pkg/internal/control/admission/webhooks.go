package admission

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/quota"
	"rbln-npu-operator/pkg/internal/rbln"
)

// The seconds for which the API server waits. A webhook that it may skip must not hold a request up for long.
const (
	requiredTimeout = 20
	optionalTimeout = 3
)

// answerTime ends a request before the API server gives up. The API server's own error would show the token, and say
// less.
const answerTime = (requiredTimeout - 2) * time.Second

// webhookNeeds says which webhooks a cluster has use for.
type webhookNeeds struct {
	convert, packing, preemption bool
	// quota is false where rebellions.ai/npu in limits is the only route, which Kubernetes counts by itself.
	quota  bool
	dra    bool
	driver string
	// quotaNamespaces have a quota on NPUs, and scopedNamespaces have such a quota with scopes. Both lists are sorted.
	quotaNamespaces, scopedNamespaces []string
}

// webhookBuilder writes the entries of both configurations. It fills in the API server's defaults, so that its entries
// can be compared with the stored entries.
type webhookBuilder struct {
	webhookNeeds
	namespace string
	port      int32
	token     string
	caBundle  []byte
	// reachable is false until the API server has reached the probe. Only the probe is registered until then,
	// so that a firewall in the way refuses no pod.
	reachable bool
	// hasMatchConditions is false before Kubernetes 1.28, where a webhook on pods is called for every pod.
	hasMatchConditions bool
}

func (b webhookBuilder) mutating() (all []registration.MutatingWebhook) {
	add := func(w registration.ValidatingWebhook) {
		all = append(all, registration.MutatingWebhook{
			Name: w.Name, ClientConfig: w.ClientConfig, Rules: w.Rules, FailurePolicy: w.FailurePolicy, MatchPolicy: w.MatchPolicy,
			NamespaceSelector: w.NamespaceSelector, ObjectSelector: w.ObjectSelector, MatchConditions: w.MatchConditions,
			SideEffects: w.SideEffects, TimeoutSeconds: w.TimeoutSeconds, AdmissionReviewVersions: w.AdmissionReviewVersions,
			// A later webhook may add a container or a limit.
			ReinvocationPolicy: new(registration.IfNeededReinvocationPolicy),
		})
	}
	if b.convert || b.quota {
		// Whether this condition is stored tells whether the API server has match conditions.
		probe := b.webhook("probe", probePath, registration.Fail, "true", onCreate("", "configmaps"))
		probe.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{probeKey: "true"}}
		probe.TimeoutSeconds = new(int32(optionalTimeout))
		add(probe)
	}
	if b.reachable && b.convert {
		pods := onCreate("", "pods")
		pods.Operations = append(pods.Operations, registration.Update)
		hasLimits := podHasLimit("name in " + celValue(limits.Resources))
		condition := fmt.Sprintf(`request.operation == "CREATE" ? (%s || %s) : (%[1]s && %[3]s)`,
			hasLimits, namesTemplate("object"), namesTemplate("oldObject"))
		add(b.webhook("limits", limitsPath, registration.Fail, condition, pods))
		if b.packing {
			// The webhook above packs the pods that it sees. These pods' claims may be another driver's, so they must not
			// depend on the controller.
			ownClaims := fmt.Sprintf("has(object.spec.resourceClaims) && !%s && !%s", namesTemplate("object"), hasLimits)
			add(b.webhook("packing", packingPath, registration.Ignore, ownClaims, onCreate("", "pods")))
		}
	}
	return all
}

func (b webhookBuilder) validating() (all []registration.ValidatingWebhook) {
	if !b.reachable || !b.quota {
		return nil
	}
	pods := onCreate("", "pods")
	if !b.hasMatchConditions {
		return append(all, b.webhook("quota", quotaPath, registration.Ignore, "", pods))
	}
	podAsks := fmt.Sprintf("(%s || %s)", podHasLimit(b.isNPUResource()), namesTemplate("object"))
	asks := fmt.Sprintf(`request.kind.kind == "Pod" ? %s : %s`, podAsks, b.asksForNPUs("object.spec"))
	claims := onCreate(resourcev1.GroupName, "resourceclaims")
	add := func(w registration.ValidatingWebhook, operator metav1.LabelSelectorOperator, namespaces []string) {
		if len(namespaces) > 0 {
			w.NamespaceSelector.MatchExpressions = []metav1.LabelSelectorRequirement{
				{Key: corev1.LabelMetadataName, Operator: operator, Values: namespaces},
			}
		} else if operator == metav1.LabelSelectorOpIn {
			return
		}
		all = append(all, w)
	}

	// Only a namespace with a quota depends on the controller. The second entry covers a quota's first moments.
	add(b.webhook("quota", quotaPath, registration.Fail, asks, pods, claims), metav1.LabelSelectorOpIn, b.quotaNamespaces)
	early := []registration.RuleWithOperations{claims}
	if !b.convert {
		early = append(early, pods) // Otherwise awaitQuotaWebhook covers pods, and spares them a second call.
	}
	add(b.webhook("new-quota", quotaPath, registration.Ignore, asks, early...), metav1.LabelSelectorOpNotIn, b.quotaNamespaces)
	if !b.dra {
		return all
	}
	// A pod that is given a deadline moves to another scope. Kubernetes checks that only for a pod that still has its limits.
	updates := pods
	updates.Operations = []registration.OperationType{registration.Update}
	const gainsDeadline = "has(object.spec.activeDeadlineSeconds) && !has(oldObject.spec.activeDeadlineSeconds)"
	scopeChange := b.webhook("scope-change", quotaPath, registration.Fail, gainsDeadline+" && "+podAsks, updates)
	add(scopeChange, metav1.LabelSelectorOpIn, b.scopedNamespaces)
	// A pod brings the claims that it names into its scopes. The claims may be another driver's, so the pod must not
	// depend on the controller, and the API server may skip this webhook.
	otherClaims := fmt.Sprintf(`has(object.spec.resourceClaims) && (request.operation == "CREATE" || %s) && !%s`,
		gainsDeadline, podAsks)
	scopedQuota := b.webhook("scoped-quota", quotaPath, registration.Ignore, otherClaims, pods, updates)
	add(scopedQuota, metav1.LabelSelectorOpIn, b.scopedNamespaces)

	if b.preemption {
		statuses := onCreate(resourcev1.GroupName, "resourceclaims/status")
		statuses.Operations = []registration.OperationType{registration.Update}
		all = append(all, b.webhook("reserved-nodes", reservedPath, registration.Ignore, b.givesNPUsToAPod(), statuses))
	}
	// Nobody would read a warning about an object that a controller makes.
	byAuthor := fmt.Sprintf(`!has(object.metadata.ownerReferences) && (request.kind.kind == "ResourceClaim" ? %s : %s)`,
		b.asksForNPUs("object.spec"), b.asksForNPUs("object.spec.spec"))
	templates := onCreate(resourcev1.GroupName, "resourceclaimtemplates")
	return append(all, b.webhook("plain-claims", plainPath, registration.Ignore, byAuthor, claims, templates))
}

func (b webhookBuilder) webhook(
	name, path string, onFailure registration.FailurePolicyType, condition string, rules ...registration.RuleWithOperations,
) registration.ValidatingWebhook {
	w := registration.ValidatingWebhook{
		Name: name + "." + rbln.DRADriver, Rules: rules, FailurePolicy: &onFailure, TimeoutSeconds: new(int32(optionalTimeout)),
		ClientConfig: registration.WebhookClientConfig{
			CABundle: b.caBundle,
			Service: &registration.ServiceReference{
				Namespace: b.namespace, Name: Name, Port: &b.port, Path: new("/" + b.token + "/" + path),
			},
		},
		MatchPolicy: new(registration.Equivalent), NamespaceSelector: &metav1.LabelSelector{}, ObjectSelector: &metav1.LabelSelector{},
		SideEffects: new(registration.SideEffectClassNoneOnDryRun), AdmissionReviewVersions: []string{"v1"},
	}
	if onFailure == registration.Fail {
		w.TimeoutSeconds = new(int32(requiredTimeout))
	}
	if condition != "" {
		w.MatchConditions = []registration.MatchCondition{{Name: "concerns-npus", Expression: condition}}
	}
	return w
}

// hasMoreThanProbe reports whether stored configurations have more than the probe.
func hasMoreThanProbe(
	mutating *registration.MutatingWebhookConfiguration, validating *registration.ValidatingWebhookConfiguration,
) bool {
	return len(mutating.Webhooks) > 1 || len(validating.Webhooks) > 0
}

// requiresQuotaIn reports whether the stored configuration sends a namespace's pods to the quota's webhook.
func requiresQuotaIn(validating *registration.ValidatingWebhookConfiguration, namespace string) bool {
	return slices.ContainsFunc(validating.Webhooks, func(w registration.ValidatingWebhook) bool {
		selector, err := metav1.LabelSelectorAsSelector(w.NamespaceSelector)
		return err == nil && *w.FailurePolicy == registration.Fail && selector.Matches(labels.Set{corev1.LabelMetadataName: namespace})
	})
}

func keepsMatchConditions(mutating *registration.MutatingWebhookConfiguration) bool {
	return slices.ContainsFunc(mutating.Webhooks, func(w registration.MutatingWebhook) bool { return len(w.MatchConditions) > 0 })
}

func onCreate(group, resource string) registration.RuleWithOperations {
	return registration.RuleWithOperations{
		Operations: []registration.OperationType{registration.Create},
		Rule: registration.Rule{
			APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: []string{resource},
			Scope: new(registration.NamespacedScope),
		},
	}
}

// The functions below write CEL. An error in a match condition refuses the object, so they test every optional field.

// podHasLimit returns a condition that the pod has a limit whose resource passes nameTest, which is a CEL test on the
// variable `name`. A limit of 0 asks for nothing, so it does not count.
func podHasLimit(nameTest string) string {
	has := fmt.Sprintf(`exists(c, has(c.resources) && has(c.resources.limits) && `+
		`c.resources.limits.exists(name, %s && string(c.resources.limits[name]) != "0"))`, nameTest)
	return fmt.Sprintf("(has(object.spec.containers) && object.spec.containers != null && object.spec.containers.%s || "+
		"has(object.spec.initContainers) && object.spec.initContainers.%[1]s)", has)
}

// isNPUResource returns a test for podHasLimit.
func (b webhookBuilder) isNPUResource() string {
	var ofClasses []string
	for _, class := range quota.Classes(b.driver) {
		ofClasses = append(ofClasses, quota.ClassResource(class))
	}
	return fmt.Sprintf("(name.startsWith(%s) || name in %s)", celValue(rbln.Prefix), celValue(ofClasses))
}

func namesTemplate(pod string) string {
	return fmt.Sprintf("(has(%s.spec.resourceClaims) && %[1]s.spec.resourceClaims.exists(c, "+
		"has(c.resourceClaimTemplateName) && c.resourceClaimTemplateName.startsWith(%s)))", pod, celValue(limits.TemplatePrefix))
}

func (b webhookBuilder) asksForNPUs(claimSpec string) string {
	return fmt.Sprintf("(has(%s.devices) && has(%[1]s.devices.requests) && %[1]s.devices.requests != null && "+
		"%[1]s.devices.requests.exists(r, "+
		"has(r.exactly) && r.exactly.deviceClassName in %s || "+
		"has(r.firstAvailable) && r.firstAvailable.exists(a, a.deviceClassName in %[2]s)))",
		claimSpec, celValue(quota.Classes(b.driver)))
}

// givesNPUsToAPod returns a condition that an update of a claim with NPUs reserves it for one more pod.
func (b webhookBuilder) givesNPUsToAPod() string {
	return fmt.Sprintf("object.?status.?reservedFor.orValue([]).size() > oldObject.?status.?reservedFor.orValue([]).size() && "+
		"object.?status.?allocation.?devices.?results.orValue([]).exists(result, result.driver == %s)", celValue(b.driver))
}

// celValue writes a text or a list of texts, whose JSON is also CEL.
func celValue[T string | []string | []corev1.ResourceName](value T) string {
	text, _ := json.Marshal(value) // These types always encode.
	return string(text)
}
