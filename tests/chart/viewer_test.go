package chart_test

import (
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
)

func TestViewerRolesOnlyRead(t *testing.T) {
	readable := map[string][]string{}
	for _, role := range objects[rbacv1.ClusterRole](t, render(t, image), "ClusterRole") {
		if role.Name != "rbln-viewer" && role.Name != "rbln-node-viewer" {
			continue
		}
		for _, rule := range role.Rules {
			readable[role.Name] = append(readable[role.Name], rule.Resources...)
			if slices.ContainsFunc(rule.Verbs, func(verb string) bool { return verb != "get" && verb != "list" && verb != "watch" }) {
				t.Errorf("%s may %v %v", role.Name, rule.Verbs, rule.Resources)
			}
		}
	}
	for resource, forTeams := range map[string]bool{"rblnnodes": true, "nodes": true, "pods": false, "resourcequotas": false, "jobs": false} {
		if !slices.Contains(readable["rbln-viewer"], resource) || slices.Contains(readable["rbln-node-viewer"], resource) != forTeams {
			t.Errorf("%s is in the wrong roles: %v", resource, readable)
		}
	}
}
