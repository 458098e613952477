package admission

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	metav1ac "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"rbln-npu-operator/pkg/internal/rbln"
)

// A certificate's successor is issued and trusted well before it is served, so that a renewal fails no request.
const (
	day           = 24 * time.Hour
	lifetime      = 90 * day
	issueWithLeft = 30 * day
	serveWithLeft = 20 * day
)

// certificateSlots are the names under which the Secret has its certificates, oldest first.
var certificateSlots = []string{"previous", "current"}

type certificate struct {
	tls.Certificate
	certPEM, keyPEM []byte
}

// certificates lists the Secret's certificates, oldest first.
type certificates []certificate

// parseCertificates skips a certificate that cannot be read, so a damaged certificate is issued anew.
func parseCertificates(secret *corev1.Secret) (all certificates) {
	for _, slot := range certificateSlots {
		c := certificate{certPEM: secret.Data[slot+".crt"], keyPEM: secret.Data[slot+".key"]}
		var err error
		c.Certificate, err = tls.X509KeyPair(c.certPEM, c.keyPEM)
		if err == nil {
			all = append(all, c)
		}
	}
	return all
}

func (all certificates) needRenewal(now time.Time) bool {
	return len(all) == 0 || all[len(all)-1].Leaf.NotAfter.Sub(now) < issueWithLeft
}

// served returns the oldest certificate that has enough time left. The list must not be empty.
func (all certificates) served(now time.Time) *certificate {
	for i := range all {
		if all[i].Leaf.NotAfter.Sub(now) > serveWithLeft {
			return &all[i]
		}
	}
	return &all[len(all)-1]
}

// bundle returns the CA bundle, which makes the API server trust every certificate in the list.
func (all certificates) bundle() (pem []byte) {
	for _, c := range all {
		pem = append(pem, c.certPEM...)
	}
	return pem
}

func (c *caches) secret(ctx context.Context) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	key := client.ObjectKey{Namespace: c.namespace, Name: Name}
	if err := c.workloads.Get(ctx, key, secret); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("read Secret %s: %w", Name, err)
	}
	return secret, nil
}

// certificateKeeper loads the certificates and the token, and issues a certificate when that is due. It runs on
// every replica, because in an upgrade a new replica must become ready before the leader stops.
type certificateKeeper struct {
	caches *caches
	writer client.Client
	live   client.Reader
	loaded atomic.Pointer[certificates]
	tokens tokenChecker
}

var errNoCertificate = errors.New("the webhooks have no certificate yet")

func (k *certificateKeeper) register(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).Named("admission-certificate").
		WithOptions(controller.Options{NeedLeaderElection: new(false)}).
		WatchesRawSource(k.caches.onAnyChange(&corev1.Secret{})).
		WatchesRawSource(k.caches.onAnyChange(&admissionregistrationv1.MutatingWebhookConfiguration{})).
		Complete(k)
}

func (k *certificateKeeper) current() (certificates, error) {
	if loaded := k.loaded.Load(); loaded != nil {
		return *loaded, nil
	}
	return nil, errNoCertificate
}

func (k *certificateKeeper) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	if configuration, err := k.caches.mutatingConfiguration(ctx); err == nil {
		k.tokens.observe(configuration)
	}
	secret, err := k.caches.secret(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	all := parseCertificates(secret)
	if len(all) > 0 {
		k.loaded.Store(&all)
	}
	if all.needRenewal(time.Now()) {
		// A conflict means that another replica was quicker, and NotFound that the release is being removed.
		if err := k.issue(ctx, secret, all); client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			return reconcile.Result{}, fmt.Errorf("issue the webhooks' certificate: %w", err)
		}
	}
	return reconcile.Result{RequeueAfter: time.Hour}, nil
}

func (k *certificateKeeper) issue(ctx context.Context, secret *corev1.Secret, all certificates) error {
	if secret.ResourceVersion == "" {
		// An apply without a version is unconditional, and would replace a certificate that the cache has yet to see.
		err := k.live.Get(ctx, client.ObjectKey{Namespace: k.caches.namespace, Name: Name}, &corev1.Secret{})
		if !apierrors.IsNotFound(err) {
			return err
		}
	}
	owner, err := k.caches.mutatingConfiguration(ctx)
	if err != nil {
		return err
	}
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{
		Host: Name + "." + k.caches.namespace + ".svc", MaxAge: lifetime,
	})
	if err != nil {
		return err
	}
	data := map[string][]byte{"current.crt": certPEM, "current.key": keyPEM}
	if len(all) > 0 {
		previous := all[len(all)-1]
		data["previous.crt"], data["previous.key"] = previous.certPEM, previous.keyPEM
	}
	reference := ownerReference(owner)
	ownedBy := metav1ac.OwnerReference().
		WithAPIVersion(reference.APIVersion).WithKind(reference.Kind).WithName(reference.Name).WithUID(reference.UID)
	// Unlike a plain create, an apply has a name, to which the controller's rights can be confined.
	// The UID keeps the apply from bringing back the previous certificate of a Secret that has just been deleted.
	wanted := corev1ac.Secret(Name, k.caches.namespace).
		WithUID(secret.UID).WithResourceVersion(secret.ResourceVersion).
		WithLabels(rbln.Labels(Name)).WithData(data).WithOwnerReferences(ownedBy)
	err = k.writer.Apply(ctx, wanted, client.ForceOwnership)
	if err == nil {
		log.FromContext(ctx).Info("Issued a certificate for the webhooks")
	}
	return err
}
