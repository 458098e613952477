package cgroup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestPlan(t *testing.T) {
	const session = "0::/user.slice/session.scope\n"
	v2 := func(root, slice string) map[string]string {
		return map[string]string{
			"cgroup.controllers":                              "cpu memory pids",
			"cgroup.subtree_control":                          root,
			"user.slice/cgroup.subtree_control":               slice,
			"user.slice/session.scope/cgroup.subtree_control": "",
		}
	}
	for name, test := range map[string]struct {
		files   map[string]string
		own     string
		want    []Group
		wantErr string
	}{
		"v1 nests in each of the caller's groups": {
			own:  "4:name=other:/\n3:name=systemd:/s\n2:cpu,cpuacct:/\n1:memory:/a:b\n0::/s\n",
			want: []Group{{"name=systemd", "systemd/s/node"}, {"cpu,cpuacct", "cpu,cpuacct/node"}, {"memory", "memory/a:b/node"}},
		},
		"v2 takes the nearest ancestor":  {files: v2("cpu memory pids\n", "cpu io memory pids\n"), own: session, want: []Group{{Dir: "user.slice/node"}}},
		"v2 passes one that lacks cpu":   {files: v2("cpu memory pids\n", "cpuset memory pids\n"), own: session, want: []Group{{Dir: "node"}}},
		"v2 changes nobody else's group": {files: v2("memory pids\n", "memory pids\n"), own: session, wantErr: "Delegate=yes"},
		"none are mounted":               {own: "0::/\n", wantErr: "needs control groups"},
	} {
		t.Run(name, func(t *testing.T) {
			mount := t.TempDir()
			for path, content := range test.files {
				path = filepath.Join(mount, path)
				if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
					t.Fatal(err)
				}
				if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			got, err := plan(mount, test.own, "node")
			if test.wantErr != "" {
				if err == nil || !strings.Contains(err.Error(), test.wantErr) {
					t.Fatalf("error = %v, want %q", err, test.wantErr)
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			for i := range got {
				got[i].Dir = strings.TrimPrefix(got[i].Dir, mount+"/")
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}
