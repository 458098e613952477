package node

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"rbln-npu-operator/tests/sim"
)

// containerd answers the agent's check of the container runtime.
type containerd struct {
	cri.UnimplementedRuntimeServiceServer
	cdiDir string
}

func (containerd) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{RuntimeVersion: runtimeRelease}, nil
}

func (c containerd) Status(context.Context, *cri.StatusRequest) (*cri.StatusResponse, error) {
	return &cri.StatusResponse{Info: map[string]string{"config": fmt.Sprintf(`{"enableCDI":true,"cdiSpecDirs":[%q]}`, c.cdiDir)}}, nil
}

func serveRuntime(b *testing.B, host *sim.Host, cdiDir string) {
	socket := filepath.Join(host.Root(), "run/containerd/containerd.sock")
	must(b, os.MkdirAll(filepath.Dir(socket), 0o755))
	server := grpc.NewServer()
	cri.RegisterRuntimeServiceServer(server, containerd{cdiDir: cdiDir})
	serve(b, server, "unix", socket)
}

type traces struct {
	collector.UnimplementedTraceServiceServer
}

func (traces) Export(context.Context, *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	return &collector.ExportTraceServiceResponse{}, nil
}

// serveCollector returns the URL of a collector that drops all traces.
func serveCollector(b *testing.B) string {
	server := grpc.NewServer()
	collector.RegisterTraceServiceServer(server, traces{})
	return "http://" + serve(b, server, "tcp", "127.0.0.1:0")
}

func serve(b *testing.B, server *grpc.Server, network, address string) string {
	listener, err := net.Listen(network, address)
	must(b, err)
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	b.Cleanup(server.Stop)
	return listener.Addr().String()
}
