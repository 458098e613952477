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

// plan is how a node should be, and what to do to it.
type plan struct {
	progress progress
	// enabled is the vendor's annotation, and answered removes the user's request.
	enabled, answered bool
	// wantsSlot says that the node waits for nothing but a slot.
	wantsSlot bool

	taint, withdraw bool
	permit          string

	evict, remove []*corev1.Pod
	// reboot creates the pod that progress names.
	reboot bool
	// after is when to look again if nothing happens.
	after time.Duration
}

// decide takes a node at most one state further. Evictions and deletions depend only on the state already saved on the Node,
// so they are safe to repeat after a crash. The taint and the withdrawal depend on the new state,
// so they are in place before that state acts.
func decide(f *nodeState) plan {
	p := plan{enabled: f.managed() && f.upgradePolicy.auto}
	now := f.progress()
	stranded := f.stranded(now)
	switch {
	case stranded:
		p.enabled, p.progress = f.upgradePolicy.auto, f.awaitPool(now, &p)
	case !f.managed():
	case !f.upgradePolicy.auto:
		p.progress = f.byHand(now)
	case now.state.in(underWay...):
		p.progress = f.proceed(now, &p)
	default:
		p.progress = f.await(now, &p)
	}
	next := p.progress
	p.withdraw = next.target != "" && next.state != stateUncordonRequired
	p.taint = p.withdraw && next.state != stateUnlabelled
	// A permit silences rbln-smi, so it ends before validation.
	if p.withdraw && next.step().in(statePodRestart, stateUnlabelled) && !f.runs(next.target) {
		p.permit = next.target
	}
	if !stranded {
		p.remove = f.obsoletePods(now, &p)
	}
	return p
}

// awaitPool keeps a stranded node closed and in its slot, so that no other follows it.
func (f *nodeState) awaitPool(now progress, p *plan) progress {
	if now.state == stateFailed {
		return now
	}
	why := fmt.Sprintf("the node's pool has no driver DaemonSet: see the status of RBLNDriver %s", f.node.Labels[driverpool.OwnerLabel])
	if now.state == stateUnlabelled {
		return now.saying(why)
	}
	next := f.wait(now, outcome{waiting: why}, p)
	next.failedWith = "" // so that it tries again once there is one
	return next
}

// byHand follows a driver pod that someone else has replaced. It evicts nothing.
func (f *nodeState) byHand(now progress) progress {
	pod, id := f.driverPod(), f.wanted.id
	// The pod that loaded the module has gone, and the wanted one needs the module out of the way.
	swapping := f.runsOther(id) && !f.adoptable() && (pod == nil && now.target != "" || pod != nil && !f.runs(idOf(pod)))
	begun := now.target != "" && now.state == stateUnlabelled
	next := progress{target: id, healthy: now.healthy}
	switch {
	case !f.reported() && now.state == stateUnlabelled:
		return now
	case swapping:
		if now.target == "" {
			next.healthy = f.rblnNode.Status.Healthy
		}
		if why := f.held(); why != "" {
			return next.saying("the driver changes once the NPUs are free; " + why)
		}
		return next.saying(f.notUp(id))
	case begun && pod != nil && f.runs(idOf(pod)) && f.notValid(idOf(pod), now.healthy) == "":
	case begun:
		return next.saying(f.notValid(id, now.healthy))
	}
	if pod != nil && f.outdated() {
		return progress{message: fmt.Sprintf("autoUpgrade is off: delete driver pod %s to move to version %s", pod.Name, f.wanted.version)}
	}
	return progress{}
}

// await lets an outdated node in once it has a slot.
func (f *nodeState) await(now progress, p *plan) progress {
	waiting := progress{state: stateRequired}
	switch {
	case !f.reported() && now.state == stateRequired:
		return waiting.saying(silentAgent)
	case !f.reported():
		return now
	case f.outdated() || f.requested():
	case now.state == stateUnlabelled && now.target != "":
		return f.byHand(now)
	case f.hasModule() || now.state == stateDone:
		return progress{state: stateDone}
	default:
		return progress{}
	}

	if err := f.upgradePolicy.check(); err != nil {
		return waiting.saying(err.Error())
	}
	switch {
	case f.skipped():
		return waiting.saying("held back by the label " + skipLabel)
	case f.down():
		return waiting.saying("waiting for the node to become Ready")
	case !f.slot:
		p.wantsSlot = true
		return waiting.saying("waiting for its turn: maxParallelUpgrades nodes are upgrading or have failed")
	}
	next := progress{target: f.wanted.id, healthy: max(now.healthy, f.rblnNode.Status.Healthy)}
	if pod := f.driverPod(); pod != nil && f.requested() {
		next.replace = string(pod.UID)
	}
	p.answered = true
	return next.enter(stateCordonRequired, f.now)
}

