package controller

import (
	"slices"
	"strings"
	"testing"

	"rbln-npu-operator/pkg/internal/version"
)

func TestCommandLine(t *testing.T) {
	for _, tc := range []struct {
		args            []string
		namespace, want string
		fails           bool
	}{
		{args: []string{"--version"}, want: "rbln-controller version " + version.Version},
		{args: []string{"--log-level=loud"}, want: "operator.logging.level", fails: true},
		{args: []string{}, want: "set OPERATOR_NAMESPACE", fails: true},
		{args: []string{}, namespace: "rbln-system", want: "set AGENT_IMAGE", fails: true},
	} {
		t.Setenv("OPERATOR_NAMESPACE", tc.namespace)
		t.Setenv("AGENT_IMAGE", "")
		var out strings.Builder
		command := newCommand()
		command.SetArgs(tc.args)
		command.SetOut(&out)
		command.SetErr(&out)
		if err := command.Execute(); (err != nil) != tc.fails || !strings.Contains(out.String(), tc.want) {
			t.Errorf("%+v: error %v, output %q", tc, err, &out)
		}
	}
}

func TestAgentFromEnv(t *testing.T) {
	t.Setenv("OPERATOR_NAMESPACE", "rbln-system")
	t.Setenv("AGENT_IMAGE", "registry.test/npu:v1")
	t.Setenv("AGENT_IMAGE_PULL_POLICY", "Never")
	t.Setenv("AGENT_IMAGE_PULL_SECRETS", "a, b,")
	agent, err := installFromEnv()
	if err != nil || agent.PullPolicy != "Never" || !slices.Equal(agent.PullSecrets, []string{"a", "b"}) {
		t.Errorf("agent %+v, error %v", agent, err)
	}
}

func TestDriverImageCheck(t *testing.T) {
	for value, on := range map[string]bool{"": true, "true": true, "maybe": true, "false": false, " False ": false} {
		t.Setenv("DRIVER_IMAGE_CHECK", value)
		if (registriesFromEnv() != nil) != on {
			t.Errorf("DRIVER_IMAGE_CHECK=%q: want on = %t", value, on)
		}
	}
}
