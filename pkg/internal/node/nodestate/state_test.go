package nodestate

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/health"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

const (
	first, second npu.Address = "0000:03:00.0", "0000:04:00.0"
	dra, plugin               = v1alpha1.APIDRA, v1alpha1.APIDevicePlugin
)

var errBroken = errors.New("broken")

// servingNode has two healthy, free chips, and has settled on one API.
func servingNode(api v1alpha1.API) Inputs {
	in := Inputs{Spec: v1alpha1.RBLNNodeSpec{API: api}, ActiveAPI: api, ForeignUsersKnown: true}
	in.Snapshot.Devices = []npu.Device{{Address: first, Name: "rbln0"}, {Address: second, Name: "rbln1"}}
	return in
}

// holder has the first chip.
func holder(kind v1alpha1.HolderKind) []ledger.Record {
	record := ledger.Record{ID: "id", Kind: kind, Namespace: "team", Name: "job", Devices: []ledger.AllocatedDevice{{Address: first}}}
	if kind == v1alpha1.HolderForeign {
		record.ID = ""
	}
	return []ledger.Record{record}
}

// offers draws what an API gets: "+" for an offered chip, "-" for another, and "keep" if its last list stands.
func offers(s *State, api v1alpha1.API) string {
	devices, changes := s.PluginDevices()
	if api == dra {
		devices, changes = s.SliceDevices()
		if s.API != dra {
			devices, changes = nil, s.WithdrawsSlice()
		}
	}
	if !changes {
		return "keep"
	}
	marks := map[npu.Address]string{first: "-", second: "-"}
	for _, device := range devices {
		if device.Problem == "" {
			marks[device.Address] = "+"
		}
	}
	return marks[first] + marks[second]
}

func TestWhatIsOffered(t *testing.T) {
	for name, test := range map[string]struct {
		edit func(*Inputs)
		// dra and plugin are the offers of a node on that API, and ready is the reason of its condition Ready.
		dra, plugin, ready string
	}{
		"all is well":           {func(*Inputs) {}, "++", "++", "Ready"},
		"a foreign user":        {func(in *Inputs) { in.Holders = holder(v1alpha1.HolderForeign) }, "-+", "-+", "Ready"},
		"a faulty chip":         {func(in *Inputs) { in.Verdicts = map[npu.Address]health.Verdict{second: {Problem: "gone"}} }, "+-", "+-", "Ready"},
		"out of service":        {func(in *Inputs) { in.Spec.OutOfService = second.Name() }, "+-", "+-", "Ready"},
		"a missing function":    {func(in *Inputs) { in.HeldVFs = map[npu.Address]npu.Address{"0000:03:00.1": first} }, "-+", "-+", "Ready"},
		"no libraries":          {func(in *Inputs) { in.LibrariesError = errBroken }, "--", "--", "LibrariesMissing"},
		"no CDI":                {func(in *Inputs) { in.RuntimeError = errBroken }, "--", "++", "CDIUnavailable"},
		"a withdrawal":          {func(in *Inputs) { in.Spec.Withdrawal = "reason" }, "--", "--", "Withdrawn"},
		"a permit is still out": {func(in *Inputs) { in.UnloadPermitted = true }, "--", "--", "DriverChanging"},
		"a takeover":            {func(in *Inputs) { in.Takeover.Pending = errBroken }, "--", "--", "TakingOver"},
		"to virtual machines":   {func(in *Inputs) { in.Spec.Workload = v1alpha1.WorkloadVMPassthrough }, "--", "--", "ChangingWorkload"},
		"a full disk": {
			func(in *Inputs) { in.StateDirError, in.Holders = errBroken, holder(v1alpha1.HolderPod) }, "+-", "+-", v1alpha1.ReasonStateDirUnwritable,
		},
		"a restart, before the search for foreign users": {
			func(in *Inputs) { in.ForeignUsersKnown, in.LastOffer = false, npu.Set{second} }, "keep", "-+", "Ready",
		},
		"a reboot, before the spec": {
			func(in *Inputs) { in.Spec.API, in.Holders = "", holder(v1alpha1.HolderPod) }, "keep", "+-", "NoAPI",
		},
	} {
		for api, want := range map[v1alpha1.API]string{dra: test.dra, plugin: test.plugin} {
			in := servingNode(api)
			test.edit(&in)
			state := Compute(nil, in)
			if got, ready := offers(state, api), state.Readiness().Reason; got != want || ready != test.ready {
				t.Errorf("%s, on %s: offers %s with the reason %s, want %s with %s", name, api, got, ready, want, test.ready)
			}
		}
	}
}

// answered computes a state, and returns inputs that say that the node is empty for each of its transitions.
func answered(in Inputs) (*State, Inputs) {
	state := Compute(nil, in)
	for _, transition := range []*Transition{state.Change, state.Withdrawal} {
		if transition != nil {
			in.DrainChecks = append(in.DrainChecks, DrainCheck{TransitionID: transition.ID})
		}
	}
	return state, in
}

