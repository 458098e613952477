package kubectl

import (
	"io"
	"strings"
	"testing"

	"rbln-npu-operator/pkg/internal/inspect/why"
)

func TestWhyTakesOneTarget(t *testing.T) {
	for _, args := range [][]string{{}, {"a", "b"}, {" "}, {"pod/"}, {"deploy/"}, {"service/llm"}} {
		command := newCommand()
		command.SetArgs(append([]string{"why"}, args...))
		command.SetErr(io.Discard)
		if err := command.Execute(); err == nil || !strings.Contains(err.Error(), "name one pod") {
			t.Errorf("why %q gave the error %v", args, err)
		}
	}
	for typed, want := range map[string]why.Kind{
		"serve": why.Pod, "pods/serve": why.Pod, "Pod/Serve\r": why.Pod,
		"deploy/serve": why.Deployment, "deployment.apps/serve": why.Deployment, "sts/serve": why.StatefulSet, "job.batch/serve": why.Job,
	} {
		if kind, name, err := parseTarget(typed); kind != want || name != "serve" || err != nil {
			t.Errorf("%q is taken for the %s %q, with the error %v", typed, kind, name, err)
		}
	}
}
