package upgrade

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/rbln"
)

// outcome is either the next state, or what the node waits for and what to do about it.
type outcome struct {
	next    state
	waiting string
	// broken says that waiting longer is pointless.
	broken bool
	evict  []*corev1.Pod
	reboot bool
	// blockers are the pods for which the node is passed over when its time is up.
	blockers []blocker
}

func until(why string, next state) outcome {
	if why != "" {
		return outcome{waiting: why}
	}
	return outcome{next: next}
}

// checkStep says whether a state's work is done. It ignores the state's timeout, which wait enforces.
func (n *nodeState) checkStep(current progress) outcome {
	if n.workloads.err != nil {
		return outcome{waiting: n.workloads.err.Error()}
	}
	switch current.step() {
	case stateCordonRequired:
		return outcome{next: stateWaitForJobs}
	case stateWaitForJobs:
		if jobs := n.workloads.jobs; len(jobs) > 0 {
			return outcome{waiting: "waiting for these pods to complete: " + namesOf(jobs)}
		}
		return outcome{next: statePodDeletion}
	case statePodDeletion:
		return n.evictHolders()
	case stateDrain:
		return n.evictUntilFree(n.workloads.planEviction(n.upgradePolicy, n.upgradePolicy.drain), statePodRestart)
	case statePodRestart:
		return n.restart(current)
	case stateReboot, stateRebootValidation:
		return n.awaitReboot(current)
	case stateRebootPost:
		return until(n.whyNotUp(current.target), stateValidation)
	default:
		return until(n.whyNotValid(current.target, current.healthy), stateUncordonRequired)
	}
}

// evictHolders runs only once handleBlockers has found that every pod may leave, if need be by a drain.
func (n *nodeState) evictHolders() outcome {
	holders := n.workloads.planEviction(n.upgradePolicy, false)
	switch {
	case len(holders.refusals) > 0:
		return outcome{next: stateDrain}
	case n.upgradePolicy.drain && n.upgradePolicy.reboot:
		return n.evictUntilFree(holders, stateDrain)
	}
	return n.evictUntilFree(holders, statePodRestart)
}

// evictUntilFree evicts pods until the agent confirms that nothing holds an NPU.
func (n *nodeState) evictUntilFree(c evictionPlan, next state) outcome {
	switch {
	case len(c.refusals) > 0:
		return outcome{waiting: "cannot evict: " + describe(c.refusals)}
	case len(c.pods) > 0:
		running := slices.DeleteFunc(slices.Clone(c.pods), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		// Another node may use up a budget first. The other pods stay until these have been let go, or they would stop in vain.
		budgeted := slices.DeleteFunc(slices.Clone(running), func(pod *corev1.Pod) bool { return len(n.workloads.budgets[nameOf(pod)]) == 0 })
		if len(budgeted) > 0 {
			running = budgeted
		}
		return outcome{waiting: "waiting for these pods to leave: " + namesOf(c.pods), evict: running}
	}
	return until(n.whyHeld(), next)
}

func (n *nodeState) restart(current progress) outcome {
	pod := n.driverPod()
	isOld := func(pod *corev1.Pod) bool { return idOf(pod) != current.target || string(pod.UID) == current.replace }
	if pod != nil && isOld(pod) {
		if why := n.whyHeld(); why != "" {
			return outcome{waiting: why}
		}
		return outcome{waiting: "replacing driver pod " + pod.Name}
	}
	if why := n.whyNotUp(current.target); why != "" {
		if pod != nil && whyBroken(pod) != "" {
			return outcome{waiting: whyBroken(pod), broken: true}
		}
		return outcome{waiting: why}
	}
	if n.upgradePolicy.reboot {
		return outcome{next: stateReboot}
	}
	return outcome{next: stateValidation}
}

func (n *nodeState) awaitReboot(current progress) outcome {
	if current.bootID == "" || current.rebootPod == "" {
		return outcome{next: stateReboot}
	}
	if n.node.Status.NodeInfo.BootID != current.bootID {
		if n.down() {
			return outcome{waiting: "waiting for the node to become Ready after its reboot"}
		}
		return outcome{next: stateRebootPost}
	}
	if !n.upgradePolicy.reboot && !n.down() {
		return outcome{next: stateValidation}
	}
	pods := n.podsOf(rbln.Reboot)
	i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == current.rebootPod })
	if i < 0 {
		return outcome{waiting: "starting pod " + current.rebootPod, reboot: true}
	}
	if current.state == stateReboot {
		return outcome{next: stateRebootValidation}
	}
	if why := whyBroken(pods[i]); why != "" {
		return outcome{waiting: why, broken: true}
	}
	for _, container := range pods[i].Status.ContainerStatuses {
		// An exit code from 128 up means that a signal ended the container, as the shutdown itself does.
		if end := container.State.Terminated; end != nil && end.ExitCode > 0 && end.ExitCode < 128 {
			return outcome{waiting: fmt.Sprintf("pod %s could not reboot the node: see its log", current.rebootPod), broken: true}
		}
	}
	return outcome{waiting: "waiting for the node to reboot"}
}
