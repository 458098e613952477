package admission

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// The webhooks' paths, which follow the token.
const (
	probePath    = "probe"
	limitsPath   = "limits"
	quotaPath    = "quota"
	packingPath  = "packing"
	reservedPath = "reserved-nodes"
	plainPath    = "plain-claims"
)

const (
	requestTimeout = 30 * time.Second
	// drainTime keeps a stopping replica serving until the API server has seen it leave the Service.
	drainTime = 2 * time.Second
)

func serve(
	mgr manager.Manager, listener net.Listener,
	caches *caches, keeper *certificateKeeper, converter *converter, enforcer *enforcer,
) error {
	logger := mgr.GetLogger().WithName("admission")
	ready := func(*http.Request) error {
		if !caches.synced.Load() {
			return errors.New("the caches for admission have not synced yet")
		}
		_, err := keeper.current()
		return err
	}

	mux := http.NewServeMux()
	for path, handle := range map[string]admission.HandlerFunc{
		probePath: answerProbe, limitsPath: converter.handleLimits, packingPath: converter.handleClaims,
		quotaPath: enforcer.handle, plainPath: caches.warnOfPlainClaim, reservedPath: caches.guardReservedNode,
	} {
		options := admission.StandaloneOptions{Logger: logger, MetricsPath: "/" + path}
		webhook, err := admission.StandaloneWebhook(&admission.Webhook{Handler: handle}, options)
		if err != nil {
			return err
		}
		mux.HandleFunc("POST /{token}/"+path, func(w http.ResponseWriter, r *http.Request) {
			if !keeper.tokens.accepts(r.Context(), r.PathValue("token")) {
				http.NotFound(w, r)
			} else if err := ready(r); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			} else {
				webhook.ServeHTTP(w, r)
			}
		})
	}

	getCertificate := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		known, err := keeper.current()
		if err != nil {
			return nil, err
		}
		return &known.served(time.Now()).Certificate, nil
	}
	server := &manager.Server{
		Name:     "admission",
		Listener: tls.NewListener(listener, &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: getCertificate}),
		Server: &http.Server{
			Handler: mux, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: 2 * time.Minute,
			// The server's errors are logged at the debug level, because every port scan fails a handshake.
			ErrorLog: slog.NewLogLogger(logr.ToSlogHandler(logger), slog.LevelDebug),
		},
		ShutdownTimeout: new(time.Second),
	}
	// The manager stops its servers after all else, so this runnable keeps the server up for drainTime.
	drain := everyReplica(func(ctx context.Context) error {
		<-ctx.Done()
		time.Sleep(drainTime)
		return nil
	})
	return errors.Join(mgr.Add(server), mgr.Add(drain), mgr.AddReadyzCheck("admission", ready))
}
