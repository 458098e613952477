package v1alpha1

import (
	"testing"
)

// The last release compares these exact texts, so they must not change while a rollback to it is possible.
func TestStoredWithdrawals(t *testing.T) {
	stored := map[WithdrawalCode]string{
		"DriverUpgrade":    "the kernel driver is being replaced",
		"OutOfScope":       "the node has the label rebellions.ai/npu.deploy.skip=true, or no longer matches the agent's nodeSelector or affinity",
		"Uninstall":        "the operator is being uninstalled",
		"HandBack":         "the cluster is being handed back to the vendor's operator",
		"CanaryUnlabelled": "the node's labels have given it back to the vendor's operator: uninstall the canary, or label the node again",
		"CanaryUninstall":  "the canary is being uninstalled",
	}
	if len(stored) != len(withdrawalSentences) {
		t.Errorf("%d sentences are pinned, but there are %d", len(stored), len(withdrawalSentences))
	}
	for code, sentence := range stored {
		var written RBLNNodeSpec
		written.SetWithdrawal(code)
		if written.Withdrawal != sentence {
			t.Errorf("%s is written as %q, want %q", code, written.Withdrawal, sentence)
		}
		if read := (RBLNNodeSpec{Withdrawal: sentence}).Migrated(); read != written {
			t.Errorf("%q is read as %+v, want %+v", sentence, read, written)
		}
	}
}

func TestMigratedWithdrawal(t *testing.T) {
	for _, tc := range []struct {
		name, sentence string
		stored, want   WithdrawalCode
	}{
		{name: "not withdrawn"},
		{name: "lifted after a rollback", stored: WithdrawalDriverUpgrade},
		{name: "replaced after a rollback", sentence: "the operator is being uninstalled", stored: WithdrawalDriverUpgrade, want: WithdrawalUninstall},
		{name: "written by a person", sentence: "maintenance", want: WithdrawalOther},
		{name: "overwritten by a person", sentence: "maintenance", stored: WithdrawalDriverUpgrade, want: WithdrawalOther},
		{name: "written by a newer release", sentence: "new firmware", stored: "Firmware", want: "Firmware"},
	} {
		got := RBLNNodeSpec{Withdrawal: tc.sentence, WithdrawalCode: tc.stored}.Migrated()
		if got.WithdrawalCode != tc.want || got.Withdrawal != tc.sentence || got.Migrated() != got {
			t.Errorf("%s: got %+v, want the code %q", tc.name, got, tc.want)
		}
	}
}

func TestMigratedAPIReason(t *testing.T) {
	for _, tc := range []struct {
		sentence     string
		stored, want APIReasonCode
	}{
		{sentence: "devicePlugin.enabled is true"},
		{sentence: "cannot follow the choice of DRA: its kubelet is older than 1.34", want: "Unmet"},
		{sentence: "turned off by the label rebellions.ai/npu.deploy.device-plugin=false", want: "TurnedOff"},
		{sentence: "devicePlugin.enabled is true", stored: APIReasonUnmet},
		{sentence: "cannot follow the workload vm-passthrough", stored: APIReasonTurnedOff, want: APIReasonUnmet},
	} {
		got := RBLNNodeSpec{APIReason: tc.sentence, APIReasonCode: tc.stored}.Migrated()
		if got.APIReasonCode != tc.want || got.APIReason != tc.sentence {
			t.Errorf("%+v: got %+v", tc, got)
		}
	}
	if APIReasonUnmet.Prefix() != "cannot follow " || APIReasonTurnedOff.Prefix() != "turned off by the label " {
		t.Errorf("the last release cannot read the prefixes %q", apiReasonPrefixes)
	}
}
