package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/sim"
)

// testEviction kills the chip of one Deployment for each way of asking, and sees each heal with one eviction.
// It needs the chart's defaults with a short health.eviction.after, and the gate DRAExtendedResource.
func testEviction(t *testing.T, c *harness.Cluster, node npuNode) {
	ns, host := c.Namespace(t), c.Hardware(t, node.name)
	pods := map[string]*corev1.Pod{"limits": limitsPodOn("", node.name, 1)}
	npusOf := func(pod string) harness.NPUs { return ns.FromPlugin(pod, "main") }
	var neighbour harness.NPUs
	if node.api == v1alpha1.APIDRA {
		neighbour = node.run(t, ns, "neighbour", 2)
		npusOf = func(pod string) harness.NPUs { return ns.FromDRA(pod, "main") }
		pods["any-chips"] = limitsPodOn("", node.name, 1)
		pods["any-chips"].Annotations = anyChips
		template := &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Name: "one"}}
		template.Spec.Spec.Devices.Requests = []resourcev1.DeviceRequest{harness.Request("npus", 1)}
		ns.Create(template)
		ns.Claim("named", harness.Request("npus", 1))
		for name, claim := range map[string]corev1.PodResourceClaim{
			"template": {Name: "npu", ResourceClaimTemplateName: &template.Name},
			"named":    {Name: "npu", ResourceClaimName: new("named")},
		} {
			pods[name] = harness.Pod("", node.name, harness.Container("main", "npu"))
			pods[name].Spec.ResourceClaims = []corev1.PodResourceClaim{claim}
		}
	} else {
		// The kubelet admits this pod onto a chip, and cannot start it until the ConfigMap exists.
		gate := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "gate"}}
		pod := limitsPodOn("", node.name, 1)
		pod.Spec.Volumes = []corev1.Volume{{Name: "gate", VolumeSource: corev1.VolumeSource{ConfigMap: gate}}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "gate", MountPath: "/gate"}}
		pods["unstarted"] = pod
	}
	for name, pod := range pods {
		deploy(t, c, ns, name, pod)
	}

	victims, dead := map[string]string{}, map[string]string{}
	for name := range pods {
		victims[name] = awaitReplica(t, c, ns, name, "")
		if name != "unstarted" {
			ns.AwaitReady(victims[name])
		}
		dead[name] = npusOf(victims[name]).Addresses[0]
	}
	for _, address := range dead {
		harness.Check(t, host.SetStatus(address, sim.Fault))
	}
	// The plugin reads a chip afresh before it starts a container, so it refuses the unstarted pod from here on.
	ns.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "gate"}})

	for name, victim := range victims {
		awaitEvent(t, c, ns.Name, victim, "NPUEvicted", harness.DeviceName(dead[name]))
		replacement := awaitReplica(t, c, ns, name, victim)
		ns.AwaitReady(replacement)
		npus := npusOf(replacement)
		if slices.Contains(npus.Addresses, dead[name]) {
			t.Errorf("%s has the dead chip %s again", replacement, dead[name])
		}
		ns.ExpectNPUs(replacement, "main", npus)
	}
	var evictions corev1.EventList
	harness.Check(t, c.API.List(t.Context(), &evictions, client.InNamespace(ns.Name), client.MatchingFields{"reason": "NPUEvicted"}))
	if len(evictions.Items) != len(victims) {
		t.Errorf("%d evictions healed %d Deployments", len(evictions.Items), len(victims))
	}
	if node.api == v1alpha1.APIDRA {
		expectUndisturbed(t, ns, "neighbour", neighbour)
	}
	for _, address := range dead {
		harness.Check(t, host.SetStatus(address, sim.Ready))
	}
	node.awaitOffered(t, c, 0)
}

// deploy creates a Deployment of one replica, and deletes it before the namespace's cleanup waits for the pods.
func deploy(t *testing.T, c *harness.Cluster, ns *harness.Namespace, name string, pod *corev1.Pod) {
	t.Helper()
	labels := map[string]string{"app": name}
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: pod.Annotations}, Spec: pod.Spec},
	}}
	ns.Create(deployment)
	t.Cleanup(func() { harness.Check(t, c.API.Delete(context.Background(), deployment)) })
}

// awaitReplica waits until a kubelet has admitted a pod of the Deployment other than the former, and returns its name.
func awaitReplica(t *testing.T, c *harness.Cluster, ns *harness.Namespace, deployment, former string) (name string) {
	t.Helper()
	harness.Eventually(t, "a new pod of Deployment "+deployment, func(ctx context.Context) error {
		var pods corev1.PodList
		err := c.API.List(ctx, &pods, client.InNamespace(ns.Name), client.MatchingLabels{"app": deployment})
		for _, pod := range pods.Items {
			if pod.Name != former && pod.Status.StartTime != nil {
				name = pod.Name
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("none of its %d pods is new and admitted", len(pods.Items)))
	})
	return name
}
