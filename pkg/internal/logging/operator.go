package logging

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

// Operator holds the controller's settings, which are the chart's operator.logging. Empty ones mean the defaults.
type Operator struct {
	// Level is a name as in [Setup], panic, or a number N for up to V(N).
	Level string
	// Format is json, or console, which is text.
	Format string
	// TimeEncoding is rfc3339nano, rfc3339, iso8601, epoch, millis or nanos.
	TimeEncoding string
	// Devel logs source lines, and whole objects in place of their names.
	Devel bool
}

var timeEncodings = map[string]func(time.Time) slog.Value{
	"":            layout(time.RFC3339Nano),
	"rfc3339nano": layout(time.RFC3339Nano),
	"rfc3339":     layout(time.RFC3339),
	"iso8601":     layout("2006-01-02T15:04:05.000Z0700"),
	"epoch":       func(t time.Time) slog.Value { return slog.Float64Value(float64(t.UnixMicro()) / 1e6) },
	"millis":      func(t time.Time) slog.Value { return slog.Int64Value(t.UnixMilli()) },
	"nanos":       func(t time.Time) slog.Value { return slog.Int64Value(t.UnixNano()) },
}

func layout(layout string) func(time.Time) slog.Value {
	return func(t time.Time) slog.Value { return slog.StringValue(t.Format(layout)) }
}

// Setup is like the function [Setup], but a bad setting is an error.
func (o Operator) Setup() (logr.Logger, error) {
	handler, err := o.handler(os.Stdout)
	if err != nil {
		return logr.Logger{}, err
	}
	return install(handler), nil
}

func (o Operator) handler(out io.Writer) (slog.Handler, error) {
	level := normalize(o.Level)
	threshold, known := levels[level]
	if verbosity, err := strconv.ParseUint(level, 10, 7); err == nil {
		threshold = -slog.Level(verbosity)
	} else if level == "panic" {
		out = io.Discard // the runtime itself prints a panic
	} else if !known {
		return nil, fmt.Errorf("operator.logging.level (--log-level) must be error, warning, info, debug, trace, panic or a number from 0 to 127, not %q", o.Level)
	}
	encodeTime := timeEncodings[normalize(o.TimeEncoding)]
	if encodeTime == nil {
		return nil, fmt.Errorf("operator.logging.timeEncoding (--log-time-encoding) must be rfc3339nano, rfc3339, iso8601, epoch, millis or nanos, not %q", o.TimeEncoding)
	}
	options := &slog.HandlerOptions{Level: threshold, AddSource: o.Devel, ReplaceAttr: func(groups []string, attr slog.Attr) slog.Attr {
		if len(groups) == 0 && attr.Key == slog.TimeKey && attr.Value.Kind() == slog.KindTime {
			attr.Value = encodeTime(attr.Value.Time())
		} else if object, ok := attr.Value.Any().(klog.KMetadata); ok && !o.Devel {
			attr.Value = slog.StringValue(klog.KObj(object).String())
		}
		return nameVerbosity(groups, attr)
	}}
	switch normalize(o.Format) {
	case "", "json":
		return slog.NewJSONHandler(out, options), nil
	case "console", "text":
		return slog.NewTextHandler(out, options), nil
	default:
		return nil, fmt.Errorf("operator.logging.encoder (--log-format) must be json or console, not %q", o.Format)
	}
}