// proceed deals with a change of mind, and otherwise takes the state's own step.
func (f *nodeState) proceed(now progress, p *plan) progress {
	untouched := now.step().in(preparing...)
	moved := now.target != f.wanted.id
	now.target = f.wanted.id
	switch {
	case now.state == stateUncordonRequired:
		if f.tainted() || f.rblnNode.Spec.Migrated().WithdrawalCode == v1alpha1.WithdrawalDriverUpgrade {
			return now
		}
		return progress{state: stateDone}
	case untouched && f.skipped():
		return progress{state: stateRequired}
	case untouched && now.replace == "" && f.runs(f.wanted.id):
		return progress{target: now.target}.enter(stateValidation, f.now)
	case now.state == stateFailed && f.skipped():
		now.target = f.progress().target
		return now
	case now.state == stateFailed && (f.requested() || !now.failedIn.in(underWay...) || now.failedIn.in(stateUncordonRequired, stateFailed)):
		// An unknown failedIn is another operator's failure.
		p.answered = true
		if pod := f.driverPod(); pod != nil && f.requested() {
			now.replace = string(pod.UID)
		}
		return now.enter(stateCordonRequired, f.now)
	case untouched && now.state == stateFailed && (moved || f.workloads.err == nil && now.failedWith != f.circumstances(now.failedIn)):
		return now.enter(statePodDeletion, f.now)
	case !untouched && moved && f.held() != "":
		return now.enter(statePodDeletion, f.now)
	case !untouched && moved:
		return now.enter(statePodRestart, f.now)
	}

	result := f.checkStep(now)
	if result.next != stateUnlabelled {
		return f.advance(now, result.next)
	}
	if now.state == stateFailed {
		// It goes on by itself if the cause goes away, but nothing more is evicted.
		return now
	}
	return f.wait(now, result, p)
}

// wait keeps a node in its state until the state's time is up.
func (f *nodeState) wait(now progress, result outcome, p *plan) progress {
	if now.since == 0 || now.since > f.now.Unix()+1 {
		now.since = f.now.Unix()
	}
	limit := f.upgradePolicy.timeout(now.state)
	// The recorded start is rounded down.
	left := time.Unix(now.since+1, 0).Add(limit).Sub(f.now)
	switch expired := limit > 0 && left <= 0; {
	case result.broken:
		return f.fail(now, result.waiting)
	case expired && now.state == stateWaitForJobs:
		return f.advance(now, statePodDeletion)
	case expired && now.state == statePodDeletion && f.upgradePolicy.drain:
		return f.advance(now, stateDrain)
	case expired && len(result.evict) > 0 && now.message != "":
		// Only the last attempt knows which budget refused.
		return f.fail(now, fmt.Sprintf("gave up after %s: %s", limit, now.message))
	case expired:
		return f.fail(now, fmt.Sprintf("gave up after %s: %s", limit, result.waiting))
	case limit > 0:
		p.after = left
	}
	if now.state.in(stateWaitForJobs, statePodDeletion, stateDrain) && (p.after == 0 || p.after > pollInterval) {
		p.after = pollInterval
	}
	p.evict, p.reboot = result.evict, result.reboot
	return now.saying(result.waiting)
}

func (f *nodeState) advance(now progress, to state) progress {
	next := now.enter(to, f.now)
	switch to {
	case statePodRestart:
		// A chip that died during a long wait is not the new driver's fault.
		if f.hasModule() && f.notValid(f.rblnNode.Status.Driver.ID, 0) == "" && f.runsOther(now.target) {
			next.healthy = f.rblnNode.Status.Healthy
		}
	case stateReboot:
		next.bootID, next.rebootPod = f.node.Status.NodeInfo.BootID, rebootPodName(f.node.Name, f.now)
	}
	return next
}

func (f *nodeState) fail(now progress, why string) progress {
	now.state, now.failedIn, now.since, now.message = stateFailed, now.state, f.now.Unix(), why
	if now.failedIn.in(preparing...) {
		now.failedWith = f.circumstances(now.failedIn)
	}
	return now
}

// circumstances changes when a failed eviction is worth another try: with the policy, and when
// the last pod that may not be evicted has gone.
func (f *nodeState) circumstances(s state) string {
	r := f.upgradePolicy
	refused := len(f.workloads.clear(r, s == stateDrain).refusals) > 0
	sum := sha256.Sum256(fmt.Append(nil, refused, r.evict, r.evictTimeout, r.drain, r.drainConsent, r.drainSelector, r.drainTimeout))
	return fmt.Sprintf("%x", sum[:4])
}

// obsoletePods returns the operator's own pods that stand in the way.
func (f *nodeState) obsoletePods(now progress, p *plan) (pods []*corev1.Pod) {
	// Only a state that is already recorded justifies taking the driver away.
	free := p.withdraw && now.target == f.wanted.id && now.step().in(statePodRestart, stateUnlabelled) && f.held() == ""
	drivers := f.podsOf(rbln.Driver)
	for _, pod := range drivers {
		unwanted := f.managed() && idOf(pod) != f.wanted.id
		switch {
		case free && (unwanted || string(pod.UID) == now.replace):
		case unwanted && f.runsOther(idOf(pod)) && idOf(pod) != "" && !podinfo.Ready(pod):
			// It serves nobody, and waits for a permit that it will never get.
		case superseded(pod, f.wanted) && (!unwanted || !f.runs(idOf(pod)) && !f.skipped()):
			// Changing a driver that is loaded, or held back, is left to an upgrade.
		case now.state == stateRebootPost && pod.Status.Phase == corev1.PodUnknown:
		default:
			continue
		}
		pods = append(pods, pod)
	}

	loaded := f.rblnNode.Status.Driver
	unloading := free && f.runsOther(p.progress.target) && !slices.ContainsFunc(drivers, func(pod *corev1.Pod) bool { return idOf(pod) == loaded.ID })
	for _, pod := range f.podsOf(rbln.SMD) {
		version := pod.Annotations[driverpool.VersionAnnotation]
		switch {
		case unloading && pod.Status.Phase == corev1.PodRunning: // it holds the module
		case f.hasModule() && loaded.Version != "" && version != loaded.Version && f.smd.version == loaded.Version:
		case superseded(pod, f.smd):
		case now.state == stateRebootPost && pod.Status.Phase == corev1.PodUnknown:
		default:
			continue
		}
		pods = append(pods, pod)
	}

	for _, pod := range f.podsOf(rbln.Reboot) {
		if pod.Name != p.progress.rebootPod {
			pods = append(pods, pod)
		}
	}
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}
