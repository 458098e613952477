package logging

import (
	"strings"
	"testing"

	"github.com/go-logr/logr"
)

func TestHandler(t *testing.T) {
	for _, tc := range []struct {
		name, level, format string
		want, absent        []string
	}{
		{name: "defaults", want: []string{`"msg":"change"`}, absent: []string{"detail", "WARN"}},
		{name: "debug as text", level: " Debug\r", format: "TEXT", want: []string{"level=DEBUG msg=detail"}},
		{name: "errors only", level: "error", want: []string{"failure"}, absent: []string{"change"}},
		{name: "bad level", level: "loud", want: []string{"Unknown log level", "loud", "change"}, absent: []string{"detail"}},
		{name: "bad format", level: "error", format: "xml", want: []string{"Unknown log format", `"msg":"failure"`}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var out strings.Builder
			logger := logr.FromSlogHandler(newHandler(&out, tc.level, tc.format))
			logger.V(2).Info("detail")
			logger.Info("change")
			logger.Error(nil, "failure")
			for _, want := range tc.want {
				if !strings.Contains(out.String(), want) {
					t.Errorf("log lacks %q:\n%s", want, &out)
				}
			}
			for _, absent := range tc.absent {
				if strings.Contains(out.String(), absent) {
					t.Errorf("log has %q:\n%s", absent, &out)
				}
			}
		})
	}
}
