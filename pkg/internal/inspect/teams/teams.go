// Package teams works out what each namespace may have, holds and waits for. It is the command `kubectl rbln usage`.
package teams

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/inspect/status"
	"rbln-npu-operator/pkg/internal/limits"
	"rbln-npu-operator/pkg/internal/quota"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Report is the output of the command.
type Report struct {
	Namespaces []Usage `json:"namespaces"`
	// Notes say what could not be read, and what follows from that.
	Notes []string `json:"notes,omitempty"`
}

// Usage is one namespace's share of the NPUs.
type Usage struct {
	Namespace string  `json:"namespace"`
	Quotas    []Quota `json:"quotas,omitempty"`
	// Held counts the chips that the namespace has, faulty ones included. Idle counts those of them that do no work.
	Held int `json:"held"`
	Idle int `json:"idle"`
	// IdleHolders names the pods that have the idle chips, or the claim if no pod is known.
	IdleHolders []string `json:"idleHolders,omitempty"`
	// WaitingPods names the pods that ask for NPUs and have no node.
	WaitingPods []string `json:"waitingPods,omitempty"`
	// CanStart is the largest limit of whole chips for which both the quotas and one node have room now.
	CanStart int `json:"canStart"`
}

// Quota is one key of one ResourceQuota. Used is counted as the webhook counts it, so it includes the pods that wait.
type Quota struct {
	Name   string              `json:"name"`
	Key    corev1.ResourceName `json:"key"`
	Scoped bool                `json:"scoped,omitempty"`
	Used   float64             `json:"used"`
	Hard   float64             `json:"hard"`
}

// team gathers the objects of one namespace.
type team struct {
	usage   Usage
	quotas  []*corev1.ResourceQuota
	counted quota.Namespace
}

// roster has the teams by namespace.
type roster map[string]*team

func (r roster) team(namespace string) *team {
	if r[namespace] == nil {
		r[namespace] = &team{usage: Usage{Namespace: namespace}}
	}
	return r[namespace]
}

func (r roster) addChips(fleet status.Fleet) {
	for _, node := range fleet.Nodes {
		for _, chip := range node.Chips {
			// For a moment a chip can have two holders: one that is ending, and the one that the scheduler has chosen next.
			counted := map[string]bool{}
			for _, holder := range chip.Holders {
				if holder.Namespace != "" && !counted[holder.Namespace] {
					counted[holder.Namespace] = true
					r.team(holder.Namespace).addChip(chip, holder)
				}
			}
		}
	}
}

func (t *team) addChip(chip status.Chip, holder status.Holder) {
	t.usage.Held++
	if chip.IdleSince == nil || holder.Unprepared {
		return
	}
	t.usage.Idle++
	if len(holder.Pods) == 0 {
		t.usage.IdleHolders = append(t.usage.IdleHolders, holder.Name)
	}
	t.usage.IdleHolders = append(t.usage.IdleHolders, holder.Pods...)
}

func (r roster) usages(fleet status.Fleet) []Usage {
	room := roomByAPI(fleet)
	usages := []Usage{}
	for _, namespace := range slices.Sorted(maps.Keys(r)) {
		t := r[namespace]
		t.counted.Driver = fleet.DriverName
		for _, q := range t.quotas {
			for _, key := range quota.Keys(q, fleet.DriverName) {
				hard := q.Spec.Hard[key]
				t.usage.Quotas = append(t.usage.Quotas, Quota{
					Name: q.Name, Key: key, Scoped: quota.HasScopes(q), Used: t.counted.Used(q, key), Hard: hard.AsApproximateFloat64(),
				})
			}
		}
		t.usage.CanStart = t.largestStart(room)
		t.usage.IdleHolders = slices.Compact(slices.Sorted(slices.Values(t.usage.IdleHolders)))
		slices.Sort(t.usage.WaitingPods)
		usages = append(usages, t.usage)
	}
	return usages
}

// roomByAPI returns the most chips that one node of each API has for a pod. Under DRA, a pod's limits wait for an
// aligned block. The device plugin takes any free chips.
func roomByAPI(fleet status.Fleet) map[v1alpha1.API]int {
	room := map[v1alpha1.API]int{}
	for _, node := range fleet.Nodes {
		api, chips := v1alpha1.API(node.API), node.LargestFreeShape
		if api == v1alpha1.APIDevicePlugin {
			chips = node.FreeWholeChips
		}
		room[api] = max(room[api], chips)
	}
	return room
}

// largestStart tries ever smaller pods against the quotas, in the form that admission would give them on each API.
func (t *team) largestStart(room map[v1alpha1.API]int) (largest int) {
	for size := room[v1alpha1.APIDRA]; size > largest; size-- {
		template := limits.Template{Resource: rbln.Resource, NPUs: size, Placement: limits.Aligned}
		if t.admits(quota.Pod{Claims: []quota.PodClaim{{Template: template.Name()}}}) {
			largest = size
		}
	}
	for size := room[v1alpha1.APIDevicePlugin]; size > largest; size-- {
		if t.admits(quota.Pod{Limits: map[corev1.ResourceName]int64{rbln.Resource: int64(size)}}) {
			largest = size
		}
	}
	return largest
}

func (t *team) admits(pod quota.Pod) bool {
	pod.UID = "new"
	after := t.counted.With([]quota.Pod{pod}, nil)
	return !slices.ContainsFunc(t.quotas, func(q *corev1.ResourceQuota) bool { return quota.Check(q, t.counted, after) != nil })
}
