package why

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/preempt"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/shape"
)

const attribute = `device.attributes["npu.rebellions.ai"].`

func TestExplain(t *testing.T) {
	refusal := &corev1.ContainerStateTerminated{
		Reason: "StartError", Message: "error running createRuntime hook #0: stderr: " + rbln.HookRefusal + "npu-1 is dead\n: unknown",
	}
	taint := func(key string) corev1.Taint { return corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule} }
	waiting := func(reason, message string) []corev1.ContainerStatus {
		return []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}}}
	}
	for name, test := range map[string]struct {
		arrange func(*world)
		reason  Reason
		says    []string
	}{
		"count one chip short": {func(w *world) { w.dra("a", 32).hold(5); w.claim(count(32)) },
			TooFewFree, []string{"needs 32, and node a has 31 free of 32", "npu-5: held by claim other/holder"}},
		"preempting": {func(w *world) {
			w.dra("a", 4).hold(0)
			w.claim(count(4))
			w.pod.Status.Conditions = []corev1.PodCondition{{Type: preempt.Condition, Reason: preempt.Evicting, Message: "Node a is reserved."}}
		}, Preempting, []string{"Node a is reserved."}},
		"preemption is blocked": {func(w *world) {
			w.dra("a", 4).hold(0)
			w.claim(count(4))
			w.pod.Status.Conditions = []corev1.PodCondition{{Type: preempt.Condition, Reason: preempt.Blocked, Message: "A budget is in the way."}}
		}, TooFewFree, []string{"A budget is in the way."}},
		"never preempts": {func(w *world) {
			w.dra("a", 4).hold(0)
			w.claim(count(4))
			w.pod.Spec.Priority, w.pod.Spec.PreemptionPolicy = new(int32(1)), new(corev1.PreemptNever)
		}, TooFewFree, []string{"because its preemptionPolicy is Never"}},
		"reserved for another": {func(w *world) {
			w.dra("a", 4).node.Spec.Taints = []corev1.Taint{taint(rbln.ReservedTaint)}
			w.claim(count(1))
		}, NodeTaint, []string{"reserved for a pod that has preempted"}},
		"nearest node": {func(w *world) { w.dra("a", 4).hold(0, 1, 2); w.dra("b", 4).hold(0); w.dra("c", 2); w.claim(count(4)) },
			TooFewFree, []string{"node b has 3 free", "TooFewFree on 1 more"}},
		"two claims compete": {func(w *world) { w.dra("a", 4).hold(0); w.claim(count(2)); w.claim(count(2)) }, TooFewFree, []string{"needs 4"}},
		"larger than a node": {func(w *world) { w.dra("a", 4); w.claim(count(1 << 40)) }, TooFewFree, []string{"has only 4", "The scheduler says:\n  no room"}},
		"all devices": {func(w *world) {
			w.dra("a", 4).hold(1)
			w.claim(count(0)).Requests[0].Exactly.AllocationMode = resourcev1.DeviceAllocationModeAll
		}, TooFewFree, []string{"needs 4"}},
		"admin access ignores holders": {func(w *world) {
			w.dra("a", 2).hold(0, 1)
			w.claim(count(2)).Requests[0].Exactly.AdminAccess = new(true)
		}, Scheduler, []string{"enough free"}},
		"second alternative fits": {func(w *world) {
			w.dra("a", 4).hold(0)
			w.claim(resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{{Name: "npus", FirstAvailable: []resourcev1.DeviceSubRequest{
				{Name: "four", DeviceClassName: rbln.DRADriver, Count: 4}, {Name: "two", DeviceClassName: rbln.DRADriver, Count: 2},
			}}}})
		}, Scheduler, []string{"The scheduler says: no room", "enough free"}},
		"broken blocks": {func(w *world) { w.dra("a", 16).hold(1, 2, 3, 9).fault(12); w.claim(shape.Shape{NPUs: 8}.Claim()) },
			NoWholeBlock, []string{"has 11 free", "block8 = 1) lacks 2 NPUs:\n  npu-9: held by claim other/holder\n  npu-12: it is being reset\n\n"}},
		"same place held in each block": {func(w *world) { w.dra("a", 8).hold(1, 5); w.claim(shape.Shape{NPUs: 4}.Claim()) },
			NoWholeBlock, []string{"has 6 free", "npu-1: held"}},
		"no whole card": {func(w *world) {
			w.dra("a", 8).hold(0, 1, 7)
			w.claim(count(4)).Constraints = []resourcev1.DeviceConstraint{{MatchAttribute: new(resourcev1.FullyQualifiedName(rbln.DRADriver + "/sid"))}}
		}, NoWholeBlock, []string{`"card-1"`, "npu-7: held"}},
		"no such block": {func(w *world) {
			w.dra("a", 8)
			w.claim(count(8)).Constraints = []resourcev1.DeviceConstraint{{MatchAttribute: new(resourcev1.FullyQualifiedName(rbln.DRADriver + "/sid"))}}
		}, NoWholeBlock, []string{"free or not"}},
		"too many combinations": {func(w *world) {
			w.dra("a", 32).hold(0, 3, 4, 7)
			for range 13 {
				w.claim(shape.Shape{NPUs: 2}.Claim())
			}
		}, Scheduler, []string{"too many combinations"}},
		"selector typo beside an upgrade": {func(w *world) {
			w.dra("a", 4).withdraw()
			w.dra("b", 4)
			w.claim(count(1, attribute+`product == "CA25"`))
		},
			SelectorMatchesNothing, []string{`have product "RBLN-CA25"`}},
		"selector on the whole map": {func(w *world) {
			w.dra("a", 4)
			w.claim(count(2, `device.attributes["npu.rebellions.ai"]["posi" + "tion"] == 0`))
		}, TooFewFree, []string{"has only 1"}},
		"selector error": {func(w *world) { w.dra("a", 4); w.claim(count(1, attribute+"nope == 1")) }, SelectorError, []string{"no such key: nope"}},
		"node selector": {func(w *world) {
			w.plugin("a", 4)
			w.limit(rbln.Resource, 1)
			w.pod.Spec.NodeSelector = map[string]string{config.PresentLabel: "yes"}
		},
			NodeSelectorMismatch, []string{"npu.present=yes", "Node a has rebellions.ai/npu.present=true"}},
		"container on a VM node": {func(w *world) { w.sandbox("a", 4); w.limit(rbln.Resource, 1) }, ResourceNotOffered, []string{"keeps its NPUs for VMs"}},
		"VM on a container node": {func(w *world) { w.plugin("a", 4); w.limit(wholeForVM, 1) }, ResourceNotOffered, []string{"config=vm-passthrough"}},
		"VM that fits":           {func(w *world) { w.plugin("a", 4); w.sandbox("b", 4); w.limit(wholeForVM, 4) }, Scheduler, []string{"Node b has enough"}},
		"VM by the other route": {func(w *world) {
			w.plugin("a", 4)
			w.dra("b", 4).rblnNode.Spec.Workload = v1alpha1.WorkloadVMPassthrough
			w.limit(wholeForVM, 1)
		}, LimitsNotMapped, []string{"vfio-npu.rebellions.ai"}},
		"claim on a sandbox node": {func(w *world) { w.sandbox("a", 4); w.claim(count(1)) }, ClaimsNotServed, []string{"sandbox device plugin"}},
		"withdrawn VM node has no NPU for a container": {func(w *world) {
			s := w.dra("a", 4)
			s.rblnNode.Spec.Workload, s.slice.Spec.Devices = v1alpha1.WorkloadVMPassthrough, nil
			w.claim(count(1))
		}, SelectorMatchesNothing, nil},
		"virtual functions are no whole NPUs": {func(w *world) {
			capacity := w.plugin("a", 5).node.Status.Capacity
			capacity[rbln.Resource], capacity[rbln.Resource+"-vf4"] = amount(1), amount(4)
			w.limit(rbln.Resource, 2)
		}, TooFewFree, []string{"has only 1"}},
		"selector on a boolean": {func(w *world) {
			for i, device := range w.dra("a", 4).slice.Spec.Devices {
				device.Attributes["vf"] = resourcev1.DeviceAttribute{BoolValue: new(i == 0)}
			}
			w.claim(count(2, attribute+"vf"))
		}, TooFewFree, []string{"has only 1"}},
		"node taint": {func(w *world) { w.dra("a", 4).node.Spec.Taints = []corev1.Taint{taint("team")}; w.claim(count(1)) },
			NodeTaint, []string{"team:NoSchedule", "kubectl taint node a team-"}},
		"tolerated taint": {func(w *world) {
			w.dra("a", 4).node.Spec.Taints = []corev1.Taint{taint("team")}
			w.claim(count(1))
			w.pod.Spec.Tolerations = []corev1.Toleration{{Key: "team", Operator: corev1.TolerationOpExists}}
		}, Scheduler, nil},
		"cordon": {func(w *world) { w.plugin("a", 4).node.Spec.Unschedulable = true; w.limit(rbln.Resource, 1) }, NodeTaint, []string{"kubectl uncordon a"}},
		"a tolerated cordon": {func(w *world) {
			s := w.plugin("a", 4)
			s.node.Spec.Unschedulable, s.rblnNode.Spec.Cordoned, s.rblnNode.Status.Free = true, true, 0
			w.limit(rbln.Resource, 1)
			w.pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}, Scheduler, []string{"has enough free NPUs"}},
		"an init container's surplus": {func(w *world) {
			status := &w.plugin("a", 4).rblnNode.Status
			status.Free, status.Devices[3].BookedFor = 3, "other/warm"
			w.limit(rbln.Resource, 4)
		}, TooFewFree, []string{"3 free of 4", "npu-3: held by pod other/warm"}},
		"device taint": {func(w *world) {
			w.dra("a", 2).slice.Spec.Devices[1].Taints = []resourcev1.DeviceTaint{{Key: "burn-in", Effect: resourcev1.DeviceTaintEffectNoSchedule}}
			w.claim(count(2))
		}, DeviceTaint, []string{"npu-1: device taint burn-in"}},
		"a fault's taint is not to be tolerated": {func(w *world) {
			w.dra("a", 2).slice.Spec.Devices[1].Taints = []resourcev1.DeviceTaint{{Key: rbln.UnhealthyTaint, Effect: resourcev1.DeviceTaintEffectNoSchedule}}
			w.claim(count(2))
		}, TooFewFree, []string{rbln.UnhealthyTaint}},
		"upgrade": {func(w *world) { w.dra("a", 8).withdraw(); w.claim(shape.Shape{NPUs: 8, Family: "atom"}.Claim()) }, UpgradeInProgress, nil},
		"failed upgrade": {func(w *world) {
			node := w.plugin("a", 4).node
			node.Spec.Taints, node.Labels[config.UpgradeStateLabel] = []corev1.Taint{taint(config.UpgradeTaint)}, "upgrade-failed"
			node.Annotations = map[string]string{config.UpgradeTaint + "-message": "crash loop"}
			w.limit(rbln.Resource, 1)
		}, UpgradeInProgress, []string{"has failed", "crash loop"}},
		"node not ready": {func(w *world) {
			w.dra("a", 1).fault(0).rblnNode.Status.Conditions = []metav1.Condition{{Type: v1alpha1.NodeReady, Status: metav1.ConditionFalse, Reason: "SMIFailed"}}
			w.claim(count(1))
		}, NodeNotReady, []string{"SMIFailed"}},
		"limits not mapped": {func(w *world) { w.dra("a", 4); w.limit(rbln.Resource, 1) }, LimitsNotMapped, []string{"admissionWebhook.enabled"}},
		"converted limits": {func(w *world) {
			w.dra("a", 8).hold(1, 5)
			w.convertedLimit(3)
			w.dra("b", 4).hold(0, 2, 3)
		}, Scheduler, []string{"Its limits (main: rebellions.ai/npu=3) have become a claim", "Node a has enough"}},
		"converted limits without a block": {func(w *world) { w.dra("a", 8).hold(1, 5); w.convertedLimit(4) }, NoWholeBlock, []string{"npu.placement: any"}},
		"limits mapped": {func(w *world) {
			w.class.Spec.ExtendedResourceName = new(rbln.Resource)
			w.dra("a", 2).hold(0)
			w.limit(rbln.Resource, 2)
		}, TooFewFree, []string{"1 free of 2"}},
		"other resource name": {func(w *world) { w.plugin("a", 4); w.limit("rebellions.ai/ATOM", 1) }, ResourceNotOffered, []string{"offers rebellions.ai/npu"}},
		"booked before the agent knows": {func(w *world) {
			w.plugin("a", 4)
			w.limit(rbln.Resource, 3)
			other := w.pod.DeepCopy()
			other.Name, other.Spec.NodeName = "puller", "a"
			w.objects = append(w.objects, other)
		}, TooFewFree, []string{"1 free of 4", "pod team/puller"}},
		"claim allocated elsewhere": {func(w *world) {
			w.dra("a", 4)
			w.claim(count(1))
			w.objects[len(w.objects)-1].(*resourcev1.ResourceClaim).Status.Allocation = allocation("gone", 0)
		}, ClaimElsewhere, nil},
		"no nodes": {func(w *world) { w.limit(rbln.Resource, 1) }, NoNPUNodes, nil},
		"quota": {func(w *world) {
			w.pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "npus", ResourceClaimTemplateName: new("t")}}
			w.objects = append(w.objects, &resourcev1.ResourceClaimTemplate{ObjectMeta: named("t")})
			w.event("FailedResourceClaimCreation", "exceeded quota: npus")
		}, QuotaExceeded, []string{"exceeded quota: npus"}},
		"quota refuses the pod": {func(w *world) {
			w.pod.Name = "another"
			w.event("FailedCreate", "exceeded quota: npus").InvolvedObject = corev1.ObjectReference{Kind: "ReplicaSet", Name: "job-5d9c"}
		}, QuotaExceeded, []string{"ReplicaSet job-5d9c"}},
		"another driver's claim": {func(w *world) {
			w.objects = append(w.objects, &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "nic"}})
			w.claim(count(1)).Requests[0].Exactly.DeviceClassName = "nic"
		}, NoNPURequested, nil},
		"failed prepare, with control characters": {func(w *world) {
			w.boundClaim()
			w.event("FailedPrepareDynamicResources", "no\x1b[2J\r\ngroup\u009b\u202e!")
		}, PrepareFailed, []string{"  no [2J group !\n"}},
		"a start that the hook refused": {func(w *world) {
			w.boundClaim()
			w.pod.Status.ContainerStatuses = waiting("CrashLoopBackOff", "back-off 10s")
			w.pod.Status.ContainerStatuses[0].LastTerminationState.Terminated = refusal
		}, PrepareFailed, []string{"refused to start", "  npu-1 is dead\n", "keeps trying"}},
		"a volume in the way of the driver's files": {func(w *world) {
			w.boundClaim()
			mounts := []corev1.VolumeMount{{Name: "libs", MountPath: "/usr/local/lib", ReadOnly: true}}
			w.pod.Spec.Containers = []corev1.Container{{Name: "main", VolumeMounts: mounts}}
			w.pod.Status.ContainerStatuses = waiting("RunContainerError",
				`error mounting "/usr/lib/librbln-ml.so" to rootfs at "/usr/local/lib/rbln/librbln-ml.so": read-only file system`)
			w.pod.Status.ContainerStatuses[0].Name = "main"
		}, PrepareFailed, []string{"the volume libs at /usr/local/lib", "read-only file system"}},
		"a refusal that ended the pod": {func(w *world) {
			w.pod.Status.Phase = corev1.PodFailed
			w.pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: refusal}}}
		}, PrepareFailed, []string{"npu-1 is dead", "create the pod anew"}},
		"a refusal that has passed": {func(w *world) {
			running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
			w.pod.Status.Phase = corev1.PodRunning
			w.pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: running, LastTerminationState: corev1.ContainerState{Terminated: refusal}}}
		}, NotWaiting, nil},
		"a CDI spec that the agent took away": {func(w *world) {
			w.boundClaim()
			w.pod.Status.ContainerStatuses = waiting("CreateContainerError", "unresolvable CDI devices")
			w.event("NPUUnavailable", "the group is lost")
		}, PrepareFailed, []string{"the group is lost"}},
		"a namesake's failure": {func(w *world) {
			w.boundClaim()
			w.event("FailedPrepareDynamicResources", "old").InvolvedObject.UID = "former"
		}, Starting, nil},
		"a failure that has passed": {func(w *world) {
			w.boundClaim()
			w.event("FailedPrepareDynamicResources", "old")
			w.pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionTrue}}
			w.pod.Status.ContainerStatuses = waiting("ImagePullBackOff", "")
		}, Starting, []string{"ImagePullBackOff"}},
		"past the scheduler": {func(w *world) { w.claim(count(1)); w.pod.Spec.NodeName = "a" }, PrepareFailed, []string{"spec.nodeName"}},
		"refused by the kubelet": {func(w *world) {
			w.pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "UnexpectedAdmissionError", Message: "none healthy"}
		},
			Rejected, []string{"none healthy"}},
		"gated": {func(w *world) {
			w.limit(rbln.Resource, 1)
			w.pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "queue"}}
		}, Gated, []string{"queue"}},
		"nominated by the scheduler": {func(w *world) { w.limit(rbln.Resource, 1); w.pod.Status.NominatedNodeName = "a" }, Preempting, nil},
		"without others' claims or slices": {func(w *world) {
			w.dra("a", 8).hold(1, 6)
			w.claim(shape.Shape{NPUs: 4}.Claim())
			w.forbidden = "ResourceClaimList ResourceSliceList DeviceClassList"
		}, NoWholeBlock, []string{"npu-1: held by claim other/holder", "ResourceSlices: you may not", "ResourceClaims of all namespaces: you may not"}},
		"without RBLNNodes": {func(w *world) { w.dra("a", 2).hold(1); w.claim(count(2)); w.forbidden = "RBLNNodeList" }, TooFewFree, []string{"RBLNNodes: you may not"}},
		"without nodes":     {func(w *world) { w.dra("a", 2); w.claim(count(4)); w.forbidden = "NodeList" }, Scheduler, []string{"no room", "  Nodes: you may not"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			test.arrange(w)
			answer, err := Explain(t.Context(), w, "team", "job")
			text := answer.Text(true)
			if err != nil {
				t.Fatal(err)
			}
			if answer.Reason != test.reason {
				t.Errorf("the reason is %s, want %s:\n%s", answer.Reason, test.reason, text)
			}
			for _, want := range test.says {
				if !strings.Contains(text, want) {
					t.Errorf("%q is missing from:\n%s", want, text)
				}
			}
		})
	}
}

