package upgrade

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1beta1"
)

// The limits on the waits that the policy has no key for.
const (
	// restartTimeout is the 30 minutes of the driver pod's startup probe, and time for the pull.
	restartTimeout    = 35 * time.Minute
	validationTimeout = 10 * time.Minute
	afterBootTimeout  = 10 * time.Minute
	// maxRestarts is how often a driver container may fail before the upgrade has.
	maxRestarts = 3
)

// consent says which pods may be evicted although something is lost with them.
type consent struct{ force, emptyDir bool }

// rules is an upgradePolicy with its defaults filled in. A timeout of 0 is no limit.
type rules struct {
	auto     bool
	parallel int

	jobSelector string
	jobTimeout  time.Duration

	evict        consent
	evictTimeout time.Duration

	drain         bool
	drainConsent  consent
	drainSelector string
	drainTimeout  time.Duration

	reboot        bool
	rebootTimeout time.Duration
}

func rulesOf(policy *v1beta1.UpgradePolicy) rules {
	if policy == nil {
		return rules{}
	}
	seconds := func(n int32) time.Duration { return time.Duration(n) * time.Second }
	jobs, deletion := ptr.Deref(policy.WaitForCompletion, v1beta1.WaitForCompletion{}), ptr.Deref(policy.PodDeletion, v1beta1.PodDeletion{})
	drain, reboot := ptr.Deref(policy.Drain, v1beta1.Drain{}), ptr.Deref(policy.Reboot, v1beta1.Reboot{})
	return rules{
		auto: policy.AutoUpgrade, parallel: int(ptr.Deref(policy.MaxParallelUpgrades, 1)),
		jobSelector: strings.TrimSpace(jobs.PodSelector), jobTimeout: seconds(jobs.TimeoutSeconds),
		evict: consent{deletion.Force, deletion.DeleteEmptyDirData}, evictTimeout: seconds(ptr.Deref(deletion.TimeoutSeconds, 300)),
		drain: drain.Enable, drainConsent: consent{drain.Force, drain.DeleteEmptyDirData},
		drainSelector: drain.PodSelector, drainTimeout: seconds(ptr.Deref(drain.TimeoutSeconds, 300)),
		reboot: reboot.Enable, rebootTimeout: seconds(reboot.RebootTimeoutSeconds),
	}
}

// check refuses a policy with which no upgrade could finish, before any node is closed for one.
func (r rules) check() error {
	if _, err := labels.Parse(r.jobSelector); err != nil {
		return fmt.Errorf("upgradePolicy.waitForCompletion.podSelector is not a label selector such as app=training: %w", err)
	}
	if _, err := labels.Parse(r.drainSelector); r.drain && err != nil {
		return fmt.Errorf("upgradePolicy.drain.podSelector is not a label selector such as app=training: %w", err)
	}
	return nil
}

func (r rules) timeout(s state) time.Duration {
	switch s {
	case awaitJobs:
		return r.jobTimeout
	case evicting:
		return r.evictTimeout
	case draining:
		return r.drainTimeout
	case restarting:
		return restartTimeout
	case rebooting, awaitBoot:
		return r.rebootTimeout
	case afterBoot:
		if r.rebootTimeout > 0 {
			return r.rebootTimeout
		}
		return afterBootTimeout
	case validating:
		return validationTimeout
	}
	return 0
}
