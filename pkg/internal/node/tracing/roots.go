package tracing

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// usesTLS reports whether the exporter may verify a certificate. target is the configured collector's URL, if there is one.
func usesTLS(target string) bool {
	target = cmp.Or(target, os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT"))
	return !strings.HasPrefix(target, "http://")
}

// trustPublicRoots gives the process the public certificate authorities, which the image lacks. Importing
// x509roots/fallback would do the same at every start, and so cost memory on all the nodes that never use TLS for traces.
var trustPublicRoots = sync.OnceValue(func() error {
	pool := x509.NewCertPool()
	for root := range bundle.Roots() {
		certificate, err := x509.ParseCertificate(root.Certificate)
		if err != nil {
			return fmt.Errorf("read a built-in CA certificate: %w", err)
		}
		pool.AddCertWithConstraint(certificate, root.Constraint)
	}
	x509.SetFallbackRoots(pool)
	return nil
})
