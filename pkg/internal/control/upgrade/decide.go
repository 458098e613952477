package upgrade

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// pollInterval paces the waits for pods that the controller does not watch.
const pollInterval = 2 * time.Second

const waitingForTurn = "waiting for its turn: maxParallelUpgrades nodes are upgrading or have failed"

// plan is how a node should be, and what to do to it.
type plan struct {
	progress progress
	// enabled is the value of the vendor's enabledAnnotation.
	enabled bool
	// clearRequest removes the user's requestedAnnotation.
	clearRequest bool
	// wantsSlot says that the node waits for nothing but a slot.
	wantsSlot bool

	// taint and withdraw say whether the node is to have the upgrade's taint and withdrawal.
	taint, withdraw bool
	// permit is the ID of the driver whose pod may unload the module, or empty.
	permit string

	evict, remove []*corev1.Pod
	// blockers are told by an Event that they hold up the node.
	blockers []blocker
	// reboot creates the pod that progress names.
	reboot bool
	// after is when to look again if nothing happens.
	after time.Duration
}

// decide takes a node at most one state further. Evictions and deletions depend only on the state already saved on the Node,
// so they are safe to repeat after a crash. The taint and the withdrawal depend on the new state,
// so they are in place before that state acts.
func decide(n *nodeState) plan {
	p := plan{enabled: n.managed() && n.upgradePolicy.auto}
	current := n.progress()
	stranded := n.stranded(current)
	switch {
	case stranded:
		p.enabled, p.progress = n.upgradePolicy.auto, n.awaitPool(current, &p)
	case !n.managed():
	case !n.upgradePolicy.auto:
		p.progress = n.followManualUpgrade(current)
	case current.state.in(underWay...):
		p.progress = n.proceed(current, &p)
	default:
		p.progress = n.awaitSlot(current, &p)
	}
	next := p.progress
	p.withdraw = next.target != "" && next.state != stateUncordonRequired
	p.taint = p.withdraw && next.state != stateUnlabelled
	// A permit stops the agent from running rbln-smi, so the permit ends before validation.
	if p.withdraw && next.step().in(statePodRestart, stateUnlabelled) && !n.runs(next.target) {
		p.permit = next.target
	}
	if !stranded {
		p.remove = n.obsoletePods(current, &p)
	}
	return p
}

// awaitPool keeps a stranded node closed and in its slot, so that no other node is stranded after it.
func (n *nodeState) awaitPool(current progress, p *plan) progress {
	if current.state == stateFailed {
		return current
	}
	why := fmt.Sprintf("the node's pool has no driver DaemonSet: see the status of RBLNDriver %s",
		n.node.Labels[driverpool.OwnerLabel])
	if current.state == stateUnlabelled {
		return current.withMessage(why)
	}
	next := n.wait(current, outcome{waiting: why}, p)
	next.failedWith = "" // The empty digest makes the node try again once its pool has a DaemonSet.
	return next
}

// followManualUpgrade follows a driver pod that someone else has replaced. It evicts nothing.
func (n *nodeState) followManualUpgrade(current progress) progress {
	pod, id := n.driverPod(), n.wanted.id
	// The pod that loaded the module has gone, and the wanted driver needs the module out of the way.
	awaitsNewPod := pod == nil && current.target != ""
	newPodWaits := pod != nil && !n.runs(idOf(pod))
	loaderGone := awaitsNewPod || newPodWaits
	swapping := n.runsOther(id) && !n.adoptable() && loaderGone
	begun := current.target != "" && current.state == stateUnlabelled
	next := progress{target: id, healthy: current.healthy}
	switch {
	case !n.reported() && current.state == stateUnlabelled:
		return current
	case swapping:
		if current.target == "" {
			next.healthy = n.rblnNode.Status.Healthy
		}
		if why := n.whyHeld(); why != "" {
			return next.withMessage("the driver changes once the NPUs are free; " + why)
		}
		return next.withMessage(n.whyNotUp(id))
	case begun && pod != nil && n.runs(idOf(pod)) && n.whyNotValid(idOf(pod), current.healthy) == "":
		// The pod's driver is loaded and valid, so the swap is over.
	case begun:
		return next.withMessage(n.whyNotValid(id, current.healthy))
	}
	if pod != nil && n.outdated() {
		why := fmt.Sprintf("autoUpgrade is off: delete driver pod %s to move to version %s", pod.Name, n.wanted.version)
		return progress{message: why}
	}
	return progress{}
}

