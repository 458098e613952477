package node

import (
	"io"
	"strings"
	"testing"
)

func TestBadSettingsNameTheFix(t *testing.T) {
	for _, test := range []struct {
		env  map[string]string
		args []string
		want string
	}{
		{env: map[string]string{"NODE_NAME": ""}, want: "set NODE_NAME"},
		{env: map[string]string{"NODE_NAME": "n", "HEALTHCHECK_PORT": "http"}, want: `HEALTHCHECK_PORT="http" is not a valid int`},
		{env: map[string]string{"NODE_NAME": "n", "DEVICE_SCAN_INTERVAL": " 0s\r"}, want: "must be more than zero"},
		// A flag wins over its variable.
		{env: map[string]string{"NODE_NAME": "n", "DEVICE_SCAN_INTERVAL": "1s"}, args: []string{"--device-scan-interval=0"}, want: "must be more than zero"},
	} {
		t.Run(test.want, func(t *testing.T) {
			for name, value := range test.env {
				t.Setenv(name, value)
			}
			command := newCommand()
			command.SetErr(io.Discard)
			command.SetArgs(append([]string{"run"}, test.args...))
			if err := command.Execute(); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("error = %v, want %q", err, test.want)
			}
		})
	}
}
