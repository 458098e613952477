package upgrade

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/rbln"
)

type change = func(*nodeState)

// serving returns a node that runs driver "old" and is wanted on "new", with autoUpgrade on.
func serving() *nodeState {
	f := &nodeState{
		now: time.Unix(1_000_000, 0), upgradePolicy: upgradePolicyOf(&v1beta1.UpgradePolicy{AutoUpgrade: true}),
		wanted: driver{"new", "new", "first"}, smd: driver{"", "new", "first"},
		node:     &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{}, Annotations: map[string]string{}}},
		rblnNode: &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{UID: "r"}},
		pods:     make([]corev1.Pod, 2),
	}
	f.node.Labels[driverpool.OwnerLabel], f.node.Labels[driverpool.DeploySMDLabel] = "main", "true"
	f.node.Status.NodeInfo.BootID = "boot"
	f.rblnNode.Status = v1alpha1.RBLNNodeStatus{BootID: "boot", Healthy: 8, Conditions: []metav1.Condition{
		{Type: v1alpha1.NodeValidated, Status: metav1.ConditionTrue},
		{Type: v1alpha1.NodeWithdrawn, Status: metav1.ConditionFalse, Message: "process 42"},
	}}
	f.pods[1] = ourPod("smd", rbln.SMD, "old")
	loaded("old")(f)
	driverPod("old", true)(f)
	return f
}

func ourPod(name, component, id string) corev1.Pod {
	return corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodRunning}, ObjectMeta: metav1.ObjectMeta{
		Name: name, UID: types.UID(name), Labels: map[string]string{rbln.ComponentLabel: component},
		Annotations: map[string]string{driverpool.IDAnnotation: id, driverpool.VersionAnnotation: id, driverpool.TemplateAnnotation: "first"},
	}}
}

func driverPod(id string, ready bool) change {
	return func(f *nodeState) {
		if f.pods[0] = ourPod(id, rbln.Driver, id); ready {
			f.pods[0].Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}
	}
}

func loaded(id string) change {
	return func(f *nodeState) {
		f.rblnNode.Status.Driver = v1alpha1.NodeDriver{Source: v1alpha1.DriverFromContainer, ID: id, Version: id}
	}
}

func recorded(p progress) change {
	return func(f *nodeState) {
		p.target, p.healthy, p.since, f.rblnNode.Spec.Withdrawal = "new", 8, f.now.Unix(), v1alpha1.WithdrawalDriverUpgrade.Sentence()
		if p.failedIn.in(preparing...) {
			p.failedWith = f.evictionDigest(p.failedIn)
		}
		f.node.Labels[stateLabel], f.node.Annotations = string(p.state), p.annotations()
	}
}

func in(s state) change            { return recorded(progress{state: s}) }
func failedIn(s state) change      { return recorded(progress{state: stateFailed, failedIn: s}) }
func booting(s state) change       { return recorded(progress{state: s, bootID: "boot", rebootPod: "boot"}) }
func later(d time.Duration) change { return func(f *nodeState) { f.now = f.now.Add(d) } }
func waitingIn(reason string) change {
	return func(f *nodeState) {
		f.pods[0].Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}}
	}
}

func restartLimit(seconds int32) change {
	return func(f *nodeState) {
		f.upgradePolicy = upgradePolicyOf(&v1beta1.UpgradePolicy{AutoUpgrade: true, PodRestartTimeoutSeconds: &seconds})
	}
}

func workload(name, owner string, emptyDir bool) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name}}
	if owner != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: owner, Name: "x", Controller: new(true)}}
	}
	if emptyDir {
		pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	}
	return pod
}

func holder(name, owner string, emptyDir bool) change {
	return func(f *nodeState) { f.workloads.holders = append(f.workloads.holders, workload(name, owner, emptyDir)) }
}

func drained(name, owner string, emptyDir bool) change {
	return func(f *nodeState) {
		f.upgradePolicy.drain, f.workloads.drained = true, append(f.workloads.drained, workload(name, owner, emptyDir))
	}
}

// budget puts pods under one disruption budget.
func budget(allowed int32, pods ...string) change {
	return func(f *nodeState) {
		keep := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "keep"}}
		keep.Status.DisruptionsAllowed = allowed
		if f.workloads.budgets == nil {
			f.workloads.budgets = map[string][]*policyv1.PodDisruptionBudget{}
		}
		for _, pod := range pods {
			f.workloads.budgets["a/"+pod] = append(f.workloads.budgets["a/"+pod], keep)
		}
	}
}

