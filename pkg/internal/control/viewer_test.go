package control_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/inspect/teams"
	"rbln-npu-operator/pkg/internal/inspect/why"
	"rbln-npu-operator/tests/lab/tools"
)

// TestViewerRoles binds the chart's roles as docs/operate/teams.md says, and reads with them as the plugin does.
func TestViewerRoles(t *testing.T) {
	t.Parallel()
	s := newSite(t, tools.DefaultKubernetes)
	for _, command := range []string{
		"create namespace team-a",
		"create quota npus -n team-a --hard=requests.rebellions.ai/npu=8",
		"create deployment llm -n team-a --image=none",
		"create job llm -n team-a --image=none",
		"create clusterrolebinding platform-npus --clusterrole=rbln-viewer --group=platform",
		"create clusterrolebinding team-a-npus --clusterrole=rbln-node-viewer --group=team-a",
		"create rolebinding npus -n team-a --clusterrole=rbln-viewer --group=team-a",
	} {
		s.run(t, s.kubectl, strings.Fields(command)...)
	}
	readerOf := func(group string) client.Reader {
		restConfig := rest.CopyConfig(s.restConfig)
		restConfig.Impersonate = rest.ImpersonationConfig{UserName: "someone", Groups: []string{group, "system:authenticated"}}
		return newClient(t, restConfig)
	}
	platform, team := readerOf("platform"), readerOf("team-a")
	eventually(t, func() error {
		all, allErr := teams.Read(t.Context(), platform, "")
		own, ownErr := teams.Read(t.Context(), team, "team-a")
		if len(all.Notes) > 0 || !strings.Contains(all.Text(false), "team-a     0/8") || own.Text(false) != all.Text(false) {
			return fmt.Errorf("the platform team sees %+v (%w), and the team %+v (%w)", all, allErr, own, ownErr)
		}
		return nil
	})
	if _, err := teams.Read(t.Context(), team, ""); err == nil || !strings.Contains(err.Error(), "with -n") {
		t.Errorf("a team that asks about all namespaces gets the error %v", err)
	}
	for _, kind := range []why.Kind{why.Deployment, why.Job} {
		answer, err := why.ExplainKind(t.Context(), team, kind, "team-a", "llm")
		if err != nil || answer.Reason != why.NotWaiting || len(answer.NotChecked) > 0 {
			t.Errorf("about its %s, the team gets %+v and the error %v", kind, answer, err)
		}
	}
}
