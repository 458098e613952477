package control_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

const (
	pools = 20
	chips = 32
	nfd   = "feature.node.kubernetes.io/"
)

func nodeName(i int) string { return fmt.Sprintf("npu-%05d.rack-%03d.example.test", i, i/16) }
func kernel(i int) string   { return fmt.Sprintf("6.8.0-%d-generic", 50+i%pools) }
func poolOf(i int) string   { return "atom-ubuntu22.04-" + kernel(i) }
func bootID(i int) string   { return hash("boot", i)[:36] }

func hash(kind string, i int) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, kind, i)))
}

// newNode has 100 labels of Node Feature Discovery, which differ between pools, some labels of its own, and 50 images.
func newNode(i int) *corev1.Node {
	name := nodeName(i)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: name,
		Labels: map[string]string{
			corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
			corev1.LabelTopologyZone: fmt.Sprint("zone-", i%3), "example.test/rack": fmt.Sprint(i / 16), "example.test/serial": hash("serial", i)[:16],
			nfd + "pci-1200_1eff.present": "true", nfd + "kernel-version.full": kernel(i),
			nfd + "system-os_release.ID": "ubuntu", nfd + "system-os_release.VERSION_ID": "22.04",
		},
		Annotations: map[string]string{"node.alpha.kubernetes.io/ttl": "0", "volumes.kubernetes.io/controller-managed-attach-detach": "true"},
	}}
	for feature := range 96 {
		flag := fmt.Sprintf("cpu-cpuid.FEATURE%03d", feature+i%pools)
		node.Labels[nfd+flag] = "true"
		node.Annotations["nfd.node.kubernetes.io/feature-labels"] += flag + ","
	}
	resources := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("192"), corev1.ResourceMemory: resource.MustParse("1536Gi"), corev1.ResourcePods: resource.MustParse("110")}
	node.Status = corev1.NodeStatus{
		Capacity: resources, Allocatable: resources,
		Addresses: []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: name}},
		NodeInfo: corev1.NodeSystemInfo{
			BootID: bootID(i), MachineID: hash("machine", i)[:32], KernelVersion: kernel(i), OSImage: "Ubuntu 22.04.5 LTS",
			KubeletVersion: "v1.34.3", ContainerRuntimeVersion: "containerd://2.1.4", OperatingSystem: "linux", Architecture: "amd64",
		},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", LastHeartbeatTime: metav1.Now()}},
	}
	for _, pressure := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: pressure, Status: corev1.ConditionFalse, Reason: "KubeletHasNo" + string(pressure)})
	}
	for image := range 50 {
		repository := fmt.Sprint("registry.test/models/server-", image)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{repository + "@sha256:" + hash("image", image), repository + ":v1"}, SizeBytes: 1 << 30})
	}
	return node
}

// newStatus is the report of a working node, four of whose eight cards are held by a claim each. Nodes differ in which.
func newStatus(i int, version, driverID string) v1alpha1.RBLNNodeStatus {
	status := v1alpha1.RBLNNodeStatus{
		ObservedGeneration: 1, BootID: bootID(i), Product: "RBLN-CA25", Family: "atom", DriverVersion: version, API: v1alpha1.APIDRA,
		Driver: v1alpha1.NodeDriver{Source: v1alpha1.DriverFromContainer, ID: driverID, Version: version},
		OS:     v1alpha1.NodeOS{ID: "ubuntu", VersionID: "22.04"}, NPUs: chips, Healthy: chips, Free: chips / 2,
	}
	for claim := range 4 {
		status.Holders = append(status.Holders, v1alpha1.Holder{Kind: v1alpha1.HolderClaim, Namespace: "serving", Name: "model-" + hash(nodeName(i), claim)[:20]})
	}
	heldCards := rand.New(rand.NewPCG(uint64(i), 0)).Perm(chips / 4)[:len(status.Holders)]
	for chip := range chips {
		holder := slices.Index(heldCards, chip/4)
		name := fmt.Sprintf("npu-0000-%02x-00-0", chip+16)
		status.Devices = append(status.Devices, v1alpha1.Device{
			Name: name, Product: status.Product, Position: int32(chip), Card: hash(nodeName(i), chip/4)[:16], Healthy: true, Free: holder < 0,
		})
		if holder >= 0 {
			status.Holders[holder].Devices = append(status.Holders[holder].Devices, name)
		}
	}
	condition := func(kind string, holds metav1.ConditionStatus, message string) metav1.Condition {
		return metav1.Condition{Type: kind, Status: holds, ObservedGeneration: 1, Reason: kind, Message: message, LastTransitionTime: metav1.Now()}
	}
	status.Conditions = []metav1.Condition{
		condition(v1alpha1.NodeReady, metav1.ConditionTrue, "the node offers its NPUs through DRA"),
		condition(v1alpha1.NodeValidated, metav1.ConditionTrue, "the binding, driver, rbln-smi and CDI checks pass"),
		condition(v1alpha1.NodeDevicePluginGone, metav1.ConditionTrue, "the kubelet lists no device plugin's resource"),
		condition(v1alpha1.NodeDegraded, metav1.ConditionFalse, "every NPU is healthy"),
		condition(v1alpha1.NodeWithdrawn, metav1.ConditionFalse, "no withdrawal is asked for"),
	}
	return status
}

// newDaemonPod is what the DaemonSet controller, the scheduler and a network plugin make of a template.
func newDaemonPod(set *appsv1.DaemonSet, i int) *corev1.Pod {
	template := set.Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name, pod.Spec.NodeName = namespace, fmt.Sprintf("%s-%05d", set.Name, i), nodeName(i)
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	maps.Copy(pod.Labels, map[string]string{"controller-revision-hash": hash(set.Name, 0)[:10], "pod-template-generation": "1"})
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "cni.example.test/containerID", hash(set.Name, i))
	return pod
}

// running is the kubelet's status of a ready pod.
func running(pod *corev1.Pod) corev1.PodStatus {
	now := metav1.Now()
	status := corev1.PodStatus{Phase: corev1.PodRunning, StartTime: &now, QOSClass: pod.Status.QOSClass}
	for _, kind := range []corev1.PodConditionType{corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled} {
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	statuses := func(containers []corev1.Container, state corev1.ContainerState) (all []corev1.ContainerStatus) {
		for i, c := range containers {
			all = append(all, corev1.ContainerStatus{
				Name: c.Name, Ready: true, State: state, Image: c.Image, ImageID: c.Image + "@sha256:" + hash(c.Image, 0), ContainerID: "containerd://" + hash(pod.Name+c.Name, i),
			})
		}
		return all
	}
	status.InitContainerStatuses = statuses(pod.Spec.InitContainers, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: now, FinishedAt: now}})
	status.ContainerStatuses = statuses(pod.Spec.Containers, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}})
	return status
}

func newUnrelatedPod(i, nodes int) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: fmt.Sprint("web-", i), Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{NodeName: nodeName(i % nodes), Containers: []corev1.Container{{Name: "web", Image: "registry.test/web:v1"}}},
	}
}
