package admission

import (
	"context"
	"fmt"

	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"rbln-npu-operator/pkg/internal/rbln"
)

// probeKey is the label that sends a ConfigMap to the probe's webhook, and the key that the webhook adds to it.
const probeKey = rbln.Prefix + "admission-probe"

// probe checks that the API server reaches the webhooks, with a dry run of a ConfigMap that the probe's webhook
// changes. The returned error goes into the policy's status, and so must not show the token.
func probe(ctx context.Context, writer client.Writer, namespace string, port int32) error {
	sent := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: Name + "-probe", Labels: map[string]string{probeKey: "true"},
	}}
	if err := writer.Create(ctx, sent, client.DryRunAll); err != nil {
		return fmt.Errorf("the API server does not reach the controller's webhooks. "+
			"If this lasts, let it reach port %d of the controller's pods "+
			"(see firewalls and NetworkPolicies), or set admissionWebhook.enabled=false. It says: %s",
			port, tokenInPath.ReplaceAllString(err.Error(), "/.../"))
	}
	if sent.Annotations[probeKey] == "" {
		return errStarting
	}
	return nil
}

func answerProbe(context.Context, admission.Request) admission.Response {
	return admission.Patched("", jsonpatch.NewOperation("add", "/metadata/annotations", map[string]string{probeKey: "answered"}))
}