// gaveUp records that the node was closed for the wanted driver, and then passed over.
func gaveUp(f *nodeState) {
	p := f.passOver(progress{state: statePodDeletion}, nil, &plan{})
	f.node.Labels[stateLabel], f.node.Annotations = string(p.state), p.annotations()
}

// summary is the state, the blocks and the actions of a plan, in words.
func summary(p plan) string {
	words := []string{string(p.progress.state)}
	add := func(when bool, word string) {
		if when {
			words = append(words, word)
		}
	}
	add(p.wantsSlot, "queued")
	add(p.taint && p.withdraw, "closed")
	add(p.taint != p.withdraw, "withdrawn")
	add(p.permit != "", "permit:"+p.permit)
	for _, pod := range p.evict {
		add(true, "evict:"+pod.Name)
	}
	for _, pod := range p.remove {
		add(true, "delete:"+pod.Name)
	}
	add(p.reboot, "reboot")
	return strings.TrimSpace(strings.Join(words, " "))
}

func TestDecide(t *testing.T) {
	var (
		slot      = func(f *nodeState) { f.slot = true }
		off       = func(f *nodeState) { f.upgradePolicy.auto = false }
		back      = func(f *nodeState) { f.wanted, f.smd = driver{"old", "old", "first"}, driver{"", "old", "first"} }
		skip      = func(f *nodeState) { f.node.Labels[skipLabel] = "True" }
		request   = func(f *nodeState) { f.node.Annotations[requestedAnnotation] = "true" }
		withdrawn = func(f *nodeState) { f.rblnNode.Status.Conditions[1].Status = metav1.ConditionTrue }
		invalid   = func(f *nodeState) { f.rblnNode.Status.Conditions[0].Status = metav1.ConditionFalse }
		stale     = func(f *nodeState) { f.rblnNode.Generation++ }
		rebooted  = func(f *nodeState) { f.node.Status.NodeInfo.BootID = "next" }
		noModule  = func(f *nodeState) { f.rblnNode.Status.Driver = v1alpha1.NodeDriver{Source: v1alpha1.DriverFromNowhere} }
		noPod     = func(f *nodeState) { f.pods[0] = corev1.Pod{} }
		lostChip  = func(f *nodeState) { f.rblnNode.Status.Healthy-- }
		reboots   = func(f *nodeState) { f.upgradePolicy.reboot = true }
		job       = func(f *nodeState) { f.workloads.jobs = []*corev1.Pod{workload("job", "Job", false)} }
		down      = func(f *nodeState) {
			f.node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
		}
		upgraded = func(f *nodeState) {
			loaded("new")(f)
			driverPod("new", true)(f)
			withdrawn(f)
			f.pods[1] = ourPod("smd", rbln.SMD, "new")
			f.pods[1].Status.Conditions = f.pods[0].Status.Conditions
		}
		noSet  = func(f *nodeState) { f.wanted = driver{} }
		edited = func(f *nodeState) { f.wanted.template, f.smd.template = "second", "second" }
		noRoom = func(f *nodeState) {
			f.pods[0].Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse}}
		}
		smdCrashes = func(f *nodeState) {
			f.pods[1].Status.Conditions = nil
			f.pods[1].Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
		}
		foreign = func(version string) change {
			return func(f *nodeState) { loaded("")(f); f.rblnNode.Status.DriverVersion = version }
		}
		noPull    = waitingIn("ImagePullBackOff")
		rebootPod = func(exit int32) change {
			return func(f *nodeState) {
				pod := ourPod("boot", rbln.Reboot, "")
				pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: exit}}}}
				f.pods = append(f.pods, pod)
			}
		}
		plain, shm, daemon = holder("h", "Job", false), holder("shm", "Job", true), holder("d", "DaemonSet", false)
		second             = holder("i", "Job", false)
		waiter             = driverPod("new", false)
	)
	for _, tc := range []struct {
		name          string
		changes       []change
		want, message string
	}{
		{"current", []change{back}, "upgrade-done", ""},
		{"same driver, pod deleted", []change{back, noPod, invalid}, "upgrade-done", ""},
		{"first install", []change{noModule, waiter, slot}, "", ""},
		{"first install of a withdrawn version", []change{noModule, slot}, "cordon-required closed", ""},
		{"host driver", []change{slot, func(f *nodeState) { f.rblnNode.Status.Driver.Source = v1alpha1.DriverFromHost }}, "", ""},
		{"no slot", nil, "upgrade-required queued", "maxParallelUpgrades"},
		{"deleted pod still needs a slot", []change{waiter}, "upgrade-required queued", ""},
		{"slot", []change{slot}, "cordon-required closed", ""},
		{"someone else's module", []change{loaded(""), waiter, slot}, "cordon-required closed", ""},
		{"requested", []change{back, request, slot}, "cordon-required closed", ""},
		{"skipped", []change{slot, skip}, "upgrade-required", skipLabel},
		{"node down", []change{slot, down}, "upgrade-required", "Ready"},
		{"report of an earlier boot", []change{slot, rebooted}, "", ""},
		{"bad selector", []change{slot, func(f *nodeState) { f.upgradePolicy.jobSelector = "a: b" }}, "upgrade-required", "waitForCompletion.podSelector"},
		{"back while waiting", []change{waiter, back}, "upgrade-done delete:new", ""},
		{"RSMD behind", []change{loaded("new"), driverPod("new", true)}, "upgrade-done delete:smd", ""},

		{"bare pod foreseen", []change{slot, plain, holder("b", "", false)}, "upgrade-skipped", "a/b has no controller"},
		{"budget foreseen", []change{slot, plain, budget(0, "h")}, "upgrade-skipped", "budget keep, which allows no eviction"},
		{"two budgets foreseen", []change{slot, plain, budget(1, "h"), budget(1, "h")}, "upgrade-skipped", "remove one"},
		{"refused drain foreseen", []change{slot, reboots, drained("w", "", false)}, "upgrade-skipped", "drain.force"},
		{"job may finish", []change{slot, job, holder("job", "", false)}, "cordon-required closed", ""},
		{"job did not finish", []change{gaveUp, slot, job, holder("job", "", false)}, "upgrade-skipped", "a/job"},
		{"pods unknown before closing", []change{slot, func(f *nodeState) { f.workloads.err = errors.New("denied") }}, "upgrade-required", "denied"},
		{"budget may recover", []change{slot, plain, second, budget(1, "h", "i")}, "cordon-required closed", ""},
		{"budget's pods go first", []change{in(statePodDeletion), plain, second, budget(0, "i")}, "pod-deletion-required closed evict:i", "keep"},
		{"another node may use up the budget", []change{in(statePodDeletion), plain, second, budget(1, "i")}, "pod-deletion-required closed evict:i", ""},
		{"a drain's budget spares the rest", []change{in(stateDrain), plain, drained("w", "Job", false), budget(0, "w")}, "drain-required closed evict:w", ""},
		{"a drain's budget is relaxed", []change{drained("w", "Job", false), budget(0, "w"), failedIn(stateDrain), func(f *nodeState) { f.workloads.budgets = nil }}, "pod-deletion-required closed", ""},
		{"budget runs out of time", []change{in(statePodDeletion), plain, budget(0, "h"), later(time.Hour)}, "upgrade-skipped", "keep"},
		{"budget did not recover", []change{gaveUp, slot, plain, second, budget(1, "h", "i")}, "upgrade-skipped", "1 eviction of the 2"},
		{"one more try on request", []change{gaveUp, request, slot, plain, second, budget(1, "h", "i")}, "cordon-required closed", ""},
		{"budget relaxed", []change{gaveUp, slot, plain, second, budget(2, "h", "i")}, "cordon-required closed", ""},
		{"cause gone, no slot", []change{gaveUp}, "upgrade-required queued", ""},
		{"back while passed over", []change{gaveUp, back, daemon}, "upgrade-done", ""},
		{"failed on a budget", []change{plain, failedIn(statePodDeletion), budget(0, "h")}, "upgrade-skipped", "keep"},

		{"jobs without a limit", []change{in(stateWaitForJobs), job, plain, later(99 * time.Hour)}, "wait-for-jobs-required closed", "a/job"},
		{"jobs past the limit", []change{in(stateWaitForJobs), job, later(time.Hour), func(f *nodeState) { f.upgradePolicy.jobTimeout = time.Minute }}, "pod-deletion-required closed", ""},
		{"holder", []change{in(statePodDeletion), plain}, "pod-deletion-required closed evict:h", "a/h"},
		{"terminating holder", []change{in(statePodDeletion), shm, func(f *nodeState) { f.workloads.holders[0].DeletionTimestamp = &metav1.Time{} }}, "pod-deletion-required closed", "to leave"},
		{"one refusal spares all", []change{in(statePodDeletion), plain, shm}, "upgrade-skipped", "a/shm has an emptyDir"},
		{"emptyDir allowed", []change{in(statePodDeletion), shm, func(f *nodeState) { f.upgradePolicy.evict.emptyDir = true }}, "pod-deletion-required closed evict:shm", ""},
		{"bare pod", []change{in(statePodDeletion), holder("b", "", false)}, "upgrade-skipped", "npuPodDeletion.force"},
		{"bare pod forced", []change{in(statePodDeletion), holder("b", "", false), func(f *nodeState) { f.upgradePolicy.evict.force = true }}, "pod-deletion-required closed evict:b", ""},
		{"DaemonSet holder", []change{in(statePodDeletion), daemon}, "upgrade-skipped", "a/d belongs to DaemonSet x"},
		{"no limit", []change{in(statePodDeletion), later(time.Hour), func(f *nodeState) { f.upgradePolicy.evictTimeout = 0 }}, "pod-deletion-required closed", ""},
		{"host process", []change{in(statePodDeletion)}, "pod-deletion-required closed", "process 42"},
		{"pods unknown", []change{in(statePodDeletion), withdrawn, func(f *nodeState) { f.workloads.err = errors.New("denied") }}, "pod-deletion-required closed", "denied"},
		{"answer to an earlier spec", []change{in(statePodDeletion), withdrawn, stale}, "pod-deletion-required closed", silentAgent},
		{"answer from an earlier boot", []change{in(statePodDeletion), withdrawn, rebooted}, "pod-deletion-required closed", silentAgent},
		{"free, no drain needed", []change{in(statePodDeletion), withdrawn, drained("w", "Job", false)}, "pod-restart-required closed permit:new", ""},
		{"drain before a reboot", []change{in(statePodDeletion), withdrawn, reboots, drained("w", "Job", false)}, "drain-required closed", ""},
		{"drain can do more", []change{in(statePodDeletion), shm, drained("shm", "Job", true), func(f *nodeState) { f.upgradePolicy.drainOptions.emptyDir = true }}, "drain-required closed", ""},
		{"drain", []change{in(stateDrain), plain, drained("w", "Job", false)}, "drain-required closed evict:h evict:w", ""},
		{"drain would not help", []change{in(stateDrain), daemon, drained("w", "Job", false)}, "upgrade-skipped", "a/d"},
		{"drain refused", []change{in(stateDrain), drained("w", "", false), later(time.Hour)}, "upgrade-failed closed", "drain.force"},
		{"to VMs midway", []change{in(statePodDeletion), plain, func(f *nodeState) { f.rblnNode.Spec.Workload = v1alpha1.WorkloadVMPassthrough }}, "", ""},
		{"skipped midway", []change{in(statePodDeletion), plain, skip}, "upgrade-required", ""},
		{"back midway", []change{in(statePodDeletion), plain, back}, "validation-required closed", ""},
		{"failed, nothing more evicted", []change{plain, failedIn(statePodDeletion)}, "upgrade-failed closed", ""},
		{"failed, holder left", []change{plain, failedIn(statePodDeletion), withdrawn, func(f *nodeState) { f.workloads = workloads{} }}, "pod-restart-required closed permit:new", ""},
		{"failed, blocker left", []change{plain, daemon, failedIn(statePodDeletion), func(f *nodeState) { f.workloads.holders = f.workloads.holders[:1] }}, "pod-deletion-required closed", ""},
		{"failed, requested", []change{plain, failedIn(statePodDeletion), request}, "cordon-required closed", ""},
		{"another operator's failure", []change{in(stateFailed)}, "cordon-required closed", ""},

		{"old pod stays while held", []change{in(statePodRestart)}, "pod-restart-required closed permit:new", "process 42"},
		{"old pod goes", []change{in(statePodRestart), withdrawn}, "pod-restart-required closed permit:new delete:old", ""},
		{"RSMD outlasts the old pod", []change{in(statePodRestart), withdrawn, func(f *nodeState) { f.pods[0].DeletionTimestamp = &metav1.Time{} }}, "pod-restart-required closed permit:new", ""},
		{"RSMD goes", []change{in(statePodRestart), withdrawn, waiter}, "pod-restart-required closed permit:new delete:smd", "to become Ready"},
		{"pull failure", []change{in(statePodRestart), noModule, waiter, waitingIn("ImagePullBackOff")}, "upgrade-failed closed permit:new", "ImagePullBackOff"},
		{"no pod comes", []change{in(statePodRestart), noModule, noPod, later(time.Hour)}, "upgrade-failed closed permit:new", "DaemonSet"},
		{"no pod yet", []change{in(statePodRestart), noModule, noPod, later(34 * time.Minute)}, "pod-restart-required closed permit:new", ""},
		{"pod past the policy's limit", []change{restartLimit(60), in(statePodRestart), noModule, waiter, later(62 * time.Second)}, "upgrade-failed closed permit:new", "gave up after 1m0s"},
		{"pod without a limit", []change{restartLimit(0), in(statePodRestart), noModule, waiter, later(99 * time.Hour)}, "pod-restart-required closed permit:new", ""},
		{"back after a crash", []change{failedIn(statePodRestart), withdrawn, noModule, waiter, back}, "pod-restart-required closed permit:old", ""},
		{"failed and skipped", []change{failedIn(statePodRestart), withdrawn, noModule, waiter, back, skip}, "upgrade-failed closed permit:new", ""},
		{"late start is validated", []change{failedIn(statePodRestart), upgraded}, "validation-required closed", ""},
		{"up, with reboot", []change{in(statePodRestart), upgraded, reboots}, "reboot-required closed", ""},
		{"reboot pod", []change{booting(stateReboot), upgraded, reboots}, "reboot-required closed reboot", ""},
		{"reboot pod killed by shutdown", []change{booting(stateRebootValidation), upgraded, reboots, rebootPod(143), later(99 * time.Hour)}, "reboot-validation-required closed", ""},
		{"reboot refused", []change{booting(stateRebootValidation), upgraded, reboots, rebootPod(1)}, "upgrade-failed closed", "could not reboot"},
		{"node stays away", []change{booting(stateRebootValidation), upgraded, reboots, rebooted, down, later(time.Hour), func(f *nodeState) { f.upgradePolicy.rebootTimeout = time.Minute }}, "upgrade-failed closed", "Ready"},
		{"rebooted", []change{booting(stateRebootValidation), upgraded, reboots, rebootPod(0), rebooted}, "reboot-post-required closed delete:boot", ""},
		{"agent stays away", []change{in(stateRebootPost), upgraded, rebooted, later(11 * time.Minute)}, "upgrade-failed closed", silentAgent},
		{"valid", []change{in(stateValidation), upgraded}, "uncordon-required", ""},
		{"not valid", []change{in(stateValidation), upgraded, invalid}, "validation-required closed", "not Validated"},
		{"pod not Ready", []change{in(stateValidation), upgraded, waiter}, "validation-required closed", "Ready"},
		{"chip lost", []change{in(stateValidation), upgraded, lostChip, later(11 * time.Minute)}, "upgrade-failed closed", "7 NPUs are healthy"},
		{"block not yet lifted", []change{in(stateUncordonRequired), upgraded}, "uncordon-required", ""},

		{"off", []change{off}, "", "delete driver pod old"},
		{"off, pod deleted", []change{off, waiter, plain}, "withdrawn permit:new", silentAgent},
		{"off, names holders", []change{off, waiter, in(stateUnlabelled)}, "withdrawn permit:new", "process 42"},
		{"off, chip lost", []change{off, in(stateUnlabelled), upgraded, lostChip}, "withdrawn", "7 NPUs"},
		{"off, valid", []change{off, in(stateUnlabelled), upgraded}, "", ""},
		{"off, back", []change{off, in(stateUnlabelled), waiter, back}, "withdrawn delete:new", ""},
		{"off before the pod goes", []change{off, in(statePodRestart), withdrawn}, "", ""},
		{"off after a failure", []change{off, failedIn(statePodRestart), noModule, waiter}, "", ""},
		{"owner lost", []change{in(statePodRestart), withdrawn, noSet, func(f *nodeState) { delete(f.node.Labels, driverpool.OwnerLabel) }}, "", ""},

		{"no DaemonSet at rest", []change{noSet, slot}, "", ""},
		{"no DaemonSet after the reboot", []change{in(stateRebootPost), noModule, noPod, noSet}, "reboot-post-required closed", "no driver DaemonSet"},
		{"no DaemonSet for too long", []change{in(stateRebootPost), noModule, noPod, noSet, later(11 * time.Minute)}, "upgrade-failed closed", "no driver DaemonSet"},
		{"no DaemonSet, failed", []change{failedIn(stateValidation), upgraded, noSet}, "upgrade-failed closed", ""},
		{"no DaemonSet, nothing evicted", []change{in(statePodDeletion), plain, noSet}, "pod-deletion-required closed", "no driver DaemonSet"},
		{"no DaemonSet, nothing deleted", []change{in(statePodRestart), withdrawn, smdCrashes, edited, noSet}, "pod-restart-required closed permit:new", "no driver DaemonSet"},
		{"no DaemonSet, skipped", []change{in(statePodDeletion), noSet, skip}, "", ""},
		{"no DaemonSet, off", []change{off, in(stateUnlabelled), noModule, noPod, noSet}, "withdrawn permit:new", "no driver DaemonSet"},
		{"no DaemonSet, switched off", []change{off, in(stateRebootPost), noSet}, "", ""},

		{"registry corrected", []change{failedIn(statePodRestart), noModule, waiter, noPull, edited}, "upgrade-failed closed permit:new delete:new", ""},
		{"corrected on a first install", []change{noModule, waiter, noPull, edited}, "delete:new", ""},
		{"corrected while off", []change{off, noModule, waiter, noRoom, edited}, "delete:new", ""},
		{"version corrected while off", []change{off, noModule, driverPod("old", false), noPull, edited}, "delete:old", ""},
		{"RSMD corrected", []change{upgraded, smdCrashes, edited}, "upgrade-done delete:smd", ""},
		{"edit spares working pods", []change{upgraded, edited}, "upgrade-done", ""},
		{"edit spares a starting pod", []change{noModule, waiter, edited, func(f *nodeState) {
			f.pods[0].Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: maxRestarts}}
		}}, "", ""},
		{"edit changes no loaded driver", []change{off, driverPod("old", false), noPull, edited}, "", "delete driver pod old"},
		{"edit changes no skipped driver", []change{skip, noModule, driverPod("old", false), noPull, edited}, "upgrade-required", skipLabel},

		{"module to adopt", []change{foreign("new"), waiter, slot}, "upgrade-done", ""},
		{"module to adopt, off", []change{off, foreign("new"), waiter}, "", ""},
		{"module of another version", []change{foreign("old"), waiter, slot}, "cordon-required closed", ""},

		{"refused drain spares holders", []change{in(statePodDeletion), plain, reboots, drained("w", "Job", true)}, "upgrade-skipped", ""},
		{"refused drain keeps sparing them", []change{in(stateDrain), plain, reboots, drained("w", "Job", true)}, "upgrade-skipped", "a/w has an emptyDir"},
		{"holders before the drain", []change{in(statePodDeletion), plain, reboots, drained("w", "Job", false)}, "pod-deletion-required closed evict:h", ""},

		{"RSMD crashes", []change{in(stateValidation), upgraded, smdCrashes, later(11 * time.Minute)}, "upgrade-failed closed", "CrashLoopBackOff"},
		{"RSMD missing", []change{in(stateValidation), upgraded, func(f *nodeState) { f.pods = f.pods[:1] }}, "validation-required closed", "RSMD"},
		{"old RSMD makes way", []change{in(stateValidation), upgraded, func(f *nodeState) { f.pods[1].Annotations[driverpool.VersionAnnotation] = "old" }}, "validation-required closed delete:smd", "RSMD"},
		{"RSMD turned off", []change{failedIn(stateValidation), upgraded, smdCrashes, func(f *nodeState) { f.node.Labels[driverpool.DeploySMDLabel] = "false" }}, "uncordon-required", ""},
		{"RSMD is for another version", []change{in(stateValidation), upgraded, smdCrashes, func(f *nodeState) { f.smd.version = "newer" }}, "uncordon-required", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f := serving()
			for _, apply := range tc.changes {
				apply(f)
			}
			p := decide(f)
			if got := summary(p); got != tc.want || !strings.Contains(p.progress.message, tc.message) {
				t.Errorf("%q saying %q, want %q saying %q", got, p.progress.message, tc.want, tc.message)
			}
			if got := progressOf(map[string]string{stateLabel: string(p.progress.state)}, p.progress.annotations()); got != p.progress {
				t.Errorf("%+v is read back as %+v", p.progress, got)
			}
		})
	}
}

