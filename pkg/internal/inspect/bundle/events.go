package bundle

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
)

const maxEvents = 2000

// eventFilters choose the events of interest outside the operator's namespace.
var eventFilters = []client.MatchingFields{
	{"involvedObject.kind": "Node"}, {"involvedObject.kind": "RBLNClusterPolicy"}, {"involvedObject.kind": "RBLNDriver"},
	{"reason": "FailedPrepareDynamicResources"}, {"reason": "UnexpectedAdmissionError"},
	{"reason": "NPUUnhealthy"}, {"reason": "NPUEvicted"}, {"reason": "NPUEvictionBlocked"}, {"reason": "NPUEvictionSkipped"},
}

// events returns the newest events about the operator, its nodes, and failures to give a pod an NPU.
func (s Source) events(ctx context.Context, workloads, nodes []client.Object) (events []*corev1.Event, omitted []string) {
	ours, namespaces := map[client.ObjectKey]bool{}, map[string]bool{}
	for _, object := range slices.Concat(workloads, nodes) {
		ours[client.ObjectKeyFromObject(object)] = true
		namespaces[object.GetNamespace()] = true
	}
	found := map[client.ObjectKey]*corev1.Event{}
	collect := func(option client.ListOption, onlyOurs bool) {
		listed, err := clusterinfo.List[corev1.Event, corev1.EventList](ctx, s.Reader, option)
		if err != nil {
			omitted = append(omitted, fmt.Sprintf("events (%v): %v", option, err))
		}
		for _, event := range listed {
			about := client.ObjectKey{Namespace: event.InvolvedObject.Namespace, Name: event.InvolvedObject.Name}
			if !onlyOurs || ours[about] {
				found[client.ObjectKeyFromObject(event)] = event
			}
		}
	}
	delete(namespaces, "")
	for namespace := range namespaces {
		collect(client.InNamespace(namespace), true)
	}
	for _, filter := range eventFilters {
		collect(filter, filter["involvedObject.kind"] == "Node")
	}
	events = slices.SortedFunc(maps.Values(found), func(a, b *corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })
	if extra := len(events) - maxEvents; extra > 0 {
		events = dropFromBusiest(events, extra)
		omitted = append(omitted, fmt.Sprintf("events: the oldest %d of the busiest namespaces", extra))
	}
	return events, omitted
}

// dropFromBusiest drops count events from a list that is sorted from old to new. It drops the oldest events of the
// namespaces that have the most, so that one tenant's events cannot displace all other events.
func dropFromBusiest(events []*corev1.Event, count int) []*corev1.Event {
	newerInNamespace, seen := map[*corev1.Event]int{}, map[string]int{}
	for _, event := range slices.Backward(events) {
		newerInNamespace[event] = seen[event.Namespace]
		seen[event.Namespace]++
	}
	slices.SortStableFunc(events, func(a, b *corev1.Event) int { return newerInNamespace[b] - newerInNamespace[a] })
	kept := events[count:]
	slices.SortStableFunc(kept, func(a, b *corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })
	return kept
}

func lastSeen(event *corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	if !event.LastTimestamp.IsZero() {
		return event.LastTimestamp.Time
	}
	return event.CreationTimestamp.Time
}