// awaitSlot starts the upgrade of an outdated node once the node has a slot, and no pod on it is known to block it.
func (n *nodeState) awaitSlot(current progress, p *plan) progress {
	waiting := progress{state: stateRequired}
	if current.failedWith == n.wanted.id && !n.requested() {
		waiting.failedWith = current.failedWith
	}
	// A request outlasts an attempt that was given up, although that attempt has removed the annotation.
	if pod := n.driverPod(); pod != nil && string(pod.UID) == current.replace {
		waiting.replace = current.replace
	}
	switch {
	case !n.reported() && current.state == stateRequired:
		return waiting.withMessage(silentAgent)
	case !n.reported():
		return current
	case n.outdated() || n.requested() || waiting.replace != "":
		// The node needs an upgrade, which the checks below may start.
	case current.state == stateUnlabelled && current.target != "":
		return n.followManualUpgrade(current)
	case n.hasModule() || current.state == stateDone:
		return progress{state: stateDone}
	default:
		return progress{}
	}

	if err := n.upgradePolicy.check(); err != nil {
		return waiting.withMessage(err.Error())
	}
	blockers := n.workloads.foreseeBlockers(n.upgradePolicy, waiting.failedWith != "")
	switch {
	case n.heldBack():
		return waiting.withMessage("held back by the label " + skipLabel)
	case n.down():
		return waiting.withMessage("waiting for the node to become Ready")
	case n.workloads.err != nil:
		p.after = maxRecheckInterval / 4
		if current.state == stateSkipped {
			return current.withMessage(n.workloads.err.Error())
		}
		return waiting.withMessage(n.workloads.err.Error())
	case len(blockers) > 0:
		current.failedWith, current.replace = waiting.failedWith, waiting.replace
		return n.passOver(current, blockers, p)
	case !n.slot:
		p.wantsSlot = true
		return waiting.withMessage(waitingForTurn)
	}
	next := progress{target: n.wanted.id, healthy: max(current.healthy, n.rblnNode.Status.Healthy), replace: waiting.replace}
	if pod := n.driverPod(); pod != nil && n.requested() {
		next.replace = string(pod.UID)
	}
	p.clearRequest = true
	return next.enter(stateCordonRequired, n.now)
}

// proceed handles a node whose upgrade is under way. It first reacts to a new target, the skip label or a user's
// request, and otherwise takes the state's own step.
func (n *nodeState) proceed(current progress, p *plan) progress {
	untouched := current.step().in(preparing...)
	moved := current.target != n.wanted.id
	current.target = n.wanted.id
	failed := current.state == stateFailed
	// A failedIn that this controller would not have written marks another operator's failure.
	foreignFailure := !current.failedIn.in(underWay...) || current.failedIn.in(stateUncordonRequired, stateFailed)
	startOver := n.requested() || foreignFailure
	switch {
	case current.state == stateUncordonRequired:
		if n.tainted() || n.rblnNode.Spec.Migrated().WithdrawalCode == v1alpha1.WithdrawalDriverUpgrade {
			return current
		}
		return progress{state: stateDone}
	case untouched && n.heldBack():
		return progress{state: stateRequired}
	case untouched && current.replace == "" && n.runs(n.wanted.id):
		return progress{target: current.target}.enter(stateValidation, n.now)
	case failed && n.heldBack():
		current.target = n.progress().target
		return current
	case failed && startOver:
		p.clearRequest = true
		if pod := n.driverPod(); pod != nil && n.requested() {
			current.replace = string(pod.UID)
		}
		return current.enter(stateCordonRequired, n.now)
	case untouched && failed && n.evictionWorthRetrying(current, moved):
		return current.enter(statePodDeletion, n.now)
	case !untouched && moved && n.whyHeld() != "":
		return current.enter(statePodDeletion, n.now)
	case !untouched && moved:
		return current.enter(statePodRestart, n.now)
	}

	current, blocked := n.handleBlockers(current, p)
	if blocked {
		return current
	}
	result := n.checkStep(current)
	if result.next != stateUnlabelled {
		return n.advance(current, result.next)
	}
	if current.state == stateFailed {
		// A failed node goes on by itself if the cause goes away, but nothing more is evicted.
		return current
	}
	return n.wait(current, result, p)
}

// evictionWorthRetrying says whether something has changed since a node failed with its old driver still untouched.
func (n *nodeState) evictionWorthRetrying(current progress, targetMoved bool) bool {
	if targetMoved {
		return true
	}
	return n.workloads.err == nil && current.failedWith != n.evictionDigest(current.failedIn)
}