func TestAnImageThatCannotStartOverItsModule(t *testing.T) {
	f := serving()
	f.upgradePolicy.auto, f.wanted, f.smd = false, driver{"old", "old", "first"}, driver{"", "old", "first"}
	expect := func(when, want string) {
		t.Helper()
		p := decide(f)
		if got := summary(p); got != want {
			t.Errorf("when %s, the plan is %q, want %q", when, got, want)
		}
		f.node.Annotations, f.rblnNode.Spec = p.progress.annotations(), p.spec(f)
	}
	driverPod("old", false)(f)
	waitingIn("CrashLoopBackOff")(f)
	last := &corev1.ContainerStateTerminated{ExitCode: 1}
	f.pods[0].Status.ContainerStatuses[0].LastTerminationState.Terminated = last
	expect("the image itself fails", "")
	last.ExitCode = driverpool.ReloadExitCode
	expect("the container refuses to start", "delete:old")

	driverPod("old", false)(f)
	f.rblnNode.Status.Driver.NeedsReload = true
	expect("the next pod's init step waits", "withdrawn permit:old")
	f.rblnNode.Status.Conditions[1].Status = metav1.ConditionTrue
	expect("the holders have gone", "withdrawn permit:old delete:smd")
}

func TestAnotherWithdrawalIsLeftAlone(t *testing.T) {
	f := serving()
	f.rblnNode.Spec.Withdrawal = "maintenance"
	for _, p := range []plan{{withdraw: true}, {}} {
		if got := p.spec(f).Withdrawal; got != "maintenance" {
			t.Errorf("withdraw=%t made it %q", p.withdraw, got)
		}
	}
}

