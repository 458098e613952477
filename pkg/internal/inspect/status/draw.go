package status

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/prose"
)

const (
	// maxRows is about a screenful.
	maxRows = 30
	// minReadyRows keeps some Ready nodes in view when many nodes need attention.
	minReadyRows = 5
	maxPods      = 3
)

// Style says how to draw.
type Style struct {
	Color bool
	// Wide adds columns, and All lifts the limit on rows.
	Wide, All bool
}

var stateMarks = map[State]struct{ mark, color string }{
	Free: {".", "32"}, Held: {"#", "34"}, Faulty: {"X", "1;31"}, Withheld: {"-", "33"}, heldByOthers: {"o", "2"},
}

func (s Style) mark(state State) string {
	if s.Color {
		return "\x1b[" + stateMarks[state].color + "m" + stateMarks[state].mark + "\x1b[0m"
	}
	return stateMarks[state].mark
}

func (s Style) legend(nodes ...Node) string {
	legend := fmt.Sprintf("[ ] card   %s free   %s held   %s faulty   %s withheld%s",
		s.mark(Free), s.mark(Held), s.mark(Faulty), s.mark(Withheld), drainedLegend(nodes...))
	for _, node := range nodes {
		if slices.ContainsFunc(node.Chips, func(chip Chip) bool { return chip.shownState() == heldByOthers }) {
			return fmt.Sprintf("%s   %s %s\n", legend, s.mark(heldByOthers), heldByOthers)
		}
	}
	return legend + "\n"
}

func (s Style) chipMap(chips []Chip) string {
	if len(chips) == 0 {
		return ""
	}
	var drawn strings.Builder
	for i, chip := range chips {
		if i > 0 && (chip.Card == "" || chip.Card != chips[i-1].Card) {
			drawn.WriteString("][")
		}
		if chip.showsAsDrained() {
			drawn.WriteString(drainedMark)
		} else {
			drawn.WriteString(s.mark(chip.shownState()))
		}
	}
	return "[" + drawn.String() + "]"
}

func (c Counts) sentence() string {
	return fmt.Sprintf("%s: %d free, %d held, %d faulty, %d withheld", prose.Count(c.NPUs, "NPU"), c.Free, c.Held, c.Faulty,
		c.Withheld)
}

// Overview draws a summary and a row for each node. The nodes that need attention come first.
func (f Fleet) Overview(style Style) string {
	var out strings.Builder
	if f.Namespace != "" {
		out.WriteString(f.namespaceSentence())
	}
	fmt.Fprintf(&out, "%s, %s\n", prose.Count(len(f.Nodes), "node"), f.Summary.sentence())
	var troubled, ready []Node
	states := map[string]int{}
	for _, node := range f.Nodes {
		if node.State == stateReady {
			ready = append(ready, node)
		} else {
			troubled = append(troubled, node)
			states[node.State]++
		}
	}
	if len(f.Nodes) > maxRows {
		out.WriteString(f.products())
	}
	if len(troubled) > 0 {
		var counted []string
		for _, state := range slices.Sorted(maps.Keys(states)) {
			counted = append(counted, fmt.Sprint(states[state], " ", state))
		}
		fmt.Fprintf(&out, "Need attention: %s. 'kubectl rbln doctor' names the fixes.\n", strings.Join(counted, ", "))
	}
	// The rarest trouble comes first, so that a hundred cordoned nodes do not hide one dead chip.
	slices.SortStableFunc(troubled, func(a, b Node) int {
		return cmp.Or(cmp.Compare(states[a.State], states[b.State]), cmp.Compare(a.State, b.State))
	})
	var footer string
	if len(f.Nodes) > maxRows && !style.All {
		slices.SortStableFunc(ready, func(a, b Node) int {
			return cmp.Or(cmp.Compare(b.LargestFreeShape, a.LargestFreeShape), cmp.Compare(b.Free, a.Free))
		})
		shown := min(len(troubled), maxRows-min(len(ready), minReadyRows))
		footer = fmt.Sprintf("Not shown: %d that need attention, and %d Ready with no more room than these. "+
			"Use --all, or --selector.\n",
			len(troubled)-shown, len(ready)-(maxRows-shown))
		troubled, ready = troubled[:shown], ready[:maxRows-shown]
	}
	out.WriteString("\n" + style.rows(slices.Concat(troubled, ready)) + footer + "\n" + style.legend(f.Nodes...))
	return out.String()
}

