package driverpool

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
)

const ubuntuPool = "atom-ubuntu22.04-6.8.0-90-generic"

var ubuntu = platform{"atom", "ubuntu", "22.04", "6.8.0-90-generic", ""}

func pairs(list ...string) map[string]string {
	all := map[string]string{}
	for _, pair := range list {
		key, value, _ := strings.Cut(pair, "=")
		all[key] = value
	}
	return all
}

func newDriver(name string, selector ...string) v1alpha1.RBLNDriver {
	return v1alpha1.RBLNDriver{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name)},
		Spec: v1alpha1.RBLNDriverSpec{
			Registry: "registry.test", Image: "rebellions/rbln-driver", Version: "3.2.2", NodeSelector: pairs(selector...),
			SMD: v1alpha1.SMD{Registry: "registry.test", Image: "rebellions/rbln-smd"},
		},
	}
}

// world is one bare Ubuntu node whose agent has reported, and a default driver.
type world struct {
	workload v1alpha1.Workload
	node     corev1.Node
	status   v1alpha1.RBLNNodeStatus
	drivers  []v1alpha1.RBLNDriver
	taken    bool
}

func newWorld() *world {
	w := &world{drivers: []v1alpha1.RBLNDriver{newDriver("default")}}
	w.node.Labels, w.node.Annotations = pairs("rebellions.ai/npu.present=true", config.CountLabel+"=4"), pairs()
	w.node.Status.NodeInfo = corev1.NodeSystemInfo{BootID: "b1", KernelVersion: ubuntu.Kernel}
	w.status = v1alpha1.RBLNNodeStatus{
		BootID: "b1", NPUs: 4, Family: "atom", OS: v1alpha1.NodeOS{ID: "ubuntu", VersionID: "22.04"}, Driver: v1alpha1.NodeDriver{Source: v1alpha1.DriverFromNowhere},
	}
	return w
}

// settle writes a decision to the node.
func (w *world) settle() assignment {
	a := assign(&w.node, &v1alpha1.RBLNNode{Spec: v1alpha1.RBLNNodeSpec{Workload: w.workload}, Status: w.status}, w.drivers, &v1beta1.RDS{}, func(string, string, platform) bool { return w.taken })
	for key, value := range a.labels {
		if w.node.Labels[key] = value; value == "" {
			delete(w.node.Labels, key)
		}
	}
	encoded, _ := json.Marshal(a.record)
	w.node.Annotations[recordAnnotation] = string(encoded)
	return a
}

