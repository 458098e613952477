package agent_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

// receiver is an OTLP gRPC collector. One that is stuck takes each export and never answers.
type receiver struct {
	collector.UnimplementedTraceServiceServer
	address string
	stuck   bool

	mu    sync.Mutex
	spans []*tracepb.Span
}

func newReceiver(t *testing.T, stuck bool) *receiver {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	c, server := &receiver{address: listener.Addr().String(), stuck: stuck}, grpc.NewServer()
	collector.RegisterTraceServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return c
}

func (c *receiver) Export(ctx context.Context, request *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	for _, resource := range request.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			c.spans = append(c.spans, scope.Spans...)
		}
	}
	c.mu.Unlock()
	if c.stuck {
		<-ctx.Done()
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

// await waits for a span at each path, such as "Outer/Inner".
func (c *receiver) await(t *testing.T, paths ...string) {
	t.Helper()
	eventually(t, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		var pathOf func(id []byte) string
		pathOf = func(id []byte) string {
			for _, span := range c.spans {
				if slices.Equal(span.SpanId, id) {
					return strings.TrimPrefix(pathOf(span.ParentSpanId)+"/"+span.Name, "/")
				}
			}
			return ""
		}
		var got []string
		for _, span := range c.spans {
			got = append(got, pathOf(span.SpanId))
		}
		for _, path := range paths {
			if !slices.Contains(got, path) {
				return fmt.Errorf("no span %s among %v", path, got)
			}
		}
		return nil
	})
}

func TestTracesOfAllocations(t *testing.T) {
	t.Parallel()
	c, r := newReceiver(t, false), newRig(t, defaultServer, sim.CA22x8())
	r.config.OTLPEndpoint = c.address
	r.setAPI(v1alpha1.APIDevicePlugin)
	r.start()
	r.awaitHealthy(resourceName, upTo(8)...)
	r.runLimitsPod(0)
	c.await(t, "Allocate", "PreStartContainer/rbln-smi")
}

func TestTracesOfPreparesByStandardVariables(t *testing.T) {
	c := newReceiver(t, false)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+c.address)
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
	r := newRig(t, defaultServer, sim.CA22x8())
	r.start()
	r.prepare(r.claim(0))
	c.await(t, "NodePrepareResources/PrepareClaim/rbln-smi")
}

func TestStuckCollectorDelaysNothing(t *testing.T) {
	// An export now never ends, and the queue overflows with each prepare.
	for name, value := range map[string]string{
		"OTEL_BSP_SCHEDULE_DELAY": "1", "OTEL_BSP_MAX_QUEUE_SIZE": "1", "OTEL_BSP_EXPORT_TIMEOUT": "3600000", "OTEL_EXPORTER_OTLP_TIMEOUT": "3600000",
	} {
		t.Setenv(name, value)
	}
	c, r := newReceiver(t, true), newRig(t, defaultServer, sim.CA22x8())
	r.config.OTLPEndpoint = "http://" + c.address
	r.start()
	r.prepare(r.claim(0))
	c.await(t, "rbln-smi")
	r.wantExactly(r.prepare(r.claim(1)), 1)
	r.stop()
}

func TestBadCollectorAddressDoesNotStopTheAgent(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	r.config.OTLPEndpoint = "ftp://user:secret@collector.invalid"
	r.start()
	r.wantExactly(r.prepare(r.claim(0)), 0)
	if log := r.logged(); !strings.Contains(log, "otlpEndpoint must be") || strings.Contains(log, "secret") {
		t.Errorf("the log should name the setting and not its value:\n%s", log)
	}
}
