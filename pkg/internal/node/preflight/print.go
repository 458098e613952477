package preflight

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/prose"
)

// page lays a report out. Its cells may hold any text of the host's.
type page struct{ *tabwriter.Writer }

// heading starts a section. Like row, it ignores a write error, because Flush returns that error later.
func (p page) heading(text string) { _, _ = fmt.Fprintf(p, "\n%s\n", text) }

func (p page) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = prose.Printable(cmp.Or(cell, "-"))
	}
	_, _ = fmt.Fprintf(p, "  %s\n", strings.Join(cells, "\t"))
}

func (p page) list(heading string, items []string) {
	if len(items) > 0 {
		p.heading(heading)
	}
	for _, item := range items {
		p.row(item)
	}
}

// Print writes the report for a person, with the verdict last.
func (r Report) Print(w io.Writer) error {
	var text strings.Builder
	p := page{tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)}
	p.heading("Node")
	p.row("workload", r.Workload)
	p.row("driver", r.DriverVersion)
	p.row("driver's files below", r.DriverRoot)
	p.row("container runtime", r.Runtime)
	if len(r.Devices) > 0 {
		r.printDevices(p)
		r.printPublished(p)
	}
	if len(r.Groups) > 0 {
		p.heading("RSD groups")
	}
	for _, group := range r.Groups {
		holders := cmp.Or(strings.Join(group.Holders, ", "), "no holder")
		p.row(strconv.Itoa(group.ID), strings.Join(group.Members, ", "), holders)
	}
	var files []string
	for _, library := range r.Libraries {
		files = append(files, library.HostPath)
	}
	slices.Sort(files)
	p.list("Files that containers would get (-o json says where)", slices.Compact(files))
	p.list("The agent would", r.Changes)
	p.heading("Uncertain facts")
	for _, verdict := range []Verdict{Refuted, Confirmed, Observed, Unknown} {
		for _, fact := range r.Facts {
			if fact.Verdict == verdict {
				p.row(string(verdict), fact.Subject+": "+fact.Evidence)
			}
		}
	}
	if r.Exercise != nil {
		p.list("Exercise of "+r.Exercise.Device, r.Exercise.Steps)
	}
	p.list("Warnings", r.Warnings)
	p.list("This node cannot be served as it is", r.Blockers)
	if r.Servable {
		p.heading("This node can be served.")
	}
	if err := p.Flush(); err != nil {
		return err
	}
	_, err := io.WriteString(w, strings.TrimPrefix(text.String(), "\n"))
	return err
}

func (r Report) printDevices(p page) {
	p.heading("Devices")
	p.row("NAME", "NODE", "PRODUCT", "MEMORY", "GROUP", "STATE", "HOLDERS")
	for _, d := range r.Devices {
		group, state := "", "ready"
		if d.Group != nil {
			group = strconv.Itoa(*d.Group)
		}
		if d.Problem != "" {
			state = "unusable"
		}
		memory := fmt.Sprintf("%.1f GiB", float64(d.Memory)/(1<<30))
		p.row(d.Name, d.Node, d.Attributes["product"], memory, group, state, strings.Join(d.Holders, ", "))
	}
}

// printPublished gives each attribute once if all devices agree on it.
func (r Report) printPublished(p page) {
	place := []string{"position"}
	for _, size := range npu.BlockSizes {
		place = append(place, "block"+strconv.Itoa(size))
	}
	names := map[string]bool{}
	for _, d := range r.Devices {
		for name := range d.Attributes {
			names[name] = true
		}
	}
	var own []string
	p.heading("Attributes that every device would be published with")
	for _, name := range slices.Sorted(maps.Keys(names)) {
		first := r.Devices[0].Attributes[name]
		if slices.Contains(place, name) {
			continue
		} else if slices.ContainsFunc(r.Devices, func(d Device) bool { return d.Attributes[name] != first }) {
			own = append(own, name)
		} else {
			p.row(name, first)
		}
	}
	table := func(heading string, columns []string, resource bool) {
		p.heading(heading)
		header := append([]string{"NAME"}, columns...)
		for i, column := range header {
			header[i] = column[strings.LastIndex(column, "/")+1:]
		}
		if resource {
			header = append(header, "RESOURCE")
		}
		p.row(header...)
		for _, d := range r.Devices {
			cells := []string{d.Name}
			for _, column := range columns {
				cells = append(cells, d.Attributes[column])
			}
			if resource {
				cells = append(cells, d.Resource)
			}
			p.row(cells...)
		}
	}
	if len(own) > 0 {
		table("Attributes that would differ", own, false)
	}
	table("Blocks (a negative number is none), and the device plugin's resource", place, true)
}
