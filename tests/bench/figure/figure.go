// Package figure prints a benchmark's results in the form that 'make bench' gathers.
package figure

import "fmt"

// Figure is one measurement, beside the baseline from the same run that gives it its meaning.
type Figure struct {
	Work     string
	Measured string
	Baseline string
	// Target is empty for a figure that is only reported.
	Target string
	Met    bool
}

// Print writes the figure to standard output. A missed target does not fail the benchmark, because a
// busy machine misses any.
func (f Figure) Print() {
	fmt.Printf("\n| %s\n|   measured  %s\n|   baseline  %s\n", f.Work, f.Measured, f.Baseline)
	if f.Target == "" {
		return
	}
	verdict := "MISSED"
	if f.Met {
		verdict = "met"
	}
	fmt.Printf("|   target    %s: %s\n", f.Target, verdict)
}
