package kubectl

import (
	"io"
	"strings"
	"testing"
)

func TestWhyTakesOnePod(t *testing.T) {
	for _, args := range [][]string{{}, {"a", "b"}, {" "}, {"pod/"}} {
		command := newCommand()
		command.SetArgs(append([]string{"why"}, args...))
		command.SetErr(io.Discard)
		if err := command.Execute(); err == nil || !strings.Contains(err.Error(), "name one pod") {
			t.Errorf("why %q gave the error %v", args, err)
		}
	}
	for _, typed := range []string{"serve", "pod/serve", "pods/serve", "Pod/Serve\r"} {
		if got := podName(typed); got != "serve" {
			t.Errorf("%q is taken for the pod %q", typed, got)
		}
	}
}
