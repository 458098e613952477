package driverpool

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

// Every image here names a server that the test has started on loopback.
func TestChecker(t *testing.T) {
	serve := func(handler http.HandlerFunc) (host string) {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	var requests atomic.Int32
	host := serve(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if user, password, _ := r.BasicAuth(); user != "user" || password != "right" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	})
	push := func(image string) {
		tag, err := name.NewTag(image)
		if err == nil {
			err = remote.Write(tag, empty.Image, remote.WithAuth(&authn.Basic{Username: "user", Password: "right"}))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	there, absent := host+"/atom/driver:1", host+"/atom/driver:2"
	push(there)
	secret := func(namespace, name, config string) *corev1.Secret {
		return &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Type: corev1.SecretTypeDockerConfigJson,
			Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte(config)},
		}
	}
	login := func(password string) string {
		return fmt.Sprintf(`{"auths":{"https://%s":{"username":"user","password":%q}}}`, host, password)
	}
	var clock atomic.Int64
	answers := make(chan string, 8)
	c := &imageChecker{
		transport: &http.Transport{}, namespace: "ns", checks: map[string]map[string]*check{},
		now: func() time.Time { return time.Unix(0, clock.Load()) }, answered: func(driver string) { answers <- driver },
		secrets: fake.NewClientBuilder().WithObjects(
			secret("ns", "right", login("right")), secret("ns", "wrong", login("wrong")), secret("ns", "broken", "hunter2"), secret("other", "elsewhere", login("right")),
		).Build(),
	}

	for _, tc := range []struct {
		name, image, secrets string
		missing              bool
		lasts                time.Duration
		note                 string
	}{
		{"found", there, "right", false, foundFor, ""},
		{"404", absent, "right", true, missingFor, ""},
		{"404 with a broken secret beside", absent, "broken right", true, missingFor, "ns/broken holds no registry login"},
		{"wrong password", absent, "wrong", false, unknownFor, ""},
		{"secret in another namespace", absent, "elsewhere", false, missingFor, "cannot read the pull secret ns/elsewhere"},
		{"404 in the handshake", serve(http.NotFound) + "/atom/driver:1", "", false, unknownFor, ""},
		{"404 from the token service", serve(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/token" {
				http.NotFound(w, r)
				return
			}
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token"`)
			w.WriteHeader(http.StatusUnauthorized)
		}) + "/atom/driver:1", "", false, unknownFor, ""},
	} {
		got, lasts := c.ask(t.Context(), tc.image, strings.Fields(tc.secrets))
		if got.missing != tc.missing || lasts != tc.lasts || !strings.Contains(got.note, tc.note) || strings.Contains(got.note, "hunter2") {
			t.Errorf("%s: %+v for %v", tc.name, got, lasts)
		}
	}

	release := make(chan struct{})
	slow := serve(func(http.ResponseWriter, *http.Request) { <-release }) + "/atom/driver:1"
	defer close(release)
	expect := func(when string, want imageStatus) {
		t.Helper()
		if got := c.imageStatuses(t.Context(), "d", []string{slow, absent}, []string{"right"}); got[absent] != want || !got[slow].pending {
			t.Fatalf("%s: %+v", when, got)
		}
	}
	expect("at first", imageStatus{pending: true})
	<-answers
	push(absent)
	before := requests.Load()
	expect("beside a slow registry", imageStatus{missing: true})
	if requests.Load() != before || c.checks["d"][absent+" right"].running {
		t.Error("asked again before the answer was due")
	}
	clock.Add(int64(missingFor))
	expect("while asking again", imageStatus{missing: true})
	<-answers
	expect("after the push", imageStatus{})
}
