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
}

func until(why string, next state) outcome {
	if why != "" {
		return outcome{waiting: why}
	}
	return outcome{next: next}
}

// checkStep looks at whether a state's work is done, whatever the time.
func (f *nodeState) checkStep(now progress) outcome {
	if f.workloads.err != nil {
		return outcome{waiting: f.workloads.err.Error()}
	}
	switch now.step() {
	case stateCordonRequired:
		return outcome{next: stateWaitForJobs}
	case stateWaitForJobs:
		if jobs := f.workloads.jobs; len(jobs) > 0 {
			return outcome{waiting: "waiting for these pods to complete: " + namesOf(jobs)}
		}
		return outcome{next: statePodDeletion}
	case statePodDeletion:
		return f.evictHolders()
	case stateDrain:
		return f.empty(f.workloads.clear(f.upgradePolicy, f.upgradePolicy.drain), statePodRestart)
	case statePodRestart:
		return f.restart(now)
	case stateReboot, stateRebootValidation:
		return f.awaitReboot(now)
	case stateRebootPost:
		return until(f.notUp(now.target), stateValidation)
	default:
		return until(f.notValid(now.target, now.healthy), stateUncordonRequired)
	}
}

func (f *nodeState) evictHolders() outcome {
	holders := f.workloads.clear(f.upgradePolicy, false)
	drainRefused := len(f.workloads.clear(f.upgradePolicy, true).refusals) > 0
	switch {
	case f.upgradePolicy.drain && len(holders.refusals) > 0 && !drainRefused:
		return outcome{next: stateDrain}
	case f.upgradePolicy.drain && f.upgradePolicy.reboot && drainRefused:
		// The holders stay with all the others until the drain may go ahead.
		return outcome{next: stateDrain}
	case f.upgradePolicy.drain && f.upgradePolicy.reboot:
		return f.empty(holders, stateDrain)
	}
	return f.empty(holders, statePodRestart)
}

// empty evicts pods until the agent confirms that nothing holds an NPU.
func (f *nodeState) empty(c evictionPlan, next state) outcome {
	switch {
	case len(c.refusals) > 0:
		return outcome{waiting: "cannot evict: " + some(c.refusals, "; ")}
	case len(c.pods) > 0:
		return outcome{
			waiting: "waiting for these pods to leave: " + namesOf(c.pods),
			evict:   slices.DeleteFunc(slices.Clone(c.pods), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }),
		}
	}
	return until(f.held(), next)
}

func (f *nodeState) restart(now progress) outcome {
	pod := f.driverPod()
	if pod != nil && (idOf(pod) != now.target || string(pod.UID) == now.replace) {
		if why := f.held(); why != "" {
			return outcome{waiting: why}
		}
		return outcome{waiting: "replacing driver pod " + pod.Name}
	}
	if why := f.notUp(now.target); why != "" {
		if pod != nil && brokenBy(pod) != "" {
			return outcome{waiting: brokenBy(pod), broken: true}
		}
		return outcome{waiting: why}
	}
	if f.upgradePolicy.reboot {
		return outcome{next: stateReboot}
	}
	return outcome{next: stateValidation}
}

func (f *nodeState) awaitReboot(now progress) outcome {
	if now.bootID == "" || now.rebootPod == "" {
		return outcome{next: stateReboot}
	}
	if f.node.Status.NodeInfo.BootID != now.bootID {
		if f.down() {
			return outcome{waiting: "waiting for the node to become Ready after its reboot"}
		}
		return outcome{next: stateRebootPost}
	}
	if !f.upgradePolicy.reboot && !f.down() {
		return outcome{next: stateValidation}
	}
	pods := f.podsOf(rbln.Reboot)
	i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == now.rebootPod })
	if i < 0 {
		return outcome{waiting: "starting pod " + now.rebootPod, reboot: true}
	}
	if now.state == stateReboot {
		return outcome{next: stateRebootValidation}
	}
	if why := brokenBy(pods[i]); why != "" {
		return outcome{waiting: why, broken: true}
	}
	for _, container := range pods[i].Status.ContainerStatuses {
		// From 128 up a signal ended it, as the shutdown itself does.
		if end := container.State.Terminated; end != nil && end.ExitCode > 0 && end.ExitCode < 128 {
			return outcome{waiting: fmt.Sprintf("pod %s could not reboot the node: see its log", now.rebootPod), broken: true}
		}
	}
	return outcome{waiting: "waiting for the node to reboot"}
}
