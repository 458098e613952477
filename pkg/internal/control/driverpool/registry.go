package driverpool

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/authn/kubernetes"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	checkTimeout = 10 * time.Second
	// How long an answer stands. Someone is waiting for a missing image or secret, and a HEAD request is cheap.
	foundFor   = time.Hour
	unknownFor = 5 * time.Minute
	missingFor = 30 * time.Second
)

// imageStatus is what a registry said about an image. The zero value lets a rollout go ahead.
type imageStatus struct {
	pending, missing bool
	// note says what kept the check from being complete.
	note string
}

type check struct {
	imageStatus
	running bool
	expires time.Time
}

// imageChecker asks registries in the background, so that a slow registry holds up only its own pools.
type imageChecker struct {
	transport http.RoundTripper
	// secrets reads from the API server: a cache would need the right to list all Secrets.
	secrets   client.Reader
	namespace string
	now       func() time.Time
	// answered is called when a driver has a new imageStatus.
	answered func(driver string)

	mu     sync.Mutex
	checks map[string]map[string]*check // by driver, then by image and secrets
}

// imageStatuses returns at once what is known of a driver's images, and forgets the driver's other images. It asks the
// registry about each image that is new or whose answer has expired. The last imageStatus stands meanwhile.
func (c *imageChecker) imageStatuses(ctx context.Context, driver string, images, secrets []string) map[string]imageStatus {
	if c.transport == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	kept, imageStatuses := map[string]*check{}, map[string]imageStatus{}
	for _, image := range images {
		key := image + " " + strings.Join(secrets, " ")
		last := c.checks[driver][key]
		if last == nil {
			last = &check{imageStatus: imageStatus{pending: true}}
		}
		if !last.running && !c.now().Before(last.expires) {
			last.running = true
			go func() {
				answer, lasts := c.ask(ctx, image, secrets)
				c.mu.Lock()
				*last = check{imageStatus: answer, expires: c.now().Add(lasts)}
				c.mu.Unlock()
				c.answered(driver)
			}()
		}
		kept[key], imageStatuses[image] = last, last.imageStatus
	}
	c.checks[driver] = kept
	if len(kept) == 0 {
		delete(c.checks, driver)
	}
	return imageStatuses
}

func (c *imageChecker) ask(ctx context.Context, image string, secrets []string) (imageStatus, time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	keychain, note := c.keychain(ctx, secrets)
	reference, err := name.NewTag(image)
	if err == nil {
		_, err = remote.Head(reference,
			remote.WithContext(ctx), remote.WithTransport(c.transport), remote.WithAuthFromKeychain(keychain))
	}
	switch {
	case err == nil:
		return imageStatus{}, foundFor
	case isImageMissing(err):
		return imageStatus{missing: true, note: note}, missingFor
	default:
		log.FromContext(ctx).Info("Cannot check the driver image, going ahead", "image", image, "reason", err.Error(), "secrets", note)
		if note != "" {
			return imageStatus{note: note}, missingFor
		}
		return imageStatus{}, unknownFor
	}
}

// isImageMissing accepts only a 404 for the manifest's HEAD request.
// A 404 from the handshake or the token service says nothing about the image.
func isImageMissing(err error) bool {
	var refusal *transport.Error
	if !errors.As(err, &refusal) || refusal.Request == nil {
		return false
	}
	return refusal.StatusCode == http.StatusNotFound && refusal.Request.Method == http.MethodHead
}

// keychain returns the logins in the named pull secrets, and a note on the secrets that it had to leave out.
func (c *imageChecker) keychain(ctx context.Context, names []string) (authn.Keychain, string) {
	var keychains []authn.Keychain
	var notes []string
	for _, name := range names {
		var secret corev1.Secret
		if err := c.secrets.Get(ctx, client.ObjectKey{Namespace: c.namespace, Name: name}, &secret); err != nil {
			notes = append(notes, fmt.Sprintf("cannot read the pull secret %s/%s: %v", c.namespace, name, err))
			continue
		}
		keychain, err := kubernetes.NewFromPullSecrets(ctx, []corev1.Secret{secret})
		isLogin := secret.Type == corev1.SecretTypeDockerConfigJson || secret.Type == corev1.SecretTypeDockercfg
		if err != nil || !isLogin {
			// The note leaves out the error, which could quote the secret.
			notes = append(notes, fmt.Sprintf("the pull secret %s/%s holds no registry login: "+
				"make it with kubectl create secret docker-registry", c.namespace, name))
			continue
		}
		keychains = append(keychains, keychain)
	}
	return authn.NewMultiKeychain(keychains...), strings.Join(notes, "; ")
}