func TestSlots(t *testing.T) {
	s := newSlots(nil)
	s.set("failed", true)
	var granted atomic.Int32
	var workers sync.WaitGroup
	for i := range 100 {
		workers.Go(func() {
			if s.take(fmt.Sprint(i), 3) {
				granted.Add(1)
			}
		})
	}
	workers.Wait()
	if _, woken := s.next(3); granted.Load() != 2 || woken {
		t.Fatalf("granted %d of 2 free slots; woke another: %t", granted.Load(), woken)
	}
	s.set("failed", false)
	if node, woken := s.next(3); !woken || !s.take(node, 3) {
		t.Error("a freed slot was not passed on")
	}
}

func TestWaitForABudgetLeavesTheOtherPodsTheirTime(t *testing.T) {
	n := serving()
	for _, change := range []change{in(statePodDeletion), holder("h", "Job", false), holder("i", "Job", false), budget(0, "i")} {
		change(n)
	}
	decideAfter := func(wait time.Duration) string {
		later(wait)(n)
		p := decide(n)
		n.node.Labels[stateLabel], n.node.Annotations = string(p.progress.state), p.progress.annotations()
		return summary(p)
	}
	almostTheLimit := n.upgradePolicy.evictTimeout - time.Second
	decideAfter(almostTheLimit)
	n.workloads.holders, n.workloads.budgets = n.workloads.holders[:1], nil // The budget has let its pod go.
	decideAfter(0)
	if got := decideAfter(almostTheLimit); got != "pod-deletion-required closed evict:h" {
		t.Errorf("within the other pod's time, the plan is %q", got)
	}
	budget(0, "h")(n)
	decideAfter(0)
	n.workloads.budgets = nil // A second wait gains no time.
	decideAfter(0)
	if got := decideAfter(time.Minute); got != "upgrade-failed closed" {
		t.Errorf("after the other pod's time, the plan is %q", got)
	}
}
