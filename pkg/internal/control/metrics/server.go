package metrics

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/cert"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	runtimemetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	path           = "/metrics"
	maxScrapes     = 8
	maxHeaderBytes = 64 << 10
	requestTimeout = 30 * time.Second
	// idleTimeout outlasts the usual intervals between scrapes.
	idleTimeout = 3 * time.Minute
)

// Serve makes every replica serve the collectors' metrics, and controller-runtime's own, over HTTPS. The certificate is
// self-signed and never leaves memory.
func Serve(mgr manager.Manager, listener net.Listener, collectors ...prometheus.Collector) error {
	clientset, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("create the client that reviews scrapers: %w", err)
	}
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey(rbln.Controller, nil, nil)
	if err != nil {
		return fmt.Errorf("make a certificate for metrics: %w", err)
	}
	certificate, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return fmt.Errorf("load the certificate for metrics: %w", err)
	}
	// controller-runtime's registry is global to the process, and a test process has several Fleets. So the collectors
	// get a registry of their own.
	own := prometheus.NewRegistry()
	own.MustRegister(collectors...)
	handler := promhttp.HandlerFor(prometheus.Gatherers{own, runtimemetrics.Registry},
		promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
	logger := mgr.GetLogger().WithName("metrics")
	mux := http.NewServeMux()
	mux.Handle("GET "+path, newAuthFilter(clientset, clock.RealClock{}, logger).protect(handler))
	return mgr.Add(&manager.Server{
		Name:     "metrics",
		Listener: tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}),
		Server: &http.Server{
			Handler: mux, MaxHeaderBytes: maxHeaderBytes,
			ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: idleTimeout,
			// The server's errors are logged at the debug level, because every port scan fails a handshake.
			ErrorLog: slog.NewLogLogger(logr.ToSlogHandler(logger), slog.LevelDebug),
		},
		ShutdownTimeout: new(time.Second),
	})
}
