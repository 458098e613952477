package kubectl

import (
	"strings"
	"testing"
)

func TestBadFlagsAreRefusedWithoutACluster(t *testing.T) {
	for args, want := range map[string]string{
		"status -o table":         "json, yaml or wide",
		"status -l a=(":           "--selector",
		"status n -l a=b":         "not both",
		"status a b":              "at most 1",
		"drain node-1":            "--reason",
		"return":                  "at least 1",
		"doctor node-1":           `unknown command "node-1"`,
		"doctor --bundle=a b":     `unknown command "b"`,
		"doctor --context absent": "load the kubeconfig",
	} {
		if out, err := run(t, strings.Fields(args)...); err == nil || !strings.Contains(err.Error(), want) || out != "" {
			t.Errorf("%s: printed %q with the error %v, want only an error with %q", args, out, err, want)
		}
	}
}

func TestCompletionHelper(t *testing.T) {
	out, err := run(t, arguments([]string{"/usr/local/bin/kubectl_complete-rbln", "doctor", "-o", ""})...)
	if want := "json\nyaml\nwide\n:4\n"; out != want {
		t.Errorf("got %q, %v, want %q", out, err, want)
	}
}
