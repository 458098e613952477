// Package clusterinfotest is a fake cluster with the operator installed, for the plugin's tests.
package clusterinfotest

import (
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/rbln"
)

// These are the operator's namespace and the DRA driver's name in the fake cluster.
const (
	Namespace = "rbln-system"
	Driver    = "npu.rebellions.ai"
)

// Tests put these errors in Cluster.Errors.
var (
	ErrForbidden = apierrors.NewForbidden(schema.GroupResource{}, "", fmt.Errorf("no role"))
	ErrNoKind    = &meta.NoKindMatchError{}
)

// Cluster is healthy until a test changes it. An object that is set to nil does not exist.
type Cluster struct {
	Policy     *v1beta1.RBLNClusterPolicy
	Controller *appsv1.Deployment
	Agents     *appsv1.DaemonSet
	Class      *resourcev1.DeviceClass
	Nodes      []*Node
	Others     []client.Object
	// Errors fails the requests for a kind, such as Pod.
	Errors map[string]error
	// Requests counts the Get and List calls that the Reader has received.
	Requests atomic.Int32
}

// Node holds the objects of one NPU node.
type Node struct {
	KubeNode *corev1.Node
	RBLNNode *v1alpha1.RBLNNode
	Agent    *corev1.Pod
	Slice    *resourcev1.ResourceSlice
}

func ours(name, component string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: Namespace, Name: name, Labels: map[string]string{rbln.NameLabel: rbln.Name, rbln.ComponentLabel: component},
	}
}

// New returns a cluster with no nodes.
func New() *Cluster {
	c := &Cluster{
		Policy: &v1beta1.RBLNClusterPolicy{ObjectMeta: metav1.ObjectMeta{Name: "policy"}},
		Controller: &appsv1.Deployment{
			ObjectMeta: ours("controller-manager", "rbln-controller"), Status: appsv1.DeploymentStatus{AvailableReplicas: 1},
		},
		Agents: &appsv1.DaemonSet{ObjectMeta: ours(rbln.Agent, rbln.Agent)},
		Class:  &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: Driver}},
		Errors: map[string]error{},
	}
	c.Policy.Status.Namespace = Namespace
	c.Controller.Labels["control-plane"] = "controller-manager"
	c.Controller.Spec.Template.Spec.Containers = []corev1.Container{
		{Image: "example.com:5000/npu:v0.2.0", Command: []string{"/usr/bin/rbln-controller"}},
	}
	c.Agents.Spec.Template.Spec.Containers = []corev1.Container{
		{Image: "example.com:5000/npu:v0.2.0", Command: []string{"/usr/bin/rbln-node"}},
	}
	return c
}

// Chip names the device at a position.
func Chip(position int) string { return fmt.Sprintf("npu-0000-%02x-00-0", position) }

// AddNode adds a node whose cards have four free chips each.
func (c *Cluster) AddNode(name string, api v1alpha1.API, chips int) *Node {
	n := &Node{
		KubeNode: &corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{"rebellions.ai/npu.present": "true"}, Annotations: map[string]string{},
		}},
		RBLNNode: &v1alpha1.RBLNNode{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.RBLNNodeSpec{API: api}},
		Agent:    &corev1.Pod{ObjectMeta: ours("rbln-node-"+name, rbln.Agent), Spec: corev1.PodSpec{NodeName: name}},
		Slice: &resourcev1.ResourceSlice{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       resourcev1.ResourceSliceSpec{Driver: Driver, Pool: resourcev1.ResourcePool{Name: name}},
		},
	}
	n.KubeNode.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	n.KubeNode.Status.NodeInfo = corev1.NodeSystemInfo{BootID: "boot", KubeletVersion: "v1.36.0"}
	n.Agent.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/"}}}}
	n.Agent.Status.ContainerStatuses = []corev1.ContainerStatus{
		{Name: rbln.Agent, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
	}
	status := &n.RBLNNode.Status
	*status = v1alpha1.RBLNNodeStatus{BootID: "boot", Product: "RBLN-CA25", DriverVersion: "3.0.0", API: api}
	n.Condition(v1alpha1.NodeReady, metav1.ConditionTrue, "Ready", "")
	for i := range chips {
		status.Devices = append(status.Devices, v1alpha1.Device{
			Name: Chip(i), Position: int32(i), Card: fmt.Sprint("card", i/4), Healthy: true, Free: true,
		})
		n.Slice.Spec.Devices = append(n.Slice.Spec.Devices, resourcev1.Device{Name: Chip(i)})
	}
	for size := 2; size <= chips; size *= 2 {
		blocks := v1alpha1.Blocks{NPUs: int32(size)}
		for start := 0; start+size <= chips; start += size {
			blocks.Starts = append(blocks.Starts, int32(start))
		}
		status.Blocks = append(status.Blocks, blocks)
	}
	if api == v1alpha1.APIDevicePlugin {
		n.Slice = nil
		n.Allocatable(chips)
	}
	c.Nodes = append(c.Nodes, n)
	return n
}

