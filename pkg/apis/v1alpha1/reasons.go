package v1alpha1

import (
	"strings"
)

// WithdrawalCode says who withdrew a node. Each writer lifts only the withdrawals that have its own code.
// The schema has no enum for it, so that a release can store a code that the CRD of another release does not list.
// +kubebuilder:validation:MaxLength=64
type WithdrawalCode string

// The codes of a withdrawal.
const (
	// WithdrawalNone means that the node is not withdrawn.
	WithdrawalNone WithdrawalCode = ""
	// WithdrawalDriverUpgrade lasts while the kernel driver is replaced.
	WithdrawalDriverUpgrade WithdrawalCode = "DriverUpgrade"
	// WithdrawalOutOfScope comes before the agent leaves a node that the policy no longer selects.
	WithdrawalOutOfScope WithdrawalCode = "OutOfScope"
	// WithdrawalUninstall comes before the operator is removed.
	WithdrawalUninstall WithdrawalCode = "Uninstall"
	// WithdrawalHandBack comes before a rollback to the vendor's release.
	WithdrawalHandBack WithdrawalCode = "HandBack"
	// WithdrawalCanaryUnlabelled lasts while a canary's node is labelled for the vendor's operator.
	WithdrawalCanaryUnlabelled WithdrawalCode = "CanaryUnlabelled"
	// WithdrawalCanaryUninstall comes before a canary is removed.
	WithdrawalCanaryUninstall WithdrawalCode = "CanaryUninstall"
	// WithdrawalOther is a withdrawal that the operator did not write, and never lifts.
	WithdrawalOther WithdrawalCode = "Other"
)

// APIReasonCode marks a node that does not have the API that the cluster's settings ask for. It is empty on other nodes.
// +kubebuilder:validation:MaxLength=64
type APIReasonCode string

// The codes of an API's reason.
const (
	// APIReasonUnmet means that the node cannot have the API that its label or the values ask for.
	APIReasonUnmet APIReasonCode = "Unmet"
	// APIReasonTurnedOff means that a deploy label takes the node's API away.
	APIReasonTurnedOff APIReasonCode = "TurnedOff"
)

// Releases without the codes recognize a reason by its text, and read these texts after a rollback.
// Rewording a withdrawal would leave nodes withdrawn for good.
var (
	withdrawalSentences = map[WithdrawalCode]string{
		WithdrawalDriverUpgrade: "the kernel driver is being replaced",
		WithdrawalOutOfScope: "the node has the label rebellions.ai/npu.deploy.skip=true, " +
			"or no longer matches the agent's nodeSelector or affinity",
		WithdrawalUninstall: "the operator is being uninstalled",
		WithdrawalHandBack:  "the cluster is being handed back to the vendor's operator",
		WithdrawalCanaryUnlabelled: "the node's labels have given it back to the vendor's operator: " +
			"uninstall the canary, or label the node again",
		WithdrawalCanaryUninstall: "the canary is being uninstalled",
	}
	apiReasonPrefixes = map[APIReasonCode]string{
		APIReasonUnmet:     "cannot follow ",
		APIReasonTurnedOff: "turned off by the label ",
	}
)

// Sentence returns the text that is stored beside the code. It is empty for WithdrawalNone and WithdrawalOther.
func (c WithdrawalCode) Sentence() string { return withdrawalSentences[c] }

// Prefix returns the words with which an apiReason of this code must begin.
func (c APIReasonCode) Prefix() string { return apiReasonPrefixes[c] }

// SetWithdrawal sets one of the operator's own withdrawals, as code and sentence. WithdrawalNone lifts any withdrawal.
func (s *RBLNNodeSpec) SetWithdrawal(code WithdrawalCode) {
	s.WithdrawalCode, s.Withdrawal = code, code.Sentence()
}

// Migrated returns the spec with codes that agree with its sentences. Read the codes only from its result.
//
// A release without the codes writes only the sentences. After a rollback it also changes them, and leaves
// the stored codes as they were. So does a person who edits the object. Where the two disagree, the sentence wins.
func (s RBLNNodeSpec) Migrated() RBLNNodeSpec {
	s.WithdrawalCode = migrateWithdrawal(s.WithdrawalCode, s.Withdrawal)
	s.APIReasonCode = ""
	for code, prefix := range apiReasonPrefixes {
		if strings.HasPrefix(s.APIReason, prefix) {
			s.APIReasonCode = code
		}
	}
	return s
}

func migrateWithdrawal(stored WithdrawalCode, sentence string) WithdrawalCode {
	if sentence == "" {
		return WithdrawalNone
	}
	for code, known := range withdrawalSentences {
		if sentence == known {
			return code
		}
	}
	if stored != WithdrawalNone && stored.Sentence() == "" {
		return stored // A newer release may have written both, and needs its code to lift the withdrawal.
	}
	return WithdrawalOther
}