// wait keeps a node in its state until the state's time is up.
func (n *nodeState) wait(current progress, result outcome, p *plan) progress {
	if current.since == 0 || current.since > n.now.Unix()+1 {
		current.since = n.now.Unix()
	}
	limit := n.upgradePolicy.timeout(current.state)
	// The recorded start is rounded down.
	left := time.Unix(current.since+1, 0).Add(limit).Sub(n.now)
	switch expired := limit > 0 && left <= 0; {
	case result.broken:
		return n.fail(current, result.waiting)
	case expired && len(result.blockers) > 0:
		return n.passOver(current, result.blockers, p)
	case expired && current.state == stateWaitForJobs:
		return n.advance(current, statePodDeletion)
	case expired && current.state == statePodDeletion && n.upgradePolicy.drain:
		return n.advance(current, stateDrain)
	case expired && len(result.evict) > 0 && current.message != "":
		// Only the last attempt knows what refused the eviction.
		return n.fail(current, fmt.Sprintf("gave up after %s: %s", limit, current.message))
	case expired:
		return n.fail(current, fmt.Sprintf("gave up after %s: %s", limit, result.waiting))
	case limit > 0:
		p.after = left
	}
	nothingDueSooner := p.after == 0 || p.after > pollInterval
	if current.state.in(stateWaitForJobs, statePodDeletion, stateDrain) && nothingDueSooner {
		p.after = pollInterval
	}
	p.evict, p.reboot = result.evict, result.reboot
	return current.withMessage(result.waiting)
}

func (n *nodeState) advance(current progress, to state) progress {
	next := current.enter(to, n.now)
	switch to {
	case statePodRestart:
		// A chip that died during a long wait is not the new driver's fault.
		if n.hasModule() && n.whyNotValid(n.rblnNode.Status.Driver.ID, 0) == "" && n.runsOther(current.target) {
			next.healthy = n.rblnNode.Status.Healthy
		}
	case stateReboot:
		next.bootID, next.rebootPod = n.node.Status.NodeInfo.BootID, rebootPodName(n.node.Name, n.now)
	}
	return next
}

func (n *nodeState) fail(current progress, why string) progress {
	current.state, current.failedIn, current.since, current.message = stateFailed, current.state, n.now.Unix(), why
	if current.failedIn.in(preparing...) {
		current.failedWith = n.evictionDigest(current.failedIn)
	}
	return current
}

// evictionDigest returns a digest that changes when a failed eviction is worth another try: when the policy changes,
// and when the last pod that the policy or a budget keeps has gone or may go.
func (n *nodeState) evictionDigest(s state) string {
	r := n.upgradePolicy
	leaving := n.workloads.planEviction(r, s == stateDrain)
	// The holders' budgets are left to handleBlockers.
	refused := len(leaving.refusals) > 0 || s == stateDrain && len(n.workloads.overBudget(leaving.pods, false)) > 0
	sum := sha256.Sum256(fmt.Append(nil, refused, r.evict, r.evictTimeout, r.drain, r.drainOptions, r.drainSelector, r.drainTimeout))
	return fmt.Sprintf("%x", sum[:4])
}

// obsoletePods returns the operator's own pods that stand in the way.
func (n *nodeState) obsoletePods(current progress, p *plan) (pods []*corev1.Pod) {
	// Only a state that is already recorded justifies taking the driver away.
	free := p.withdraw && current.target == n.wanted.id && current.step().in(statePodRestart, stateUnlabelled) && n.whyHeld() == ""
	drivers := n.podsOf(rbln.Driver)
	for _, pod := range drivers {
		unwanted := n.managed() && idOf(pod) != n.wanted.id
		toReplace := unwanted || string(pod.UID) == current.replace
		loadedOrHeldBack := n.runs(idOf(pod)) || n.heldBack()
		leftToUpgrade := unwanted && loadedOrHeldBack
		switch {
		case free && toReplace:
		case unwanted && n.runsOther(idOf(pod)) && idOf(pod) != "" && !podinfo.Ready(pod):
			// The pod serves nobody, and waits for a permit that it will never get.
		case superseded(pod, n.wanted) && !leftToUpgrade:
			// The pod cannot start, but its successor may. Changing a driver that is loaded, or held back, is left to an upgrade.
		case refusesToRestart(pod) && n.managed():
		case current.state == stateRebootPost && pod.Status.Phase == corev1.PodUnknown:
		default:
			continue
		}
		pods = append(pods, pod)
	}

	loaded := n.rblnNode.Status.Driver
	loaderRemains := !loaded.NeedsReload && slices.ContainsFunc(drivers, func(pod *corev1.Pod) bool { return idOf(pod) == loaded.ID })
	unloading := free && n.runsOther(p.progress.target) && !loaderRemains
	for _, pod := range n.podsOf(rbln.SMD) {
		version := pod.Annotations[driverpool.VersionAnnotation]
		switch {
		case unloading && pod.Status.Phase == corev1.PodRunning: // A running RSMD pod keeps the module in use.
		case n.hasModule() && loaded.Version != "" && version != loaded.Version && n.smd.version == loaded.Version:
		// The pod's version differs from the loaded driver's, and its successor's version will match.
		case superseded(pod, n.smd):
		case current.state == stateRebootPost && pod.Status.Phase == corev1.PodUnknown:
		default:
			continue
		}
		pods = append(pods, pod)
	}

	for _, pod := range n.podsOf(rbln.Reboot) {
		if pod.Name != p.progress.rebootPod {
			pods = append(pods, pod)
		}
	}
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}