func TestAssign(t *testing.T) {
	type step = func(*world)
	label := func(key, value string) step { return func(w *world) { w.node.Labels[key] = value } }
	unlabel := func(key string) step { return func(w *world) { delete(w.node.Labels, key) } }
	add := func(name string, selector ...string) step {
		return func(w *world) { w.drivers = append(w.drivers, newDriver(name, selector...)) }
	}
	settle := func(w *world) { w.settle() }
	host := func(w *world) { w.status.Driver.Source = v1alpha1.DriverFromHost }
	noReport := func(w *world) { w.status = v1alpha1.RBLNNodeStatus{} }
	reboot := func(w *world) { w.node.Status.NodeInfo = corev1.NodeSystemInfo{BootID: "b2", KernelVersion: "6.1.0+"} }
	rblnNode := func(w *world) { w.status.BootID = "b2" }
	stale := func(w *world) {
		w.node.Labels[OwnerLabel], w.node.Labels[NodePoolLabel] = "b", "old"
		w.node.Annotations[recordAnnotation] = `{"owner":"earlier","platform":{"family":"atom","os":"old","osVersion":"1","kernel":"1"}}`
	}
	const vms = v1alpha1.WorkloadVMPassthrough
	ask := func(workload v1alpha1.Workload) step { return func(w *world) { w.workload = workload } }
	serve := func(workload v1alpha1.Workload) step { return func(w *world) { w.status.Workload = workload } }
	const plain = "true true default " + ubuntuPool

	for _, tc := range []struct {
		name  string
		steps []step
		// want lists the two deploy labels, the owner and the pool.
		want, problem string
	}{
		{name: "bare node", want: plain},
		{name: "no drivers", steps: []step{func(w *world) { w.drivers = nil }, stale}, want: "- - - -"},
		{name: "no NPU", steps: []step{settle, label("rebellions.ai/npu.present", "false")}, want: "- - - -"},
		{name: "host driver", steps: []step{settle, host}, want: "pre-installed - - -"},
		{name: "host driver, rebooting", steps: []step{host, settle, reboot}, want: "pre-installed - - -"},
		{name: "host driver removed", steps: []step{host, settle, func(w *world) { w.status.Driver.Source = v1alpha1.DriverFromNowhere }}, want: plain},
		{name: "pre-installed by hand", steps: []step{label(deployDriverLabel, config.PreInstalled)}, want: "pre-installed - - -"},
		{name: "new VM node", steps: []step{ask(vms)}, want: "- - - -"},
		{name: "to VMs, the agent has yet to agree", steps: []step{settle, ask(vms)}, want: plain},
		{name: "to VMs, with a holder and no record", steps: []step{ask(vms), func(w *world) { w.status.Holders = []v1alpha1.Holder{{}} }}, want: plain},
		{name: "changed to VMs", steps: []step{settle, ask(vms), serve(vms)}, want: "- - - -"},
		{name: "from VMs, which still run", steps: []step{ask("container"), serve(vms)}, want: "- - - -"},
		{name: "back from VMs", steps: []step{settle, serve(vms), settle, serve("container")}, want: plain},
		{name: "skipped", steps: []step{settle, label(config.SkipLabel, "true")}, want: "- - - -"},
		{name: "skip keeps a user's value", steps: []step{label(DeploySMDLabel, "false"), label(config.SkipLabel, "true")}, want: "- false - -"},
		{name: "driver off", steps: []step{settle, label(deployDriverLabel, "false")}, want: "false true - -"},
		{name: "driver off beside a host driver", steps: []step{host, label(deployDriverLabel, "false")}, want: "false - - -"},
		{name: "RSMD off", steps: []step{label(DeploySMDLabel, "false")}, want: "true false default " + ubuntuPool},
		{name: "not reported yet", steps: []step{noReport, stale}, want: "- - - -", problem: "has not reported"},
		{name: "report not in the labels yet", steps: []step{unlabel(config.CountLabel)}, want: "- - - -", problem: "has not reported"},

		{name: "NFD and a hand-set family", want: "true true default custom-rhel9.4-5.14.0-427.el9.4", steps: []step{
			label(config.FamilyLabel, "Custom"), label(osLabel, "rhel"), label(osVersionLabel, "9.4"), label(kernelVersionLabel, "5.14.0-427.el9_4.x86_64"),
		}},
		{name: "NFD blinks", steps: []step{label(kernelVersionLabel, "5.15"), settle, unlabel(kernelVersionLabel)}, want: "true true default atom-ubuntu22.04-5.15"},
		{name: "NFD gone and rebooted", steps: []step{label(kernelVersionLabel, "5.15"), settle, unlabel(kernelVersionLabel), reboot, rblnNode}, want: "true true default atom-ubuntu22.04-6.1.0"},
		{name: "report and labels lost", steps: []step{settle, noReport, func(w *world) { w.node.Labels = pairs() }}, want: plain},
		{name: "rebooted, not reported", steps: []step{settle, reboot}, want: plain},
		{name: "unknown family", steps: []step{func(w *world) { w.status.Family = "" }}, want: "true true default -", problem: "set the label " + config.FamilyLabel},
		{name: "family is a path", steps: []step{func(w *world) { w.status.Family = "../x" }}, want: "true true default -", problem: "cannot be part of"},
		{name: "OS turns bad", steps: []step{settle, func(w *world) { w.status.OS.ID = "a@sha256:0" }}, want: plain, problem: "cannot be part of"},
		{name: "bad kernel", steps: []step{func(w *world) { w.node.Status.NodeInfo.KernelVersion = "6 /x" }}, want: "true true default -", problem: "kernel"},
		{name: "bad record", want: "true true default -", problem: "has not reported", steps: []step{noReport, func(w *world) {
			w.node.Annotations[recordAnnotation] = `{"owner":"uid-default","platform":{"family":"a/b","os":"x","osVersion":"1","kernel":"1"}}`
		}}},
		{name: "pool's name taken, then free", steps: []step{func(w *world) { w.taken = true }, settle, func(w *world) { w.taken = false }}, want: "true true default " + ubuntu.uniquePoolName()},

		{name: "more specific", steps: []step{settle, label("x", "1"), label("y", "1"), add("a", "x=1"), add("b", "x=1", "y=1")}, want: "true true b " + ubuntuPool},
		{name: "more keys is not enough", steps: []step{label("x", "1"), label("y", "1"), label("z", "1"), add("a", "x=1"), add("b", "y=1", "z=1")}, want: "true true - -"},
		{name: "a tie keeps the owner", steps: []step{settle, add("b")}, want: plain},
		{name: "a tie ignores stale labels", steps: []step{stale, add("b")}, want: "true true - -"},
		{name: "stale labels", steps: []step{stale, label(deployDriverLabel, "paused-for-driver-upgrade"), label(DeploySMDLabel, "paused-for-driver-upgrade")}, want: plain},
		{name: "reserved key", steps: []step{settle, add("a", deployDriverLabel+"=true")}, want: plain},
		{name: "long name", steps: []step{add(strings.Repeat("a", 64))}, want: plain},
		{name: "owner turns invalid", want: "true true a " + ubuntuPool, steps: []step{
			label("x", "1"), add("a", "x=1"), settle, func(w *world) { w.drivers[1].Spec.NodeSelector[OwnerLabel] = "z" },
		}},
		{name: "owner being deleted", steps: []step{label("x", "1"), add("a", "x=1"), settle, func(w *world) { w.drivers[1].DeletionTimestamp = new(metav1.Now()) }}, want: plain},
		{name: "user's label removed", steps: []step{label("x", "1"), add("a", "x=1"), settle, unlabel("x")}, want: plain},
		{name: "selected NFD label blinks", steps: []step{label(nfdPrefix+"x", "1"), add("a", nfdPrefix+"x=1"), settle, unlabel(nfdPrefix + "x")}, want: "true true a " + ubuntuPool},
		{name: "selected NFD feature is gone", steps: []step{label(nfdPrefix+"x", "1"), label(osLabel, "ubuntu"), add("a", nfdPrefix+"x=1"), settle, unlabel(nfdPrefix + "x")}, want: plain},
	} {
		t.Run(tc.name, func(t *testing.T) {
			w := newWorld()
			for _, step := range tc.steps {
				step(w)
			}
			a := w.settle()
			var got []string
			for _, key := range []string{deployDriverLabel, DeploySMDLabel, OwnerLabel, NodePoolLabel} {
				if value, set := w.node.Labels[key]; set {
					got = append(got, value)
				} else {
					got = append(got, "-")
				}
			}
			if strings.Join(got, " ") != tc.want {
				t.Errorf("labels %q, want %q", got, tc.want)
			}
			if (a.problem != nil) != (tc.problem != "") || !strings.Contains(fmt.Sprint(a.problem), tc.problem) {
				t.Errorf("problem %v, want %q", a.problem, tc.problem)
			}
			before := fmt.Sprint(w.node.ObjectMeta)
			if w.settle(); fmt.Sprint(w.node.ObjectMeta) != before {
				t.Errorf("a second pass changed\n%s to\n%v", before, w.node.ObjectMeta)
			}
		})
	}
}

