package containerruntime

import (
	"encoding/json"
	"reflect"
	"testing"
)

func TestAStoredAttemptOpensWhole(t *testing.T) {
	const sample = `{"file":"/etc/containerd/config.toml","service":"containerd","existed":true,"before":"ab","resumed":true,"failure":"no"}`
	want := attempt{
		change:  change{File: "/etc/containerd/config.toml", Service: "containerd"},
		Existed: true, Before: "ab", Resumed: true, Failure: "no",
	}
	var got attempt
	if err := json.Unmarshal([]byte(sample), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("runtime-change.json is read as %+v: %v", got, err)
	}
}
