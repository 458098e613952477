package why

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// events returns the events of a namespace that match the fields, the oldest first.
func (a *podAnalysis) events(ctx context.Context, namespace string, fields client.MatchingFields) []corev1.Event {
	items := func(l *corev1.EventList) []corev1.Event { return l.Items }
	events, _ := list(ctx, a, "Events", items, client.InNamespace(namespace), fields)
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })
	return events
}

// lastEvent returns the message of the pod's latest event with a reason. The UID leaves out the
// events of an earlier pod of the same name.
func (a *podAnalysis) lastEvent(ctx context.Context, reason string) string {
	events := a.events(ctx, a.pod.Namespace, client.MatchingFields{"involvedObject.uid": string(a.pod.UID), "reason": reason})
	if len(events) == 0 {
		return ""
	}
	return events[len(events)-1].Message
}

func lastSeen(event corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.LastTimestamp.Time, event.EventTime.Time)
}
