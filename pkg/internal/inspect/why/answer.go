package why

import (
	"fmt"
	"strings"
	"unicode"

	"rbln-npu-operator/pkg/internal/prose"
)

// Reason names a cause for scripts. The values are stable.
type Reason string

// These are the reasons. docs/reference/kubectl.md describes each of them.
const (
	NotWaiting             Reason = "NotWaiting"
	NoNPURequested         Reason = "NoNPURequested"
	Starting               Reason = "Starting"
	PrepareFailed          Reason = "PrepareFailed"
	Rejected               Reason = "Rejected"
	Gated                  Reason = "Gated"
	Preempting             Reason = "Preempting"
	ClaimMissing           Reason = "ClaimMissing"
	TemplateMissing        Reason = "TemplateMissing"
	ClassMissing           Reason = "ClassMissing"
	QuotaExceeded          Reason = "QuotaExceeded"
	NoNPUNodes             Reason = "NoNPUNodes"
	NodeSelectorMismatch   Reason = "NodeSelectorMismatch"
	ClaimElsewhere         Reason = "ClaimElsewhere"
	ClaimsNotServed        Reason = "ClaimsNotServed"
	LimitsNotMapped        Reason = "LimitsNotMapped"
	ResourceNotOffered     Reason = "ResourceNotOffered"
	SelectorMatchesNothing Reason = "SelectorMatchesNothing"
	SelectorError          Reason = "SelectorError"
	TooFewFree             Reason = "TooFewFree"
	NoWholeBlock           Reason = "NoWholeBlock"
	TooFewNICs             Reason = "TooFewNICs"
	NodeTaint              Reason = "NodeTaint"
	DeviceTaint            Reason = "DeviceTaint"
	NodeNotReady           Reason = "NodeNotReady"
	UpgradeInProgress      Reason = "UpgradeInProgress"
	RolloutStuck           Reason = "RolloutStuck"
	CreateRefused          Reason = "CreateRefused"
	FaultyNPU              Reason = "FaultyNPU"
	Scheduler              Reason = "Scheduler"
)

// Answer says why a pod waits. Its texts are free of control characters.
type Answer struct {
	Namespace string `json:"namespace"`
	// Workload is set, as in deployment/llm, if the question was about one. Pod is then the pod that the answer is about, if any.
	Workload string `json:"workload,omitempty"`
	Pod      string `json:"pod"`
	Reason   Reason `json:"reason"`
	// Limits describes the limits that admission has converted into the pod's claims.
	Limits string `json:"limits,omitempty"`
	// Node is the pod's node, or the node that comes nearest to taking the pod.
	Node    string   `json:"node,omitempty"`
	Summary string   `json:"summary"`
	Details []string `json:"details,omitempty"`
	Fix     string   `json:"fix,omitempty"`
	// Others accounts for the remaining NPU nodes, the nearest first.
	Others []Others `json:"otherNodes,omitempty"`
	// SchedulerMessage is from the scheduler's last attempt, which may be minutes old.
	SchedulerMessage string `json:"schedulerMessage,omitempty"`
	// NotChecked lists what could not be read or worked out, and might have changed the answer.
	NotChecked []string `json:"notChecked,omitempty"`

	// lacksRoom says that the pod could start if other pods ended.
	lacksRoom bool
}

// Others are nodes that refuse the pod for one reason.
type Others struct {
	Reason Reason `json:"reason"`
	Nodes  int    `json:"nodes"`
	// Example is the summary for one of these nodes.
	Example string `json:"example"`
}

// Text formats the answer for a terminal. With wide, it adds the scheduler's message.
func (a Answer) Text(wide bool) string {
	var text strings.Builder
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(&text, "\n%s\n  %s\n", title, strings.Join(lines, "\n  "))
		}
	}
	fmt.Fprintf(&text, "%s/%s: %s\n", a.Namespace, a.subject(), a.Summary)
	if a.Limits != "" {
		fmt.Fprintf(&text, "  Its limits (%s) have become a claim.\n", a.Limits)
	}
	for _, detail := range a.Details {
		fmt.Fprintf(&text, "  %s\n", detail)
	}
	if a.Fix != "" {
		section("What to do:", []string{a.Fix})
	}
	var others []string
	for _, o := range a.Others {
		if o.Nodes > 1 {
			o.Example += fmt.Sprintf(" (%s on %d more)", o.Reason, o.Nodes-1)
		}
		others = append(others, o.Example)
	}
	section("Other NPU nodes:", others)
	if wide && a.SchedulerMessage != "" && a.Reason != Scheduler {
		section("The scheduler says:", []string{a.SchedulerMessage})
	}
	section("Not checked, so the answer may be incomplete:", a.NotChecked)
	return text.String()
}

// subject names what the summary is about.
func (a Answer) subject() string {
	switch {
	case a.Workload == "":
		return a.Pod
	case a.Pod == "" || a.Reason == RolloutStuck:
		return a.Workload
	}
	return a.Workload + ", pod " + a.Pod
}

const (
	maxDetails = 12
	maxText    = 2048
)

// sanitize bounds the answer's length, and makes the answer safe for a terminal. Anyone who can write an event or a
// selector chooses some of its text.
func (a *Answer) sanitize() {
	a.Details = prose.Few(a.Details, maxDetails)
	for _, text := range []*string{&a.Namespace, &a.Workload, &a.Pod, &a.Limits, &a.Node, &a.Summary, &a.Fix, &a.SchedulerMessage} {
		*text = sanitizeText(*text)
	}
	for _, texts := range [][]string{a.Details, a.NotChecked} {
		for i := range texts {
			texts[i] = sanitizeText(texts[i])
		}
	}
	for i := range a.Others {
		a.Others[i].Example = sanitizeText(a.Others[i].Example)
	}
}

// sanitizeText replaces each run of spaces and unprintable characters by one space, and cuts the text at maxText.
func sanitizeText(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	return prose.Shorten(strings.Join(words, " "), maxText)
}

func npus(count int) string { return prose.Count(count, "NPU") }
