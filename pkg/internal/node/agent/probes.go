package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

// stalled is how long the sync loop, which waits for neither hardware nor network, may be silent.
const stalled = time.Minute

// live takes no lock that a prepare holds: a slow prepare is no reason to kill the agent.
func (a *agent) live() error {
	if state := a.state.Load(); state != nil && time.Since(state.Now) > stalled {
		return fmt.Errorf("the agent's main loop has not run since %s", state.Now.Format(time.RFC3339))
	}
	return nil
}

// ready is about the agent, not the hardware, so that a node without a driver does not hold up a rollout.
func (a *agent) ready() error {
	state := a.state.Load()
	switch {
	case state == nil:
		return errors.New("starting")
	case a.stopping.Load():
		// An unready agent makes the controller close the node, even if the agent's pod is not being deleted.
		return errors.New("stopping")
	case !state.HasSpec() && len(state.Devices) > 0:
		return errors.New("waiting for the controller to write this node's RBLNNode")
	case state.Takeover.VendorPlugin != nil && !state.Takeover.VendorPluginFound():
		return state.Takeover.VendorPlugin
	case state.IsChoosingFirstAPI():
		return state.Change.Blocker
	default:
		return state.Publication.Error
	}
}

// serveProbes answers HTTP, which every kubelet can probe, and on the same port the gRPC health
// service that the vendor's plugins have there.
func (a *agent) serveProbes(ctx context.Context) error {
	if a.HealthPort <= 0 {
		return nil
	}
	mux := http.NewServeMux()
	for path, check := range map[string]func() error{"/healthz": a.live, "/readyz": a.ready} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			fmt.Fprintln(w, "ok")
		})
	}
	if a.MetricsPort == a.HealthPort {
		mux.Handle(metricsPattern, a.exporter.Handler(withLogger(ctx, a.Loggers.Metrics)))
	}
	health := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(health, liveness{check: a.live})
	mux.Handle("POST /grpc.health.v1.Health/", health)

	server := &http.Server{Addr: ":" + strconv.Itoa(a.HealthPort), Handler: mux, ReadHeaderTimeout: 5 * time.Second, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve probes on healthcheckPort: %w", err)
	}
	return nil
}

type liveness struct {
	grpc_health_v1.UnimplementedHealthServer
	check func() error
}

func (l liveness) Check(_ context.Context, request *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	if service := request.GetService(); service != "" && service != "liveness" {
		return nil, status.Errorf(codes.NotFound, "unknown service %q", service)
	}
	if l.check() != nil {
		return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING}, nil
	}
	return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING}, nil
}