// productLabel returns the node's product, with a note if its NPUs are for VMs and not for containers.
func (n Node) productLabel() string {
	if n.Workload == v1alpha1.WorkloadVMPassthrough {
		return n.Product + " for VMs"
	}
	return n.Product
}

// products returns a line with the totals of each product.
func (f Fleet) products() string {
	totals := map[string]Counts{}
	for _, node := range f.Nodes {
		if node.NPUs > 0 {
			total := totals[node.productLabel()]
			total.add(node.Counts)
			totals[node.productLabel()] = total
		}
	}
	var out strings.Builder
	for _, product := range slices.Sorted(maps.Keys(totals)) {
		fmt.Fprintf(&out, "  %s, %s; largest free shape %d\n",
			product, totals[product].sentence(), totals[product].LargestFreeShape)
	}
	return out.String()
}

func (s Style) rows(nodes []Node) string {
	table := [][]string{{"NODE", "PRODUCT", "API", "STATE", "FREE", "SHAPE", "CHIPS"}}
	if s.Wide {
		table[0] = append(table[0], "DRIVER", "MESSAGE")
	}
	for _, node := range nodes {
		row := []string{node.Name, node.productLabel(), node.API, node.State,
			fmt.Sprintf("%d/%d", node.Free, node.NPUs), strconv.Itoa(node.LargestFreeShape), Style{}.chipMap(node.Chips)}
		if s.Wide {
			row = append(row, node.Driver, node.Message)
		}
		table = append(table, row)
	}
	// Colour goes in last, since its codes would count towards a column's width.
	lines := align(table)
	for i, node := range nodes {
		lines[i+1] = strings.Replace(lines[i+1], Style{}.chipMap(node.Chips), s.chipMap(node.Chips), 1)
	}
	return strings.Join(lines, "\n") + "\n"
}

// Detail draws a node with a row for each chip.
func (n Node) Detail(style Style) string {
	state := n.State
	if n.Message != "" {
		state += ": " + n.Message
	}
	lines := align([][]string{
		{"Node:", n.Name}, {"State:", state}, {"Product:", n.productLabel()}, {"API:", n.API}, {"Driver:", n.Driver},
		{"Chips:", n.sentence()}, {"Largest free shape:", strconv.Itoa(n.LargestFreeShape)},
	})
	if len(n.Chips) > 0 {
		table := [][]string{{"POSITION", "DEVICE", "CARD", "STATE", "HOLDER", "REASON"}}
		for _, chip := range n.Chips {
			var holders []string
			for _, holder := range chip.Holders {
				holders = append(holders, holder.describe(style.Wide))
			}
			table = append(table, []string{
				strconv.Itoa(chip.Position), chip.Name, chip.Card, string(chip.shownState()), strings.Join(holders, "; "), chip.Reason,
			})
		}
		lines = slices.Concat(lines, []string{"", style.chipMap(n.Chips), style.legend(n)}, align(table))
	}
	return strings.Join(lines, "\n") + "\n"
}

func (h Holder) describe(allPods bool) string {
	text := strings.ToLower(string(h.Kind)) + " " + h.Name
	if h.Namespace != "" {
		text = strings.ToLower(string(h.Kind)) + " " + path.Join(h.Namespace, h.Name)
	}
	switch {
	case len(h.Pods) == 1:
		text += ", pod " + h.Pods[0]
	case len(h.Pods) > maxPods && !allPods:
		text += fmt.Sprintf(", pods %s and %d more", strings.Join(h.Pods[:maxPods], ", "), len(h.Pods)-maxPods)
	case len(h.Pods) > 1:
		text += ", pods " + strings.Join(h.Pods, ", ")
	}
	if h.Limits != "" {
		text += ", limits " + h.Limits
	}
	if h.Unprepared {
		text += " (not yet prepared)"
	}
	return text
}

// align pads a table's cells into columns, and returns a line for each row.
func align(table [][]string) (lines []string) {
	var out strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range table {
		_, _ = fmt.Fprintln(columns, strings.Join(row, "\t")) // Writing to a strings.Builder cannot fail.
	}
	_ = columns.Flush()
	for line := range strings.Lines(out.String()) {
		lines = append(lines, strings.TrimRight(line, " \n"))
	}
	return lines
}
