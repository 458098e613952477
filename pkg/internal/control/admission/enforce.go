package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"rbln-npu-operator/pkg/internal/quota"
)

// trustTime is how long the answer of isController is cached for a user.
const trustTime = 5 * time.Minute

// enforcer is the webhook that holds a namespace to its quota over every route.
type enforcer struct {
	caches  *caches
	writer  client.Writer
	queues  *quotaQueues
	trusted *utilcache.Expiring
}

func newEnforcer(caches *caches, writer client.Writer, live client.Reader) *enforcer {
	queues := &quotaQueues{
		caches: caches, store: &reservationStore{caches, writer, live, utilcache.NewExpiring()},
		deleted: utilcache.NewExpiring(), waiting: map[string][]*candidate{},
	}
	return &enforcer{caches, writer, queues, utilcache.NewExpiring()}
}

func (e *enforcer) handle(ctx context.Context, request admission.Request) admission.Response {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	switch err := e.admit(ctx, request); {
	case errors.As(err, &refusal{}):
		return admission.Denied(err.Error())
	case err != nil:
		return admission.Errored(http.StatusInternalServerError, err)
	}
	return admission.Allowed("")
}

func (e *enforcer) admit(ctx context.Context, request admission.Request) error {
	driver, err := e.caches.driverName(ctx)
	if err != nil {
		return err
	}
	quotas, err := e.caches.quotas(ctx, driver, client.InNamespace(request.Namespace))
	if err != nil || len(quotas) == 0 {
		return err
	}
	wanted, err := e.readRequest(ctx, request, driver)
	if err != nil || wanted == nil {
		return err
	}
	return e.queues.admit(ctx, request.Namespace, *wanted, ptr.Deref(request.DryRun, false))
}

// readRequest returns nil for a pod that has nothing to do with NPUs, which only old API servers send.
func (e *enforcer) readRequest(ctx context.Context, request admission.Request, driver string) (*reservation, error) {
	if request.Kind.Kind == "Pod" {
		pod := &corev1.Pod{}
		if err := json.Unmarshal(request.Object.Raw, pod); err != nil || !concernsNPUs(pod) {
			return nil, err
		}
		wanted := &reservation{UID: pod.UID, Identity: "pod/" + pod.Name, Pods: []quota.Pod{quota.PodOf(pod)}}
		if request.Operation == admissionv1.Update {
			wanted.Identity, wanted.AddsDeadline = "deadline/"+pod.Name, true
		}
		return wanted, nil
	}

	claim := &resourcev1.ResourceClaim{}
	if err := json.Unmarshal(request.Object.Raw, claim); err != nil {
		return nil, err
	}
	record, identity := quota.ClaimOf(claim, driver), "claim/"+claim.Name
	if record.Owner != "" {
		trusted, err := e.isController(ctx, request.UserInfo)
		if err != nil {
			return nil, err
		}
		if trusted {
			// Kubernetes gives a pod's claim another name at each try.
			identity = fmt.Sprintf("claim/%s/%s", record.Owner, record.NameInPod)
			record.ForLimits = claim.Annotations[resourcev1.ExtendedResourceClaimAnnotation] == "true"
		}
	}
	return &reservation{UID: claim.UID, Identity: identity, Claims: []quota.Claim{record}}, nil
}

// isController reports whether a user may allocate claims in every namespace, as schedulers and the
// controller manager may. A tenant can give a claim any owner and any annotation.
func (e *enforcer) isController(ctx context.Context, user authenticationv1.UserInfo) (bool, error) {
	key := fmt.Sprintf("%q %q", user.Username, user.Groups)
	if trusted, known := e.trusted.Get(key); known {
		return trusted.(bool), nil
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, Groups: user.Groups,
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Group: resourcev1.GroupName, Resource: "resourceclaims", Subresource: "status", Verb: "update",
		},
	}}
	if err := e.writer.Create(ctx, review); err != nil {
		return false, fmt.Errorf("review the rights of the claim's creator: %w", err)
	}
	e.trusted.Set(key, review.Status.Allowed, trustTime)
	return review.Status.Allowed, nil
}
