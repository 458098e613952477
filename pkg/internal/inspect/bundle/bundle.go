// Package bundle packs what a bug report needs. It reads no Secret, no ConfigMap and no user's pod.
package bundle

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/inspect/doctor"
	"rbln-npu-operator/pkg/internal/inspect/survey"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
)

const maxEvents = 2000

// eventFilters choose the events of interest outside the operator's namespace.
var eventFilters = []client.MatchingFields{
	{"involvedObject.kind": "Node"}, {"involvedObject.kind": "RBLNClusterPolicy"}, {"involvedObject.kind": "RBLNDriver"},
	{"reason": "FailedPrepareDynamicResources"}, {"reason": "UnexpectedAdmissionError"},
	{"reason": "NPUUnhealthy"}, {"reason": "NPUEvicted"}, {"reason": "NPUEvictionBlocked"}, {"reason": "NPUEvictionSkipped"},
}

// Source is what a bundle is made from.
type Source struct {
	Install *survey.Install
	Report  doctor.Report
	// Reader lists events, and Logs opens a container's log.
	Reader client.Reader
	Logs   func(ctx context.Context, pod *corev1.Pod, options *corev1.PodLogOptions) (io.ReadCloser, error)
}

// Write writes a tar.gz. What cannot be read is named in its omitted.txt.
func (s Source) Write(ctx context.Context, to io.Writer) error {
	in := s.Install
	nodes, reports := npuNodes(in)
	controllers := slices.DeleteFunc(slices.Clone(in.Deployments), func(d *appsv1.Deployment) bool { return !survey.IsController(d) })
	daemonSets := slices.DeleteFunc(slices.Clone(in.DaemonSets), func(d *appsv1.DaemonSet) bool { return d.Labels[rbln.NameLabel] != rbln.Name })
	workloads := slices.Concat(objects(controllers), objects(daemonSets), objects(in.Pods))
	events, omitted := s.events(ctx, workloads, objects(nodes))

	secrets, scheme := &redactor{secrets: map[string]bool{}}, kube.Scheme()
	documents := map[string][]any{}
	for resource, list := range map[survey.Resource][]client.Object{
		survey.Policies: objects(in.Policies), survey.Drivers: objects(in.Drivers), survey.Reports: objects(reports), survey.Nodes: objects(nodes),
		survey.Deployments: objects(controllers), survey.DaemonSets: objects(daemonSets), survey.Pods: objects(in.Pods),
		survey.Classes: objects(in.Classes), survey.Slices: objects(in.Slices), survey.Claims: objects(in.Claims),
		survey.Templates: objects(in.Templates), "events": objects(events),
	} {
		if err := in.Unread[resource]; err != nil {
			omitted = append(omitted, fmt.Sprintf("%s: %v", resource, err))
		}
		file := "resources/" + string(resource) + ".yaml"
		for _, object := range list {
			document, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
			if err != nil {
				return fmt.Errorf("encode %s %s: %w", resource, object.GetName(), err)
			}
			if kinds, _, err := scheme.ObjectKinds(object); err == nil {
				document["apiVersion"], document["kind"] = kinds[0].ToAPIVersionAndKind()
			}
			secrets.strip(document, resource != survey.Policies && resource != survey.Drivers)
			documents[file] = append(documents[file], document)
		}
	}
	findings, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&s.Report)
	if err != nil {
		return fmt.Errorf("encode the findings: %w", err)
	}
	documents["findings.yaml"] = []any{findings}

	files, unreadLogs := s.logs(ctx)
	files["findings.txt"] = s.Report.Text(false, true)
	omitted = append(omitted, unreadLogs...)
	if len(omitted) > 0 {
		files["omitted.txt"] = strings.Join(slices.Sorted(slices.Values(omitted)), "\n") + "\n"
	}
	scrub := secrets.scrubber()
	for name, text := range files {
		files[name] = printable(scrub(text))
	}
	for name, list := range documents {
		var text strings.Builder
		for _, document := range list {
			encoded, err := yaml.Marshal(scrubAll(document, func(text string) string { return printable(scrub(text)) }))
			if err != nil {
				return fmt.Errorf("encode %s: %w", name, err)
			}
			text.WriteString("---\n" + string(encoded))
		}
		files[name] = text.String()
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return pack(to, files)
}

// printable keeps lines, and makes each safe to show in a terminal.
func printable(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = prose.Printable(line)
	}
	return strings.Join(lines, "\n")
}

func objects[T client.Object](typed []T) []client.Object {
	all := make([]client.Object, len(typed))
	for i, object := range typed {
		all[i] = object
	}
	return all
}

func npuNodes(in *survey.Install) (nodes []*corev1.Node, reports []*v1alpha1.RBLNNode) {
	add := func(node corev1.Node) {
		node.Status.Images = nil // long, and they tell what users run
		nodes = append(nodes, &node)
	}
	for _, node := range in.Nodes {
		reports = append(reports, node.Report)
		if node.Object != nil {
			add(*node.Object)
		}
	}
	for _, node := range in.Unreported {
		if node.Labels[config.PresentLabel] == "true" {
			add(*node)
		}
	}
	return nodes, reports
}

// events returns the newest events about the operator, its nodes and failures to hand out an NPU.
func (s Source) events(ctx context.Context, workloads, nodes []client.Object) (events []*corev1.Event, omitted []string) {
	ours, namespaces := map[client.ObjectKey]bool{}, map[string]bool{}
	for _, object := range slices.Concat(workloads, nodes) {
		ours[client.ObjectKeyFromObject(object)], namespaces[object.GetNamespace()] = true, true
	}
	found := map[client.ObjectKey]*corev1.Event{}
	collect := func(option client.ListOption, onlyOurs bool) {
		listed, err := survey.List[corev1.Event, corev1.EventList](ctx, s.Reader, option)
		if err != nil {
			omitted = append(omitted, fmt.Sprintf("events (%v): %v", option, err))
		}
		for _, event := range listed {
			if about := event.InvolvedObject; !onlyOurs || ours[client.ObjectKey{Namespace: about.Namespace, Name: about.Name}] {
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

// dropFromBusiest drops so many of the events, which are sorted from old to new. It takes the oldest of
// the namespaces that have the most, so that one tenant's Events cannot displace the others.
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

func pack(to io.Writer, files map[string]string) error {
	compressed := gzip.NewWriter(to)
	archive := tar.NewWriter(compressed)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := archive.WriteHeader(&tar.Header{Name: "rbln-bundle/" + name, Mode: 0o600, Size: int64(len(files[name])), ModTime: time.Now()}); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, files[name]); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), compressed.Close())
}