func TestWhatAChangeOfAPIWaitsFor(t *testing.T) {
	for name, test := range map[string]struct {
		edit func(*Inputs)
		want string
	}{
		"drained":                     {func(*Inputs) {}, "<nil>"},
		"no answer yet":               {func(in *Inputs) { in.DrainChecks = nil }, "checking"},
		"an answer to an older spec":  {func(in *Inputs) { in.Spec.KeepRuntime = true }, "checking"},
		"a pod came after the answer": {func(in *Inputs) { in.Holders = holder(v1alpha1.HolderPod) }, "waiting for Pod team/job"},
		"a claim is no obstacle":      {func(in *Inputs) { in.Holders = holder(v1alpha1.HolderClaim) }, "<nil>"},
		"the switch has failed":       {func(in *Inputs) { in.SwitchError = errBroken }, "broken"},
	} {
		in := servingNode(plugin)
		in.Spec.API = dra
		last, in := answered(in)
		test.edit(&in)
		state := Compute(last, in)
		if got := fmt.Sprint(state.Change.Blocker); !strings.HasPrefix(got, test.want) || state.API != v1alpha1.APINone {
			t.Errorf("%s: waits for %q and offers through %s, want %q and no API", name, got, state.API, test.want)
		}
	}
}

func TestWhenTheModuleMayBeUnloaded(t *testing.T) {
	for name, test := range map[string]struct {
		edit      func(*Inputs)
		permitted bool
	}{
		"withdrawn and empty":  {func(*Inputs) {}, true},
		"no withdrawal":        {func(in *Inputs) { in.Spec.Withdrawal = "" }, false},
		"no answer yet":        {func(in *Inputs) { in.DrainChecks = nil }, false},
		"a foreign user":       {func(in *Inputs) { in.Holders = holder(v1alpha1.HolderForeign) }, false},
		"a lost record":        {func(in *Inputs) { in.LostRecords = []string{"id"} }, false},
		"the vendor's plugin":  {func(in *Inputs) { in.Takeover.VendorPlugin = errBroken }, false},
		"already that driver":  {func(in *Inputs) { in.Driver.ID = "new" }, false},
		"the host's driver":    {func(in *Inputs) { in.Driver.Source = v1alpha1.DriverFromHost }, false},
		"the devices are away": {func(in *Inputs) { in.Snapshot.Passthrough = true }, false},
	} {
		in := servingNode(dra)
		in.Spec.Withdrawal, in.Spec.PermittedDriver = "reason", "new"
		last, in := answered(in)
		test.edit(&in)
		if permit := Compute(last, in).WantedPermit; (permit == "new") != test.permitted {
			t.Errorf("%s: the permit is %q", name, permit)
		}
	}
}

func TestAnAnswerFromBeforeATakeoverIsVoid(t *testing.T) {
	in := servingNode(dra)
	in.Spec.Withdrawal = "reason"
	state, in := answered(in)
	for _, pending := range []error{errBroken, nil} {
		in.Takeover.Pending = pending
		state = Compute(state, in)
	}
	if state.Withdrawal.IsDrained() {
		t.Error("the node counts as drained, although the vendor's plugin may have served a pod since the check")
	}
}

func TestEmptinessMustLast(t *testing.T) {
	var check DrainCheck
	errSoon, start := errors.New("too soon"), time.Now()
	for second, step := range []struct{ found, want error }{
		{nil, errSoon}, {nil, errSoon}, {errBroken, errBroken}, {nil, errSoon}, {nil, errSoon}, {nil, nil},
	} {
		check.Blocker = step.found
		check.RequireStable(start.Add(time.Duration(second)*time.Second), 2*time.Second, errSoon)
		if !errors.Is(check.Blocker, step.want) {
			t.Errorf("after %d s the blocker is %v, want %v", second, check.Blocker, step.want)
		}
	}
}

func TestAChipKeepsItsLabelUntilAnotherTakesIt(t *testing.T) {
	state := Compute(nil, servingNode(dra))
	for _, step := range []struct{ firstName, secondName, want string }{{"", "rbln1", "rbln0"}, {"", "rbln0", first.Name()}} {
		in := servingNode(dra)
		in.Snapshot.Devices[0].Name, in.Snapshot.Devices[1].Name = step.firstName, step.secondName
		state = Compute(state, in)
		if got := state.Devices[0].Label; got != step.want {
			t.Errorf("beside %s the label is %s, want %s", step.secondName, got, step.want)
		}
	}
}

func TestStatusSaysSinceWhenAChipIsIdle(t *testing.T) {
	in, since := servingNode(dra), time.Unix(1000, 0)
	in.Holders, in.IdleSince = holder(v1alpha1.HolderClaim), map[npu.Address]time.Time{first: since}
	devices := Compute(nil, in).Status("boot", nil).Devices
	if devices[0].IdleSince == nil || !devices[0].IdleSince.Time.Equal(since) || devices[1].IdleSince != nil {
		t.Errorf("only the first device is idle, since %s: %+v", since, devices)
	}
}
