package admission

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	registration "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
)

// A token is a secret part of the webhooks' paths. Any pod can reach the Service, and the API server sends no
// credentials, so without a token a tenant could make up requests that use up another tenant's quota. The API server
// names the path in its error when a call fails. Each new leader therefore makes a new token, and replaces it after
// tokenLifetime.
const (
	tokenLifetime = time.Hour
	// tokenOverlap is how long the API servers may go on using a token that has been replaced.
	tokenOverlap = 10 * time.Second
	// tokenDelay is how far a replica's cache may be behind the API servers.
	tokenDelay = 500 * time.Millisecond
)

var tokenInPath = regexp.MustCompile(`/[0-9a-f]{32}/`)

func newToken() string {
	var random [16]byte
	_, _ = rand.Read(random[:]) // rand.Read never fails.
	return fmt.Sprintf("%x", random)
}

// tokenChecker knows the token from the stored configuration.
type tokenChecker struct {
	mu                sync.Mutex
	current, previous string
	replacedAt        time.Time
}

func (c *tokenChecker) observe(configuration *registration.MutatingWebhookConfiguration) {
	token := ""
	if all := configuration.Webhooks; len(all) > 0 && all[0].ClientConfig.Service != nil {
		token = strings.Trim(tokenInPath.FindString(ptr.Deref(all[0].ClientConfig.Service.Path, "")), "/")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if token != c.current {
		c.current, c.previous, c.replacedAt = token, c.current, time.Now()
	}
}

// accepts reports whether a token is valid, and waits up to tokenDelay for the cache to learn of a new token. The token
// must not be empty.
func (c *tokenChecker) accepts(ctx context.Context, token string) bool {
	matches := func(known string) bool { return subtle.ConstantTimeCompare([]byte(known), []byte(token)) == 1 }
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, tokenDelay, true, func(context.Context) (bool, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		previousStillValid := matches(c.previous) && time.Since(c.replacedAt) < tokenOverlap
		return matches(c.current) || previousStillValid, nil
	})
	return err == nil
}
