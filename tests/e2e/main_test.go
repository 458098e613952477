// Package e2e_test tries the shipped image and chart on real kubelets. Run it with `make test-e2e`.
package e2e_test

import (
	"testing"

	"rbln-npu-operator/tests/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// subtest is a test on a cluster that it shares.
type subtest struct {
	name string
	run  func(*testing.T, *harness.Cluster)
}

// together runs subtests in parallel, and returns when all have ended.
func together(t *testing.T, c *harness.Cluster, name string, subtests []subtest) {
	t.Run(name, func(t *testing.T) {
		for _, s := range subtests {
			t.Run(s.name, func(t *testing.T) {
				t.Parallel()
				s.run(t, c)
			})
		}
	})
}

// on binds a test to a node.
func on(node string, run func(*testing.T, *harness.Cluster, string)) func(*testing.T, *harness.Cluster) {
	return func(t *testing.T, c *harness.Cluster) { run(t, c, node) }
}