// Allocatable sets the Node's count of NPUs.
func (n *Node) Allocatable(count int) {
	n.KubeNode.Status.Allocatable = corev1.ResourceList{"rebellions.ai/npu": resource.MustParse(strconv.Itoa(count))}
}

// Condition sets a condition of the RBLNNode.
func (n *Node) Condition(kind string, status metav1.ConditionStatus, reason, message string) {
	meta.SetStatusCondition(&n.RBLNNode.Status.Conditions, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: message,
	})
}

// Break reports a chip as faulty, and takes it out of the slice.
func (n *Node) Break(position int, reason string) {
	device := &n.RBLNNode.Status.Devices[position]
	device.Healthy, device.Free, device.Reason = false, false, reason
	n.Condition(v1alpha1.NodeDegraded, metav1.ConditionTrue, "NPUUnhealthy", device.Name+": "+reason)
	if n.Slice != nil {
		n.Slice.Spec.Devices = slices.DeleteFunc(n.Slice.Spec.Devices, func(d resourcev1.Device) bool {
			return d.Name == device.Name
		})
	}
}

// Hold reports a holder in the namespace "team".
func (n *Node) Hold(kind v1alpha1.HolderKind, name string, positions ...int) {
	holder := v1alpha1.Holder{Kind: kind, Namespace: "team", Name: name}
	for _, position := range positions {
		holder.Devices = append(holder.Devices, Chip(position))
		n.RBLNNode.Status.Devices[position].Free = false
	}
	n.RBLNNode.Status.Holders = append(n.RBLNNode.Status.Holders, holder)
}

// AddClaim adds a claim in the namespace "team", allocated on a node if there are positions.
func (c *Cluster) AddClaim(name, node string, positions ...int) *resourcev1.ResourceClaim {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name}}
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: Driver}}}
	if len(positions) > 0 {
		claim.Status.Allocation = &resourcev1.AllocationResult{}
		claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: name + "-pod"}}
	}
	for _, position := range positions {
		devices := &claim.Status.Allocation.Devices
		devices.Results = append(devices.Results, resourcev1.DeviceRequestAllocationResult{
			Driver: Driver, Pool: node, Device: Chip(position),
		})
	}
	c.Others = append(c.Others, claim)
	return claim
}

// AddLookalikes adds objects with our names, labels and images, and the vendor's, as a tenant can make them.
// Their pod runs on the node.
func (c *Cluster) AddLookalikes(namespace, node string) {
	controller, operator := c.Controller.DeepCopy(), c.Controller.DeepCopy()
	agents, plugin := c.Agents.DeepCopy(), c.Agents.DeepCopy()
	operator.Name = "operator"
	operator.Spec.Template.Spec.Containers = []corev1.Container{{Image: "rebellions/rbln-npu-operator"}}
	agents.Spec.Template.Spec.Containers[0].Image = "other"
	plugin.Name = "rbln-device-plugin"
	plugin.Labels = nil
	plugin.Status.CurrentNumberScheduled = 1
	pod := &corev1.Pod{ObjectMeta: ours("lookalike", rbln.Agent), Spec: corev1.PodSpec{NodeName: node}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{
		{Name: rbln.Agent, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
	}
	for _, object := range []client.Object{controller, operator, agents, plugin, pod} {
		object.SetNamespace(namespace)
		c.Others = append(c.Others, object)
	}
}
