package policy

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
)

func TestReportUpgrade(t *testing.T) {
	now := time.Unix(1_000_000, 0)
	var status v1beta1.RBLNClusterPolicyStatus
	for _, step := range []struct {
		after  time.Duration
		states []string
		want   string
	}{
		{0, []string{"drain-required", "upgrade-required", ""}, "0/2 InProgress [DriverUpgradeInProgress] 30m0s"},
		{20 * time.Minute, []string{"validation-required", "upgrade-required"}, "0/2 InProgress [DriverUpgradeInProgress] 10m0s"},
		{10 * time.Minute, []string{"validation-required", "upgrade-required"}, "0/2 InProgress [DriverUpgradeInProgress UpgradeStalled] 0s"},
		{0, []string{"upgrade-failed", "upgrade-required"}, "0/2 Degraded [DriverUpgradeInProgress UpgradeDegraded] 30m0s"},
		{0, []string{"upgrade-done", "upgrade-skipped"}, "1/2 PartiallyComplete [UpgradeIncomplete] 0s"},
		{time.Hour, []string{"upgrade-done", "upgrade-skipped"}, "1/2 PartiallyComplete [UpgradeIncomplete] 0s"},
		{0, []string{"upgrade-done", "upgrade-done"}, "2/2 Complete [] 0s"},
	} {
		now = now.Add(step.after)
		nodes := make([]corev1.Node, len(step.states))
		for i, state := range step.states {
			nodes[i].Labels = map[string]string{config.UpgradeStateLabel: state}
		}
		left := reportUpgrade(&status, status.DriverUpgrade, nodes, now)
		var holding []string
		for _, condition := range status.Conditions {
			if condition.Status == metav1.ConditionTrue {
				holding = append(holding, condition.Type)
			}
		}
		slices.Sort(holding)
		if got := fmt.Sprintf("%s %s %v %s", status.DriverUpgrade.Progress, status.DriverUpgrade.State, holding, left); got != step.want {
			t.Errorf("%v gives %q, want %q", step.states, got, step.want)
		}
	}
	if reportUpgrade(&status, status.DriverUpgrade, nil, now); status.DriverUpgrade != nil || len(status.Conditions) > 0 {
		t.Errorf("without autoUpgrade, the status keeps %+v", status)
	}
}