func TestNoSuchPod(t *testing.T) {
	if _, err := Explain(t.Context(), newWorld(), "team", "absent"); err == nil || !strings.Contains(err.Error(), `no pod "absent" in namespace "team"`) {
		t.Errorf("the error is %v", err)
	}
}

func TestMatchAgreesWithExhaustiveSearch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const chips = 6
		p, from := &matcher{chips: make([]*chip, chips)}, choices{}
		var slots [][]int
		for range rapid.IntRange(1, 3).Draw(t, "wishes") {
			need, candidates := rapid.IntRange(1, 3).Draw(t, "need"), rapid.SliceOfDistinct(rapid.IntRange(0, chips-1), rapid.ID).Draw(t, "candidates")
			p.nodeRequests, from = append(p.nodeRequests, nodeRequest{request: &request{}, need: need}), append(from, candidates)
			for range need {
				slots = append(slots, candidates)
			}
		}
		var most func(slot, taken int) int
		most = func(slot, taken int) int {
			if slot == len(slots) {
				return 0
			}
			best := most(slot+1, taken)
			for _, c := range slots[slot] {
				if taken&(1<<c) == 0 {
					best = max(best, 1+most(slot+1, taken|1<<c))
				}
			}
			return best
		}
		if got, want := p.match(from), most(0, 0); got != want {
			t.Fatalf("matched %d, want %d", got, want)
		}
	})
}

// BenchmarkThousandNodes has two chips held on every node, and leaves out the API server's share.
func BenchmarkThousandNodes(b *testing.B) {
	for name, claim := range map[string]resourcev1.DeviceClaim{"count-32": count(32), "shape-32": shape.Shape{NPUs: 32}.Claim(), "shape-16": shape.Shape{NPUs: 16}.Claim()} {
		b.Run(name, func(b *testing.B) {
			w := newWorld()
			for i := range 1000 {
				w.dra(fmt.Sprint("node-", i), 32).hold(i%16, 31)
			}
			w.claim(claim)
			for b.Loop() {
				if answer, err := Explain(b.Context(), w, "team", "job"); err != nil || len(answer.Others) != 1 || answer.Others[0].Nodes != 999 {
					b.Fatal(answer, err)
				}
			}
		})
	}
}

func amount(n int) resource.Quantity { return *resource.NewQuantity(int64(n), resource.DecimalSI) }
