// Package tracing owns the agent's OpenTelemetry tracer, which sends traces of prepares to an OTLP collector.
package tracing

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/version"
)

const (
	scope = rbln.Agent
	// flushTimeout is all that a dead collector can add to the agent's exit.
	flushTimeout = 500 * time.Millisecond
)

// New returns a tracer for endpoint (host:port or a URL) or else for the standard OTEL_* variables.
// Without either, and also with an error, the tracer works and records nothing. Spans are queued and
// dropped when the queue is full, so nothing waits for the collector.
func New(ctx context.Context, endpoint, node string) (tracer trace.Tracer, flush func(), err error) {
	tracer, flush = noop.Tracer{}, func() {}
	endpoint = strings.TrimSpace(endpoint)
	if !isEnabled(endpoint) {
		return tracer, flush, nil
	}
	var options []otlptracegrpc.Option
	if endpoint != "" {
		endpoint, err = rbln.CollectorURL(endpoint)
		if err != nil {
			return tracer, flush, err
		}
		options = append(options, otlptracegrpc.WithEndpointURL(endpoint))
	}
	if usesTLS(endpoint) {
		if err := trustPublicRoots(); err != nil {
			return tracer, flush, err
		}
	}
	described, err := resource.New(ctx, resource.WithAttributes(
		attribute.String("service.name", scope),
		attribute.String("service.version", version.Version),
		attribute.String("k8s.node.name", node),
	), resource.WithFromEnv())
	if err != nil {
		return tracer, flush, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	exporter, err := otlptracegrpc.New(ctx, options...)
	if err != nil {
		return tracer, flush, err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(described))
	return provider.Tracer(scope), func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		// If the collector is down, the last spans are lost and the agent exits all the same.
		_ = provider.Shutdown(ctx)
	}, nil
}

// isEnabled reports whether a collector is configured and no standard variable turns tracing off.
func isEnabled(endpoint string) bool {
	hasCollector := endpoint != "" ||
		os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != "" ||
		os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != ""
	turnedOff := strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") ||
		strings.EqualFold(os.Getenv("OTEL_TRACES_EXPORTER"), "none")
	return hasCollector && !turnedOff
}

// Child starts a span below the one in ctx. Outside a traced call it records nothing.
func Child(ctx context.Context, name string, attributes ...attribute.KeyValue) (context.Context, trace.Span) {
	tracer := trace.SpanFromContext(ctx).TracerProvider().Tracer(scope)
	return tracer.Start(ctx, name, trace.WithAttributes(attributes...))
}

// End ends a span with its outcome.
func End(span trace.Span, err error) {
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}

// Devices is the attribute that names the NPUs of a span.
func Devices(names []string) attribute.KeyValue { return attribute.StringSlice("rbln.devices", names) }
