package bundle

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	maxPods  = 40
	maxLines = 2000
	maxBytes = 1 << 20
	// logTimeout ends the wait for a node that is down.
	logTimeout = 15 * time.Second
)

// logs reads the logs of at most maxPods pods: first the controller's, then the pods on nodes that have findings, then
// the other pods.
func (s Source) logs(ctx context.Context) (files map[string]string, omitted []string) {
	ranks := map[string]int{}
	for i, node := range s.Report.NodeNames() {
		ranks[node] = i + 1
	}
	rank := func(pod *corev1.Pod) int {
		if pod.Labels[rbln.ComponentLabel] == rbln.Controller {
			return 0
		}
		return cmp.Or(ranks[pod.Spec.NodeName], len(ranks)+1)
	}
	pods := slices.SortedStableFunc(slices.Values(s.Install.Pods), func(a, b *corev1.Pod) int {
		return cmp.Compare(rank(a), rank(b))
	})
	if extra := len(pods) - maxPods; extra > 0 {
		pods = pods[:maxPods]
		omitted = []string{fmt.Sprintf("logs: %s past the limit of %d", prose.Count(extra, "pod"), maxPods)}
	}
	files = map[string]string{}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(8)
	fetch := func(pod *corev1.Pod, container, suffix string, previous bool) {
		group.Go(func() error {
			name := path.Join("logs", pod.Namespace, pod.Name, container+suffix)
			options := &corev1.PodLogOptions{
				Container: container, Previous: previous, Timestamps: true, TailLines: new(int64(maxLines)),
			}
			text, err := s.log(ctx, pod, options)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				omitted = append(omitted, fmt.Sprintf("%s: %v", name, err))
			} else {
				files[name] = text
			}
			return nil
		})
	}
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			fetch(pod, container.Name, ".log", false)
			if container.RestartCount > 0 {
				fetch(pod, container.Name, ".previous.log", true)
			}
		}
	}
	_ = group.Wait() // The goroutines record their failures in omitted, and return no error.
	return files, omitted
}

// log returns the last maxBytes of a container's log. The API's own limit on bytes is of no use, because it cuts off
// the end. log cuts only between lines, since the redactor would not recognise a part of a secret.
func (s Source) log(ctx context.Context, pod *corev1.Pod, options *corev1.PodLogOptions) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	stream, err := s.Logs(ctx, pod, options)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	const readLimit = 16 * maxBytes
	data, err := io.ReadAll(io.LimitReader(stream, readLimit))
	text := string(data)
	if len(text) == readLimit {
		text = text[:strings.LastIndex(text, "\n")+1]
	}
	if len(text) > maxBytes {
		_, text, _ = strings.Cut(text[len(text)-maxBytes:], "\n")
	}
	return strings.Clone(text), err
}
