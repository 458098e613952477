package upgrade

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1beta1"
)

// defaultRestartSeconds is the 30 minutes of the driver pod's startup probe, and time for the pull.
const defaultRestartSeconds = 35 * 60

// The limits on the waits that the policy has no key for.
const (
	validationTimeout = 10 * time.Minute
	afterBootTimeout  = 10 * time.Minute
	// maxRestarts is how often a driver container may fail before the upgrade fails.
	maxRestarts = 3
)

// evictionOptions say which pods may be evicted although something is lost with them.
type evictionOptions struct{ force, emptyDir bool }

// upgradePolicy is the spec's upgrade policy with its defaults filled in. A timeout of 0 is no limit.
type upgradePolicy struct {
	auto     bool
	parallel int

	jobSelector string
	jobTimeout  time.Duration

	evict        evictionOptions
	evictTimeout time.Duration

	drain         bool
	drainOptions  evictionOptions
	drainSelector string
	drainTimeout  time.Duration

	restartTimeout time.Duration

	reboot        bool
	rebootTimeout time.Duration
}

func upgradePolicyOf(policy *v1beta1.UpgradePolicy) upgradePolicy {
	if policy == nil {
		return upgradePolicy{}
	}
	seconds := func(n int32) time.Duration { return time.Duration(n) * time.Second }
	jobs := ptr.Deref(policy.WaitForCompletion, v1beta1.WaitForCompletion{})
	deletion := ptr.Deref(policy.PodDeletion, v1beta1.PodDeletion{})
	drain, reboot := ptr.Deref(policy.Drain, v1beta1.Drain{}), ptr.Deref(policy.Reboot, v1beta1.Reboot{})
	return upgradePolicy{
		auto: policy.AutoUpgrade, parallel: int(ptr.Deref(policy.MaxParallelUpgrades, 1)),
		jobSelector: strings.TrimSpace(jobs.PodSelector), jobTimeout: seconds(jobs.TimeoutSeconds),
		evict:        evictionOptions{deletion.Force, deletion.DeleteEmptyDirData},
		evictTimeout: seconds(ptr.Deref(deletion.TimeoutSeconds, 300)),
		drain:        drain.Enable, drainOptions: evictionOptions{drain.Force, drain.DeleteEmptyDirData},
		drainSelector: drain.PodSelector, drainTimeout: seconds(ptr.Deref(drain.TimeoutSeconds, 300)),
		restartTimeout: seconds(ptr.Deref(policy.PodRestartTimeoutSeconds, defaultRestartSeconds)),
		reboot:         reboot.Enable, rebootTimeout: seconds(reboot.RebootTimeoutSeconds),
	}
}

// check refuses a policy with which no upgrade could finish, so that no node is closed in vain.
func (r upgradePolicy) check() error {
	if _, err := labels.Parse(r.jobSelector); err != nil {
		return fmt.Errorf("upgradePolicy.waitForCompletion.podSelector is not a label selector such as app=training: %w", err)
	}
	if _, err := labels.Parse(r.drainSelector); r.drain && err != nil {
		return fmt.Errorf("upgradePolicy.drain.podSelector is not a label selector such as app=training: %w", err)
	}
	return nil
}

func (r upgradePolicy) timeout(s state) time.Duration {
	switch s {
	case stateWaitForJobs:
		return r.jobTimeout
	case statePodDeletion:
		return r.evictTimeout
	case stateDrain:
		return r.drainTimeout
	case statePodRestart:
		return r.restartTimeout
	case stateReboot, stateRebootValidation:
		return r.rebootTimeout
	case stateRebootPost:
		if r.rebootTimeout > 0 {
			return r.rebootTimeout
		}
		return afterBootTimeout
	case stateValidation:
		return validationTimeout
	}
	return 0
}
