// Package upgrade moves nodes from one kernel driver to another. decide picks a node's next step
// from API objects alone, and the reconciler carries it out, so the controller can die at any point.
package upgrade

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/prose"
)

// state is a value of config.UpgradeStateLabel.
type state string

const (
	stateUnlabelled       state = ""
	stateDone             state = config.UpgradeDone
	stateRequired         state = config.UpgradeRequired
	stateSkipped          state = config.UpgradeSkipped
	stateCordonRequired   state = "cordon-required"
	stateWaitForJobs      state = "wait-for-jobs-required"
	statePodDeletion      state = "pod-deletion-required"
	stateDrain            state = "drain-required"
	statePodRestart       state = "pod-restart-required"
	stateReboot           state = "reboot-required"
	stateRebootValidation state = "reboot-validation-required"
	stateRebootPost       state = "reboot-post-required"
	stateValidation       state = "validation-required"
	stateUncordonRequired state = "uncordon-required"
	stateFailed           state = config.UpgradeFailed

	stateLabel  = config.UpgradeStateLabel
	maxMessage  = 1024
	valueIsTrue = "true"
)

var (
	// preparing lists the states in which the old driver is still untouched.
	preparing = []state{stateCordonRequired, stateWaitForJobs, statePodDeletion, stateDrain}
	// underWay lists all the states of a node whose upgrade has started and has not finished.
	underWay = slices.Concat(preparing, []state{
		statePodRestart, stateReboot, stateRebootValidation, stateRebootPost, stateValidation, stateUncordonRequired, stateFailed,
	})
)

// States lists the values of the state label.
func States() (all []string) {
	for _, s := range slices.Concat([]state{stateDone, stateRequired, stateSkipped}, underWay) {
		all = append(all, string(s))
	}
	return all
}

func (s state) in(states ...state) bool { return slices.Contains(states, s) }

const (
	prefix    = config.UpgradePrefix
	skipLabel = config.UpgradeSkipLabel

	enabledAnnotation    = prefix + "-enabled"
	requestedAnnotation  = prefix + "-requested"
	bootAnnotation       = prefix + "-pre-reboot-boot-id"
	rebootPodAnnotation  = prefix + "-reboot-pod-name"
	targetAnnotation     = prefix + "-target"
	healthyAnnotation    = prefix + "-healthy-before"
	replaceAnnotation    = prefix + "-replace-pod"
	failedInAnnotation   = prefix + "-failed-in"
	failedWithAnnotation = prefix + "-failed-with"
	skipReasonAnnotation = prefix + "-skip-reason"
	budgetAnnotation     = prefix + "-budget-wait"
	startAnnotation      = prefix + "-state-start-time"
)

// vendorStartAnnotations take the place of startAnnotation in the states for which the vendor has a name.
var vendorStartAnnotations = map[state]string{
	stateWaitForJobs:      prefix + "-wait-for-pod-completion-start-time",
	stateRebootValidation: prefix + "-reboot-requested-at",
	stateRebootPost:       prefix + "-reboot-post-start-time",
	stateValidation:       prefix + "-validation-start-time",
}

func (s state) clock() string {
	if key, ok := vendorStartAnnotations[s]; ok {
		return key
	}
	return startAnnotation
}

// progress is all that is remembered of a node's upgrade. It lives in the Node's label and
// annotations, and so changes in one write.
type progress struct {
	state   state
	message string
	// since is when the state began, in Unix seconds.
	since int64
	// target is the ID of the driver that the node is moving to. Without a state, it marks a node
	// that is withdrawn while autoUpgrade is off.
	target string
	// healthy counts the chips that worked before the upgrade.
	healthy int32
	// replace is the UID of a driver pod that a user has asked to replace, although it may already run the wanted
	// driver.
	replace string
	// bootID is the boot that rebootPod ends.
	bootID, rebootPod string
	// failedIn is the state that failed, and failedWith is the evictionDigest at that time. On an open node,
	// failedWith is the ID of the driver for which the node was closed and then passed over.
	failedIn   state
	failedWith string
	// budgetWait is empty until a disruption budget has kept a pod in this state.
	budgetWait budgetWait
}

// budgetWait says how far a state's wait for a disruption budget has come. The other pods are left alone during the wait.
type budgetWait string

const (
	budgetWaitBegun budgetWait = "begun"
	budgetWaitOver  budgetWait = "over"
)

func progressOf(labels, annotations map[string]string) progress {
	p := progress{
		state: state(labels[stateLabel]), message: annotations[config.UpgradeMessageAnnotation],
		target: annotations[targetAnnotation], replace: annotations[replaceAnnotation],
		bootID: annotations[bootAnnotation], rebootPod: annotations[rebootPodAnnotation],
		failedIn: state(annotations[failedInAnnotation]), failedWith: annotations[failedWithAnnotation],
		budgetWait: budgetWait(annotations[budgetAnnotation]),
	}
	// A number that is missing or damaged reads as 0: the clock starts again, and no count is asked for.
	p.since, _ = strconv.ParseInt(annotations[p.state.clock()], 10, 64)
	if healthy, err := strconv.ParseInt(annotations[healthyAnnotation], 10, 32); err == nil {
		p.healthy = int32(healthy)
	}
	return p
}

// annotations lists every annotation that progressOf reads, and the vendor's reason for a skip.
// An empty value stands for none.
func (p progress) annotations() map[string]string {
	all := map[string]string{
		config.UpgradeMessageAnnotation: prose.Shorten(p.message, maxMessage),
		targetAnnotation:                p.target, replaceAnnotation: p.replace,
		bootAnnotation: p.bootID, rebootPodAnnotation: p.rebootPod,
		failedInAnnotation: string(p.failedIn), failedWithAnnotation: p.failedWith,
		healthyAnnotation: "", startAnnotation: "", skipReasonAnnotation: "", budgetAnnotation: string(p.budgetWait),
	}
	if p.state == stateSkipped {
		all[skipReasonAnnotation] = all[config.UpgradeMessageAnnotation]
	}
	for _, key := range vendorStartAnnotations {
		all[key] = ""
	}
	if p.since != 0 {
		all[p.state.clock()] = strconv.FormatInt(p.since, 10)
	}
	if p.healthy > 0 {
		all[healthyAnnotation] = strconv.Itoa(int(p.healthy))
	}
	return all
}

// step returns the node's state or, if the node has failed, the state in which it failed.
func (p progress) step() state {
	if p.state == stateFailed {
		return p.failedIn
	}
	return p.state
}

func (p progress) enter(next state, now time.Time) progress {
	p.state, p.since, p.message, p.failedIn, p.failedWith = next, now.Unix(), "", stateUnlabelled, ""
	p.budgetWait = ""
	if !next.in(stateReboot, stateRebootValidation) {
		p.bootID, p.rebootPod = "", ""
	}
	return p
}

func (p progress) withMessage(message string) progress {
	p.message = message
	return p
}

// holdsSlot says whether a node with these labels counts against maxParallelUpgrades.
// The skip label lets a rollout go on past a failed node.
func holdsSlot(s state, labels map[string]string) bool {
	skippedFailure := s == stateFailed && isTrue(labels[skipLabel])
	return s.in(underWay...) && !skippedFailure
}

func isTrue(value string) bool { return strings.EqualFold(strings.TrimSpace(value), valueIsTrue) }
