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
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/inspect/doctor"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Source is what a bundle is made from.
type Source struct {
	Install *clusterinfo.Install
	Report  doctor.Report
	// Reader lists events, and Logs opens a container's log.
	Reader client.Reader
	Logs   func(ctx context.Context, pod *corev1.Pod, options *corev1.PodLogOptions) (io.ReadCloser, error)
}

// Write writes the bundle as a tar.gz. The file omitted.txt in the bundle names whatever could not be read.
func (s Source) Write(ctx context.Context, to io.Writer) error {
	in := s.Install
	nodes, rblnNodes := npuNodes(in)
	controllers := slices.DeleteFunc(slices.Clone(in.Deployments), func(d *appsv1.Deployment) bool {
		return !clusterinfo.IsController(d)
	})
	daemonSets := slices.DeleteFunc(slices.Clone(in.DaemonSets), func(d *appsv1.DaemonSet) bool {
		return d.Labels[rbln.NameLabel] != rbln.Name
	})
	workloads := slices.Concat(objects(controllers), objects(daemonSets), objects(in.Pods))
	events, omitted := s.events(ctx, workloads, objects(nodes))

	secrets := &redactor{secrets: map[string]bool{}}
	scheme := kube.Scheme()
	documents := map[string][]any{}
	for resource, list := range map[clusterinfo.Resource][]client.Object{
		clusterinfo.Policies:    objects(in.Policies),
		clusterinfo.Drivers:     objects(in.Drivers),
		clusterinfo.RBLNNodes:   objects(rblnNodes),
		clusterinfo.Nodes:       objects(nodes),
		clusterinfo.Deployments: objects(controllers),
		clusterinfo.DaemonSets:  objects(daemonSets),
		clusterinfo.Pods:        objects(in.Pods),
		clusterinfo.Classes:     objects(in.Classes),
		clusterinfo.Slices:      objects(in.Slices),
		clusterinfo.Claims:      objects(in.Claims),
		clusterinfo.Templates:   objects(in.Templates),
		"events":                objects(events),
	} {
		if err := in.ListErrors[resource]; err != nil {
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
			// Users write the env of a policy or a driver, so none of its variables is known to be harmless.
			trustEnv := resource != clusterinfo.Policies && resource != clusterinfo.Drivers
			secrets.strip(document, trustEnv)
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
	return writeArchive(to, files)
}

// printable makes each line of a text safe to show in a terminal, and keeps the line breaks.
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

func npuNodes(in *clusterinfo.Install) (nodes []*corev1.Node, rblnNodes []*v1alpha1.RBLNNode) {
	add := func(node corev1.Node) {
		node.Status.Images = nil // The list of images is long, and reveals what users run.
		nodes = append(nodes, &node)
	}
	for _, node := range in.Nodes {
		rblnNodes = append(rblnNodes, node.RBLNNode)
		if node.KubeNode != nil {
			add(*node.KubeNode)
		}
	}
	for _, node := range in.NodesWithoutRBLNNode {
		if node.Labels[config.PresentLabel] == "true" {
			add(*node)
		}
	}
	return nodes, rblnNodes
}

func writeArchive(to io.Writer, files map[string]string) error {
	compressed := gzip.NewWriter(to)
	archive := tar.NewWriter(compressed)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		header := &tar.Header{Name: "rbln-bundle/" + name, Mode: 0o600, Size: int64(len(files[name])), ModTime: time.Now()}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, files[name]); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), compressed.Close())
}
