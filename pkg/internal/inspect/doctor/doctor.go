// Package doctor checks an installation and its nodes, and names the fix for what it finds.
package doctor

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/prose"
)

const (
	// shownSubjects and shownDetail keep a finding short, unless the user asks for wide output.
	shownSubjects = 5
	shownDetail   = 240
)

// Severity says whether a finding fails the command.
type Severity string

// A Fault fails the command, and a Warning does not.
const (
	Fault   Severity = "fault"
	Warning Severity = "warning"
)

// Report is the output of the command. All its text is printable.
type Report struct {
	PluginVersion string `json:"pluginVersion"`
	ServerVersion string `json:"serverVersion"`
	Nodes         int    `json:"nodes"`
	Faults        int    `json:"faults"`
	Warnings      int    `json:"warnings"`
	// Findings has the faults first.
	Findings []Finding `json:"findings"`
}

// Finding is one problem, with all the objects that have the problem.
type Finding struct {
	Severity Severity `json:"severity"`
	// Check is a stable name, for scripts.
	Check    string    `json:"check"`
	Problem  string    `json:"problem"`
	Fix      string    `json:"fix"`
	Subjects []Subject `json:"subjects,omitempty"`
}

// Subject is an object that has a problem.
type Subject struct {
	// Name has the form node/NAME or claim/NAMESPACE/NAME.
	Name   string `json:"name"`
	Detail string `json:"detail,omitempty"`
}

// diagnosis is a Finding without its subjects. Objects with an equal diagnosis are reported in one Finding.
type diagnosis struct {
	severity            Severity
	check, problem, fix string
}

// checker runs the checks on an installation and collects what they find.
type checker struct {
	*clusterinfo.Install
	now   time.Time
	found map[diagnosis][]Subject
	// namespace is the operator's, for the commands in fixes.
	namespace string
}

// add records a problem. The subject is empty for a problem of the whole installation.
func (c *checker) add(d diagnosis, subject, detail string) {
	subjects := c.found[d]
	if subject != "" {
		subjects = append(subjects, Subject{prose.Printable(subject), prose.Printable(detail)})
	}
	c.found[d] = subjects
}

// Examine runs the checks. A check whose resources could not be listed is skipped, and the Report names those
// resources.
func Examine(in *clusterinfo.Install, pluginVersion string, now time.Time) Report {
	c := &checker{Install: in, now: now, found: map[diagnosis][]Subject{}, namespace: "NAMESPACE"}
	if in.Policy != nil {
		c.namespace = cmp.Or(in.Policy.Status.Namespace, c.namespace)
	}
	if c.checkReads() {
		c.checkController(pluginVersion)
		c.checkPolicies()
		c.checkAgents()
		c.checkClasses()
		c.checkDrivers()
		c.checkNodes()
		c.checkReleases()
		c.checkCounts()
		c.checkQuotas()
	}
	c.checkVendor()

	report := Report{
		PluginVersion: pluginVersion, ServerVersion: prose.Printable(in.ServerVersion), Nodes: len(in.Nodes),
		Findings: []Finding{},
	}
	for d, subjects := range c.found {
		slices.SortStableFunc(subjects, func(a, b Subject) int { return cmp.Compare(a.Name, b.Name) })
		report.Findings = append(report.Findings, Finding{
			d.severity, d.check, prose.Printable(d.problem), prose.Printable(d.fix), subjects,
		})
		if d.severity == Fault {
			report.Faults++
		} else {
			report.Warnings++
		}
	}
	slices.SortFunc(report.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), cmp.Compare(a.Check, b.Check), cmp.Compare(a.Problem, b.Problem))
	})
	return report
}

// Text formats the report for a terminal. Unless all is set, it names only the first few subjects of a finding.
func (r Report) Text(color, all bool) string {
	var out strings.Builder
	for _, finding := range r.Findings {
		label := strings.ToUpper(string(finding.Severity))
		if color {
			label = map[Severity]string{Fault: "\x1b[1;31m", Warning: "\x1b[33m"}[finding.Severity] + label + "\x1b[0m"
		}
		fmt.Fprintf(&out, "%s %s: %s\n", label, finding.Check, finding.Problem)
		for i, subject := range finding.Subjects {
			if !all && i == shownSubjects {
				fmt.Fprintf(&out, "    and %d more, which -o wide lists\n", len(finding.Subjects)-i)
				break
			}
			line := strings.TrimSuffix(subject.Name+": "+subject.Detail, ": ")
			if !all {
				line = prose.Shorten(line, shownDetail)
			}
			fmt.Fprintf(&out, "    %s\n", line)
		}
		fmt.Fprintf(&out, "  Fix: %s\n\n", finding.Fix)
	}
	fmt.Fprintf(&out, "Checked the install and %s on Kubernetes %s: %s, %s.\n",
		prose.Count(r.Nodes, "NPU node"), r.ServerVersion, prose.Count(r.Faults, "fault"), prose.Count(r.Warnings, "warning"))
	return out.String()
}

// NodeNames lists the nodes that findings name. It takes from each finding in turn, so that the
// first few names cover every kind of problem.
func (r Report) NodeNames() (names []string) {
	seen := map[string]bool{}
	longest := 0
	for _, finding := range r.Findings {
		longest = max(longest, len(finding.Subjects))
	}
	for i := range longest {
		for _, finding := range r.Findings {
			if i >= len(finding.Subjects) {
				continue
			}
			name, isNode := strings.CutPrefix(finding.Subjects[i].Name, "node/")
			if isNode && !seen[name] {
				seen[name] = true
				names = append(names, name)
			}
		}
	}
	return names
}

// subject returns an object's name in the form of Subject.Name.
func subject(kind string, object metav1.Object) string {
	return path.Join(kind, object.GetNamespace(), object.GetName())
}
