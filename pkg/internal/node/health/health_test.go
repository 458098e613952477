package health_test

import (
	"strings"
	"testing"
	"time"

	"rbln-npu-operator/pkg/internal/node/health"
	"rbln-npu-operator/pkg/internal/npu"
)

const address npu.Address = "0000:0c:00.0"

func at(second int) time.Time { return time.Unix(1_000_000+int64(second), 0) }

func judge(tracker *health.Tracker, second int, reading string) health.Verdict {
	return tracker.Update(at(second), []npu.Device{{Address: address, Name: "rbln0", Problem: reading}}, nil)[address]
}

func TestHoldDown(t *testing.T) {
	steps := []struct {
		second        int
		reading, want string
		deadSince     int
	}{
		{0, "", "", 0},
		{1, "reset", "reset (it returns after 10s", 0},
		{2, "fault", "reset", 0},
		{11, "fault", "reset", 1},
		{12, "fault", "fault", 1},
		{13, "", "fault", 0},
		{22, "", "fault", 0},
		{23, "", "", 0},
		{30, "fault", "fault (it returns after 20s", 0},
		{31, "", "fault", 0},
		{50, "", "fault", 0},
		{51, "", "", 0},
		{700, "", "", 0},
		{701, "fault", "fault (it returns after 10s", 0},
	}
	dir := t.TempDir()
	for _, step := range steps {
		// A new tracker each time: a restart of the agent changes nothing.
		got := judge(health.NewTracker(dir, 10*time.Second), step.second, step.reading)
		var deadSince time.Time
		if step.deadSince > 0 {
			deadSince = at(step.deadSince)
		}
		if !strings.HasPrefix(got.Problem, step.want) || (got.Problem == "") != (step.want == "") || !got.DeadSince.Equal(deadSince) {
			t.Errorf("at %d s: verdict = %+v, want %q and dead since %d", step.second, got, step.want, step.deadSince)
		}
	}
}

func TestFlappingChangesFewVerdicts(t *testing.T) {
	for _, period := range []int{5, 15, 45, 100} {
		tracker, changes := health.NewTracker(t.TempDir(), 10*time.Second), 0
		var last health.Verdict
		for second := range 1800 {
			reading := ""
			if second%period == 0 {
				reading = "fault"
			}
			if verdict := judge(tracker, second, reading); verdict != last {
				last, changes = verdict, changes+1
			}
		}
		if changes > 11 || last.Problem == "" {
			t.Errorf("a fault every %d s: %d changes, ending with %+v", period, changes, last)
		}
	}
}

func TestWaitingForTheDriverIsNoFault(t *testing.T) {
	tracker := health.NewTracker(t.TempDir(), time.Hour)
	if got := tracker.Update(at(0), []npu.Device{{Address: address, Problem: "not bound"}}, nil)[address]; got.Problem != "not bound" {
		t.Errorf("without a driver: %+v", got)
	}
	if got := judge(tracker, 1, ""); got.Problem != "" {
		t.Errorf("once bound: %+v", got)
	}
}

var devices = []npu.Device{
	{Address: "0000:0c:00.0", Serial: "0000000011110001", Name: "rbln0"}, {Address: "0000:0d:00.0", Serial: "0000000011110001"},
	{Address: "0000:0e:00.0", Serial: "0000000000000000"}, {Address: "0000:0f:00.0", Serial: "0000000000000000"},
}

func TestOutOfService(t *testing.T) {
	for list, want := range map[string]string{
		"":                 "",
		" ,\r\n":           "",
		"npu-0000-0c-00-0": "npu-0000-0c-00-0",
		"\ufeffNPU-0000-0C-00-0,\r\n0000:0F:00.0": "npu-0000-0c-00-0, npu-0000-0f-00-0",
		`["0e:00.0"]`:      "npu-0000-0e-00-0",
		"0000000011110001": "npu-0000-0c-00-0, npu-0000-0d-00-0",
		"all":              "npu-0000-0c-00-0, npu-0000-0d-00-0, npu-0000-0e-00-0, npu-0000-0f-00-0",
		"11110001":         "npu-0000-0c-00-0, npu-0000-0d-00-0",
	} {
		if got, err := health.OutOfService(list, devices); err != nil || got.String() != want {
			t.Errorf("%q names %q (%v), want %q", list, got, err, want)
		}
	}
	got, err := health.OutOfService("rbln0 0000000000000000 0d:00.0", devices)
	if got.String() != "npu-0000-0d-00-0" || err == nil || !strings.Contains(err.Error(), `"rbln0, 0000000000000000"`) {
		t.Errorf("with bad entries: %q, %v", got, err)
	}
}

func FuzzOutOfService(f *testing.F) {
	f.Add("npu-0000-0c-00-0, 11110001;rbln0")
	f.Fuzz(func(t *testing.T, list string) {
		// Whatever stands beside it, a good entry counts.
		if got, _ := health.OutOfService(list+",0000:0f:00.0", devices); !got.Has("0000:0f:00.0") {
			t.Errorf("%q hid the entry after it", list)
		}
	})
}