func TestNamesAndImages(t *testing.T) {
	spec := newDriver("d").Spec
	for _, tc := range []struct {
		platform  platform
		pool, tag string
	}{
		{ubuntu, ubuntuPool, "3.2.2-6.8.0-90-generic-ubuntu22.04"},
		{platform{"atom", "rhel", "9.4", "5.14.0-427.13.1.el9_4.x86_64", ""}, "atom-rhel9.4-5.14.0-427.13.1.el9.4", "3.2.2-5.14.0-427.13.1.el9_4.x86_64-rhel9.4"},
		{platform{"atom", "rhel", "9.4", "5.14.0-1.el9.aarch64_64k", ""}, "atom-rhel9.4-5.14.0-1.el9", "3.2.2-5.14.0-1.el9.aarch64_64k-rhel9.4"},
		{platform{"atom", "debian", "12", kernelLabel("6.1.0+"), ""}, "atom-debian12-6.1.0", "3.2.2-6.1.0-debian12"},
		{platform{"atom", "debian", "13", kernelLabel("6.12.8+deb13-amd64"), ""}, "atom-debian13-6.12.8.deb13-amd64", "3.2.2-6.12.8_deb13-amd64-debian13"},
	} {
		if got := tc.platform.poolName(); got != tc.pool {
			t.Errorf("%v: pool %s, want %s", tc.platform, got, tc.pool)
		}
		if got, want := driverImage(&spec, tc.platform).String(), "registry.test/rebellions/atom/rbln-driver:"+tc.tag; got != want {
			t.Errorf("image %s, want %s", got, want)
		}
	}
	spec.Registry, spec.Image, spec.Version = " mirror.test:5000/ ", "/driver/", " 3 "
	if got := driverImage(&spec, ubuntu).String(); got != "mirror.test:5000/atom/driver:3-6.8.0-90-generic-ubuntu22.04" {
		t.Errorf("untidy spec gives %s", got)
	}
}

