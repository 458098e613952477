// Package logging sends the logs of slog, logr and klog through one handler to standard output.
package logging

import (
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

// levels maps names to slog levels. logr's V(n) is slog's level -n, so debug shows up to V(4).
var levels = map[string]slog.Level{
	"":        slog.LevelInfo,
	"error":   slog.LevelError,
	"warning": slog.LevelWarn,
	"warn":    slog.LevelWarn,
	"info":    slog.LevelInfo,
	"debug":   slog.LevelDebug,
	"trace":   slog.LevelDebug - 2,
}

// Setup returns the process's logger and makes it that of slog and klog. Call it once, before
// starting goroutines. The level is error, warning, info, debug or trace, and the format json or
// text. An empty value means info or json; so does a bad one, with a warning.
func Setup(level, format string) logr.Logger {
	return install(newHandler(os.Stdout, level, format))
}

func install(handler slog.Handler) logr.Logger {
	slog.SetDefault(slog.New(handler))
	logger := logr.FromSlogHandler(handler)
	klog.SetLoggerWithOptions(logger, klog.ContextualLogger(true))
	return logger
}

// Component returns a logger with a level and format of its own, as in [Setup], for one part of a program.
func Component(name, level, format string) logr.Logger {
	return logr.FromSlogHandler(newHandler(os.Stdout, level, format)).WithValues("component", name)
}

func newHandler(out io.Writer, level, format string) slog.Handler {
	threshold, levelKnown := levels[normalize(level)]
	options := &slog.HandlerOptions{Level: threshold, ReplaceAttr: nameVerbosity}

	var handler slog.Handler = slog.NewJSONHandler(out, options)
	switch normalize(format) {
	case "", "json":
	case "text":
		handler = slog.NewTextHandler(out, options)
	default:
		// A logger of its own, so that the level error does not hide the warning.
		slog.New(slog.NewJSONHandler(out, nil)).Warn("Unknown log format, using json", "value", format, "valid", "json, text")
	}
	if !levelKnown {
		slog.New(handler).Warn("Unknown log level, using info", "value", level, "valid", "error, warning, info, debug, trace")
	}
	return handler
}

func normalize(value string) string { return strings.ToLower(strings.TrimSpace(value)) }

// nameVerbosity prints every V(n) as DEBUG; log collectors do not know slog's "DEBUG+3".
func nameVerbosity(groups []string, attr slog.Attr) slog.Attr {
	if len(groups) == 0 && attr.Key == slog.LevelKey {
		if level, ok := attr.Value.Any().(slog.Level); ok && level < slog.LevelInfo {
			attr.Value = slog.StringValue(slog.LevelDebug.String())
		}
	}
	return attr
}
