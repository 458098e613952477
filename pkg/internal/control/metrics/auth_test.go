package metrics

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	clocktesting "k8s.io/utils/clock/testing"
)

func TestGuard(t *testing.T) {
	var reviews atomic.Int32
	var revoked, down atomic.Bool
	api := http.NewServeMux()
	answer := func(w http.ResponseWriter, r *http.Request, review any, decide func()) {
		if json.NewDecoder(r.Body).Decode(review) != nil || down.Load() {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		decide()
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	}
	api.HandleFunc("/apis/authentication.k8s.io/v1/tokenreviews", func(w http.ResponseWriter, r *http.Request) {
		reviews.Add(1)
		var review authenticationv1.TokenReview
		answer(w, r, &review, func() {
			review.Status.Authenticated, review.Status.User.Username = review.Spec.Token == "reader" || review.Spec.Token == "other", review.Spec.Token
		})
	})
	api.HandleFunc("/apis/authorization.k8s.io/v1/subjectaccessreviews", func(w http.ResponseWriter, r *http.Request) {
		var review authorizationv1.SubjectAccessReview
		answer(w, r, &review, func() { review.Status.Allowed = review.Spec.User == "reader" && !revoked.Load() })
	})
	server := httptest.NewServer(api)
	defer server.Close()
	now := clocktesting.NewFakeClock(time.Now())
	cluster := kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: "application/json"}})
	handler := newAuthFilter(cluster, now, logr.Discard()).protect(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("figures")) }))
	expect := func(header string, status int, reviewed int32) {
		t.Helper()
		request, response := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
		request.Header.Set("Authorization", header)
		handler.ServeHTTP(response, request)
		if n := reviews.Swap(0); response.Code != status || n != reviewed || (response.Body.String() == "figures") != (status == http.StatusOK) {
			t.Errorf("%q: %d %q after %d reviews, want %d after %d", header, response.Code, response.Body, n, status, reviewed)
		}
	}

	for _, header := range []string{"", "Bearer", "Bearer ", "Basic reader"} {
		expect(header, http.StatusUnauthorized, 0)
	}
	expect("Bearer other", http.StatusForbidden, 1)
	expect("Bearer reader", http.StatusOK, 1)
	expect("bearer  reader", http.StatusOK, 0)

	now.Step(trustFor)
	for i := range reviewBurst {
		expect("Bearer "+strconv.Itoa(i), http.StatusUnauthorized, 1)
	}
	expect("Bearer one-more", http.StatusTooManyRequests, 0)
	expect("Bearer reader", http.StatusOK, 1)

	now.Step(trustFor)
	down.Store(true)
	expect("Bearer reader", http.StatusServiceUnavailable, 1)
	down.Store(false)
	revoked.Store(true)
	expect("Bearer reader", http.StatusForbidden, 1)
}
