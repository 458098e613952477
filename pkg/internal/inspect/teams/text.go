package teams

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"

	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/quota"
)

const maxNames = 5

// Text draws a row for each namespace. With wide, it names the pods that are idle or wait.
func (r Report) Text(wide bool) string {
	if len(r.Namespaces) == 0 {
		return "No namespace has an NPU quota, or holds or asks for NPUs.\n"
	}
	var out strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprint(columns, "NAMESPACE\tQUOTA\tHELD\tIDLE\tWAITING\tCAN-START")
	if wide {
		fmt.Fprint(columns, "\tIDLE-HOLDERS\tWAITING-PODS")
	}
	for _, u := range r.Namespaces {
		var quotas []string
		for _, q := range u.Quotas {
			quotas = append(quotas, q.text())
		}
		fmt.Fprintf(columns, "\n%s\t%s\t%d\t%d\t%d\t%d", u.Namespace, cell(quotas), u.Held, u.Idle, len(u.WaitingPods), u.CanStart)
		if wide {
			fmt.Fprintf(columns, "\t%s\t%s", cell(u.IdleHolders), cell(u.WaitingPods))
		}
	}
	fmt.Fprintln(columns)
	_ = columns.Flush() // Writing to a strings.Builder cannot fail.
	return out.String()
}

func cell(items []string) string {
	return cmp.Or(strings.Join(prose.Few(items, maxNames), ", "), "none")
}

// text gives the use and the limit. It names the key or the quota only if that counts a part of the namespace's NPUs.
func (q Quota) text() string {
	text := fmt.Sprintf("%v/%v", q.Used, q.Hard)
	if q.Key != quota.TotalKey {
		text += " " + string(q.Key)
	}
	if q.Scoped {
		text += " in the scope of " + q.Name
	}
	return text
}
