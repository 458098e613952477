package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/api/meta"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab/probe"
)

// testRDS labels the REBEL node, first without an entry and then with one.
func testRDS(t *testing.T, f *fleet) {
	values := slices.Concat(automatic, []string{"rds.enabled=true"})
	f.kubectl(t, "label", "node", limitsNode, "rebellions.ai/rds.present=true")
	f.Upgrade(t, driverValues(firstVersion, values...)...)
	harness.Eventually(t, "the node without an entry to be reported", func(ctx context.Context) error {
		driver, err := f.driver(ctx)
		if err != nil {
			return err
		}
		if ready := meta.FindStatusCondition(driver.Status.Conditions, "Ready"); ready.Reason != "RDSDrivesNotBound" {
			return fmt.Errorf("the driver has the condition %+v", ready)
		}
		return nil
	})

	const entry = "rds.deviceSelection[0]."
	f.Upgrade(t, driverValues(firstVersion, append(values, entry+"nodeName="+limitsNode, entry+"targetBDFs={0000:0B:00.0,0000:08:00.0}")...)...)
	f.awaitVersion(t, firstVersion)
	pod, err := f.ReadyPod(t.Context(), harness.DriverComponent, limitsNode)
	harness.Check(t, err)
	log := f.kubectl(t, "logs", "--namespace="+harness.SystemNamespace, "--container=rbln-driver-container", pod.Name)
	if !strings.Contains(log, "Bound the drives 0000:08:00.0 0000:0b:00.0\n") {
		t.Errorf("the driver's container has logged %q", log)
	}
	first, second := f.Namespace(t), f.Namespace(t)
	for _, ns := range []*harness.Namespace{first, second} {
		ns.Run(harness.Pod("serve", limitsNode, harness.Limited("main", harness.Resource, 1)))
	}
	var drive unix.Stat_t
	harness.Check(t, unix.Stat(f.Hardware(t, limitsNode).Root()+"/dev/rblnfs0", &drive))
	number := fmt.Sprintf("%d:%d", unix.Major(drive.Rdev), unix.Minor(drive.Rdev))
	for ns, want := range map[*harness.Namespace]probe.Access{first: probe.Allowed, second: probe.Denied} {
		if got := strings.TrimSpace(ns.Exec("serve", "main", "npu-probe", "open", number)); probe.Access(got) != want {
			t.Errorf("in namespace %s, opening the drive is %s, want %s", ns.Name, got, want)
		}
	}
	awaitEvent(t, f.Cluster, second.Name, "serve", "RDSDrivesWithheld", "another namespace has used them first")
}
