package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
)

const (
	// Resource is the extended resource's default name.
	Resource corev1.ResourceName = "rebellions.ai/npu"
	// KubeletCheckpoint is where a node's kubelet keeps what it knows of device plugins.
	KubeletCheckpoint = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
)

// Limited runs the probe with a limit on an extended resource.
func Limited(name string, kind corev1.ResourceName, count int) corev1.Container {
	container := Container(name)
	container.Resources.Limits = corev1.ResourceList{kind: *resource.NewQuantity(int64(count), resource.DecimalSI)}
	return container
}

// Pod returns a pod as it is now.
func (n *Namespace) Pod(name string) *corev1.Pod {
	n.t.Helper()
	pod, err := n.cluster.Client().CoreV1().Pods(n.Name).Get(n.t.Context(), name, metav1.GetOptions{})
	Check(n.t, err)
	return pod
}

// FromPlugin returns the NPUs that the kubelet took from the device plugin for a container, by the
// kubelet's own account. There must be some.
func (n *Namespace) FromPlugin(name, container string) NPUs {
	n.t.Helper()
	pod := n.Pod(name)
	data, err := os.ReadFile(n.cluster.Node(pod.Spec.NodeName).Root() + KubeletCheckpoint)
	Check(n.t, err)
	var checkpoint struct {
		Data struct {
			PodDeviceEntries []struct {
				PodUID, ContainerName string
				DeviceIDs             map[int][]string // by NUMA node
			}
		}
	}
	Check(n.t, json.Unmarshal(data, &checkpoint))
	npus := NPUs{Node: pod.Spec.NodeName}
	for _, entry := range checkpoint.Data.PodDeviceEntries {
		if entry.PodUID != string(pod.UID) || entry.ContainerName != container {
			continue
		}
		for _, ids := range entry.DeviceIDs {
			for _, id := range ids {
				npus.Addresses = append(npus.Addresses, addressOf(n.t, id))
			}
		}
	}
	if len(npus.Addresses) == 0 {
		n.t.Fatalf("%s/%s has nothing from a device plugin", name, container)
	}
	slices.Sort(npus.Addresses)
	return npus
}

// FromDRA returns the NPUs of a container's claims, whether its author, admission or the scheduler made them. There must be some.
func (n *Namespace) FromDRA(name, container string) NPUs {
	n.t.Helper()
	pod := n.Pod(name)
	var requests []string
	if claim := pod.Status.ExtendedResourceClaimStatus; claim != nil {
		for _, mapping := range claim.RequestMappings {
			if mapping.ContainerName == container {
				requests = append(requests, claim.ResourceClaimName+"/"+mapping.RequestName)
			}
		}
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	own := containers[slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == container })]
	for _, declared := range pod.Spec.ResourceClaims {
		claim, _, err := resourceclaim.Name(pod, &declared)
		Check(n.t, err)
		for _, used := range own.Resources.Claims {
			if used.Name == declared.Name {
				requests = append(requests, path.Join(*claim, used.Request))
			}
		}
	}
	if len(requests) == 0 {
		n.t.Fatalf("%s/%s has no claim", name, container)
	}
	return n.Allocated(requests...)
}

// AwaitNoClaims waits until the namespace has neither a claim nor a template.
func (n *Namespace) AwaitNoClaims() {
	n.t.Helper()
	Eventually(n.t, "the claims and templates to go", func(ctx context.Context) error {
		resources, one := n.cluster.Client().ResourceV1(), metav1.ListOptions{Limit: 1}
		claims, claimsErr := resources.ResourceClaims(n.Name).List(ctx, one)
		templates, templatesErr := resources.ResourceClaimTemplates(n.Name).List(ctx, one)
		if err := errors.Join(claimsErr, templatesErr); err != nil || len(claims.Items)+len(templates.Items) == 0 {
			return err
		}
		return fmt.Errorf("there are still claims (%t) or templates (%t)", len(claims.Items) > 0, len(templates.Items) > 0)
	})
}

// StatusOf returns the status of one of a pod's containers or init containers, which may be empty.
func StatusOf(pod *corev1.Pod, container string) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// AwaitRunning waits until a container runs under another ID than former, and returns that ID.
func (n *Namespace) AwaitRunning(name, container, former string) (id string) {
	n.t.Helper()
	Eventually(n.t, name+"/"+container+" to start", func(context.Context) error {
		pod := n.Pod(name)
		status := StatusOf(pod, container)
		if id = status.ContainerID; id == former || status.State.Running == nil {
			return fmt.Errorf("the pod is %s %s, and the container %s", pod.Status.Phase, pod.Status.Message, &status.State)
		}
		return nil
	})
	return id
}

// Stop has a running probe end with success, behind the kubelet's back. It returns the container's ID.
func (n *Namespace) Stop(name, container string) string {
	n.t.Helper()
	return n.cluster.StopProbe(n.t, n.Pod(name), container)
}

// StopProbe is Namespace.Stop for the container in a pod's status. It needs neither the kubelet nor the API server.
func (c *Cluster) StopProbe(t testing.TB, pod *corev1.Pod, container string) string {
	t.Helper()
	node, status := c.Node(pod.Spec.NodeName), StatusOf(pod, container)
	// A container counts as running before its program does. Until the probe has its handler, a SIGTERM is
	// dropped, since it goes to PID 1, or makes Go's runtime exit with a failure. The report follows the handler.
	log := fmt.Sprintf("/var/log/pods/%s_%s_%s/%s/%d.log", pod.Namespace, pod.Name, pod.UID, container, status.RestartCount)
	Eventually(t, pod.Name+"/"+container+" to log its report", func(context.Context) error {
		text, err := os.ReadFile(node.Root() + log)
		if err == nil && !strings.Contains(string(text), "NPUs:") {
			err = fmt.Errorf("%s holds %q", log, text)
		}
		return err
	})
	_, err := node.Run(t.Context(), "ctr", "--namespace=k8s.io", "tasks", "kill", strings.TrimPrefix(status.ContainerID, "containerd://"))
	Check(t, err)
	return status.ContainerID
}

// AwaitReachable waits until commands run in a container. A kubelet that has just restarted
// serves before it has taken up its pods.
func (n *Namespace) AwaitReachable(pod, container string) {
	n.t.Helper()
	Eventually(n.t, "the kubelet to know pod "+pod, func(ctx context.Context) error {
		_, err := n.cluster.Probe(ctx, n.Name, pod, container)
		return err
	})
}
