package tracing

import (
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// runAsInTheImage runs the calling test again in a process that finds no CA certificates, and reports whether this is that
// process. Go loads a process's roots only once, so each case needs a process of its own.
func runAsInTheImage(t *testing.T) bool {
	const marker = "RBLN_TEST_WITHOUT_ROOTS"
	if os.Getenv(marker) != "" {
		return true
	}
	command := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	command.Env = []string{marker + "=1", "TMPDIR=" + t.TempDir(), "SSL_CERT_FILE=" + os.DevNull, "SSL_CERT_DIR=" + t.TempDir()}
	if out, err := command.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

func trustsAPublicAuthority(t *testing.T) bool {
	for root := range bundle.Roots() {
		certificate, err := x509.ParseCertificate(root.Certificate)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := certificate.Verify(x509.VerifyOptions{CurrentTime: certificate.NotBefore}); err == nil {
			return true
		}
	}
	return false
}

func TestPublicRootsAreLoadedOnlyForTLS(t *testing.T) {
	const general, forTraces = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
	// No span is made, so nothing connects to these endpoints.
	const plain, secure = "http://127.0.0.1:1", "https://127.0.0.1:1"
	for name, test := range map[string]struct {
		endpoint string
		env      map[string]string
		want     bool
	}{
		"no collector":          {},
		"host and port":         {endpoint: "127.0.0.1:1", env: map[string]string{general: secure}},
		"https":                 {endpoint: secure, want: true},
		"http in a variable":    {env: map[string]string{general: plain}},
		"https in a variable":   {env: map[string]string{general: secure}, want: true},
		"https for traces only": {env: map[string]string{general: plain, forTraces: secure}, want: true},
	} {
		t.Run(name, func(t *testing.T) {
			if !runAsInTheImage(t) {
				return
			}
			for name, value := range test.env {
				t.Setenv(name, value)
			}
			_, flush, err := New(t.Context(), test.endpoint, "node")
			if err != nil {
				t.Fatal(err)
			}
			defer flush()
			if got := trustsAPublicAuthority(t); got != test.want {
				t.Errorf("public authorities are trusted: %t, want %t", got, test.want)
			}
		})
	}
}

func TestCollectorWithAPrivateAuthority(t *testing.T) {
	called := make(chan struct{}, 1)
	collector := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		select {
		case called <- struct{}{}:
		default:
		}
	}))
	collector.EnableHTTP2 = true
	collector.StartTLS()
	defer collector.Close()
	file := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: collector.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", file)
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
	tracer, flush, err := New(t.Context(), collector.URL, "node")
	if err != nil {
		t.Fatal(err)
	}
	defer flush()
	_, span := tracer.Start(t.Context(), "prepare")
	span.End()
	select {
	case <-called:
	case <-time.After(10 * time.Second):
		t.Error("no span has reached the collector")
	}
}
