package metrics

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"
)

const (
	// trustFor is how long a token is served without another review, and so how long a revoked token still works.
	trustFor  = time.Minute
	maxTokens = 256
	// These limit the reviews of tokens that have not been admitted before.
	reviewsPerSecond, reviewBurst = 5, 20
	reviewTimeout                 = 10 * time.Second
)

// authFilter admits the bearers of tokens that may get /metrics. controller-runtime's filter is not used, because that
// filter links in k8s.io/apiserver and CEL, and passes every unknown token on to the API server.
type authFilter struct {
	cluster kubernetes.Interface
	clock   clock.PassiveClock
	logger  logr.Logger
	// admitted holds the time of the last review, by the token's hash.
	admitted      *lru.Cache
	unknownTokens flowcontrol.PassiveRateLimiter
}

func newAuthFilter(cluster kubernetes.Interface, now clock.PassiveClock, logger logr.Logger) *authFilter {
	return &authFilter{
		cluster: cluster, clock: now, logger: logger, admitted: lru.New(maxTokens),
		unknownTokens: flowcontrol.NewTokenBucketPassiveRateLimiterWithClock(reviewsPerSecond, reviewBurst, now),
	}
}

var refusals = map[int]string{
	http.StatusUnauthorized:       "send a valid ServiceAccount token as Authorization: Bearer",
	http.StatusForbidden:          "bind the ClusterRole rbln-metrics-reader to this account with a ClusterRoleBinding",
	http.StatusTooManyRequests:    "too many unknown tokens: try again in a second",
	http.StatusServiceUnavailable: "the API server did not review the token: see the controller's log",
}

func (f *authFilter) protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := f.authorize(r)
		if status == http.StatusOK {
			next.ServeHTTP(w, r)
			return
		}
		if status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		http.Error(w, refusals[status], status)
	})
}

// authorize returns the HTTP status that a request deserves.
func (f *authFilter) authorize(r *http.Request) int {
	words := strings.Fields(r.Header.Get("Authorization"))
	if len(words) != 2 || !strings.EqualFold(words[0], "Bearer") {
		return http.StatusUnauthorized
	}
	key := sha256.Sum256([]byte(words[1]))
	reviewed, known := f.admitted.Get(key)
	if known && f.clock.Since(reviewed.(time.Time)) < trustFor {
		return http.StatusOK
	}
	// A known scraper skips the limit, so that bad tokens cannot lock it out.
	if !known && !f.unknownTokens.TryAccept() {
		return http.StatusTooManyRequests
	}
	status, err := f.review(r.Context(), words[1])
	switch {
	case err != nil:
		f.logger.Error(err, "Cannot review a scraper")
		return http.StatusServiceUnavailable
	case status == http.StatusOK:
		f.admitted.Add(key, f.clock.Now())
	default:
		f.admitted.Remove(key)
	}
	return status
}

func (f *authFilter) review(ctx context.Context, token string) (status int, err error) {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	identity, err := f.cluster.AuthenticationV1().TokenReviews().Create(ctx,
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
	if err != nil {
		return 0, fmt.Errorf("create TokenReview: %w", err)
	}
	if !identity.Status.Authenticated {
		return http.StatusUnauthorized, nil
	}
	user := identity.Status.User
	question := authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: "get", Path: path},
	}
	for key, values := range user.Extra {
		question.Extra[key] = authorizationv1.ExtraValue(values)
	}
	access, err := f.cluster.AuthorizationV1().SubjectAccessReviews().Create(ctx,
		&authorizationv1.SubjectAccessReview{Spec: question}, metav1.CreateOptions{})
	if err != nil {
		return 0, fmt.Errorf("create SubjectAccessReview for %s: %w", user.Username, err)
	}
	if !access.Status.Allowed {
		return http.StatusForbidden, nil
	}
	return http.StatusOK, nil
}