func TestEveryValidPlatformHasAValidPool(t *testing.T) {
	value := rapid.StringMatching(`[a-zA-Z0-9]([-_.a-zA-Z0-9]{0,61}[a-zA-Z0-9])?`)
	rapid.Check(t, func(t *rapid.T) {
		p := platform{rapid.StringMatching(`[a-z]{1,63}`).Draw(t, "family"), value.Draw(t, "os"), value.Draw(t, "version"), value.Draw(t, "kernel"), ""}
		other := p
		other.Kernel += "1"
		if name := p.poolName(); p.validate() != nil || name == other.poolName() || len(validation.IsValidLabelValue(name))+len(validation.IsDNS1123Subdomain("d-"+name)) > 0 {
			t.Fatalf("pool %q, error %v", name, p.validate())
		}
	})
}

func TestDriverID(t *testing.T) {
	type spec = v1alpha1.RBLNDriverSpec
	base := newDriver("d").Spec
	// A new release of the operator must not see a new driver in an old spec.
	id := driverID(&base, ubuntu)
	if id != "09d119f98482bbc7" {
		t.Errorf("ID %s", id)
	}
	for name, tc := range map[string]struct {
		change  func(*spec)
		changes bool
	}{
		"version":    {func(s *spec) { s.Version = "3.3.0" }, true},
		"repository": {func(s *spec) { s.Image = "other" }, true},
		"env":        {func(s *spec) { s.Env = []corev1.EnvVar{{Name: "A"}} }, true},
		"the rest": {func(s *spec) {
			s.Registry, s.SMD.Image, s.Env, s.Annotations, s.Tolerations = "mirror.test", "smd", []corev1.EnvVar{}, pairs("a=b"), []corev1.Toleration{{}}
		}, false},
	} {
		changed := base
		if tc.change(&changed); (driverID(&changed, ubuntu) != id) != tc.changes {
			t.Errorf("%s: want a change = %t", name, tc.changes)
		}
	}
}

func TestValidateSpec(t *testing.T) {
	for spec, want := range map[string]string{
		`{}`:                                          "<nil>",
		`{"version":" "}`:                             "version is empty",
		`{"version":"sha256:00"}`:                     "a digest cannot",
		`{"version":"3.0+a"}`:                         "is no image tag",
		`{"image":"/"}`:                               "is empty",
		`{"image":"driver:3"}`:                        "is no image reference",
		`{"smd":{"image":"SMD"}}`:                     "is no image reference",
		`{"registry":"https://a.b/"}`:                 "is no image reference",
		`{"env":[{"name":"A"},{"name":"A"}]}`:         "sets A twice",
		`{"nodeSelector":{"` + OwnerLabel + `":"x"}}`: "select on another label",
	} {
		driver := newDriver("d")
		if err := json.Unmarshal([]byte(spec), &driver.Spec); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(validateSpec(&driver)); !strings.Contains(got, want) {
			t.Errorf("%s: %s, want %q", spec, got, want)
		}
	}
}

// Nodes keep this annotation from one release to the next.
func TestStoredRecord(t *testing.T) {
	const stored = `{"owner":"uid-1","platform":{"family":"atom","os":"ubuntu","osVersion":"22.04","kernel":"6.8.0"},"basis":"b1","preInstalled":true}`
	want := record{Owner: "uid-1", Platform: platform{"atom", "ubuntu", "22.04", "6.8.0", ""}, Basis: "b1", PreInstalled: true}
	var got record
	if err := json.Unmarshal([]byte(stored), &got); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}
