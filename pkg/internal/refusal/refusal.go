// Package refusal tells why the cluster refuses the operator's own pods, in the words that Kubernetes has recorded,
// and what to do about it. The controller puts that in a status, and the plugin reads it from there.
package refusal

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/prose"
)

// Reason is the reason of a Ready condition whose message comes from this package.
const Reason = "PodRefused"

const (
	failedCreate     = "FailedCreate"
	successfulCreate = "SuccessfulCreate"

	fixPrefix = ". Fix: "
	// maxQuoteLength leaves room for the fix in a condition's message.
	maxQuoteLength = 1200
)

// OfDaemonSet explains why a DaemonSet lacks pods, or returns nothing if no refusal is recorded.
// A DaemonSet has no condition for that, so its Events are the only record.
func OfDaemonSet(set *appsv1.DaemonSet, events []corev1.Event) string {
	// An older Kubernetes does not write the status in a pass that fails to create a pod.
	lacksPods := set.Status.CurrentNumberScheduled < set.Status.DesiredNumberScheduled || set.Status.ObservedGeneration < set.Generation
	events = slices.DeleteFunc(slices.Clone(events), func(e corev1.Event) bool {
		return e.InvolvedObject.UID != set.UID || (e.Reason != failedCreate && e.Reason != successfulCreate)
	})
	if !lacksPods || len(events) == 0 {
		return ""
	}
	// Events are timed to the second. A quota lets some pods through and then refuses, so a refusal wins a tie.
	last := slices.MaxFunc(events, func(a, b corev1.Event) int {
		return cmp.Or(a.LastTimestamp.Compare(b.LastTimestamp.Time), cmp.Compare(b.Reason, a.Reason), cmp.Compare(a.Name, b.Name))
	})
	if last.Reason != failedCreate {
		return ""
	}
	return explain("DaemonSet "+set.Name, set.Namespace, last.Message)
}

// OfDeployment explains why a Deployment lacks pods, or returns nothing if no refusal is recorded.
func OfDeployment(deployment *appsv1.Deployment) string {
	for _, c := range deployment.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue && c.Reason == failedCreate {
			return explain("Deployment "+deployment.Name, deployment.Namespace, c.Message)
		}
	}
	return ""
}

// Split divides an explanation into its cause and its fix.
func Split(explanation string) (cause, fix string) {
	at := strings.LastIndex(explanation, fixPrefix)
	if at < 0 {
		return explanation, ""
	}
	return explanation[:at], explanation[at+len(fixPrefix):]
}

func explain(owner, namespace, recorded string) string {
	recorded = strings.TrimPrefix(recorded, "(combined from similar events): ")
	recorded = strings.Join(strings.Fields(strings.TrimPrefix(recorded, "Error creating: ")), " ")
	return owner + " cannot create a pod: " + prose.Shorten(recorded, maxQuoteLength) + fixPrefix + fixFor(recorded, namespace)
}

// fixFor recognises the messages of Kubernetes' own admission plugins, and of OpenShift's.
func fixFor(recorded, namespace string) string {
	says := func(text string) bool { return strings.Contains(recorded, text) }
	switch {
	case says("violates PodSecurity"):
		return "Exempt the namespace: kubectl label --overwrite namespace " + namespace + " pod-security.kubernetes.io/enforce=privileged"
	case says("insufficient quota to match these scopes"):
		return "Give the namespace " + namespace + " a ResourceQuota for that PriorityClass, or set podDefaults.priorityClassName."
	case says("exceeded quota"), says("failed quota"):
		return "Raise or remove that quota, or set the pod's resources in the chart's values: kubectl describe quota -n " + namespace
	case says("no PriorityClass with name"):
		return "Create that PriorityClass, or correct priorityClassName in the chart's values."
	case says("error looking up service account"):
		return "Restore the ServiceAccount with helm upgrade."
	case says("security context constraint"):
		return "Let the pod's ServiceAccount use the SecurityContextConstraints privileged."
	case says("failed calling webhook"):
		return "Repair that webhook, or exempt the namespace " + namespace + " from it."
	case says("denied request"), says("denied the request"):
		return "Exempt the namespace " + namespace + " from that policy, or meet it: the values podLabels and podAnnotations reach every pod."
	default:
		return "Change the rule that the message names, or the chart's values so that the pod meets it."
	}
}
