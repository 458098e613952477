// Package rbln has the names that the controller, the agent and the kubectl plugin must agree on.
package rbln

const (
	// Prefix begins the resources, labels and annotations that the operator writes or obeys.
	Prefix = "rebellions.ai/"
	// DeployPrefix begins the vendor's labels that turn one component off on one node.
	DeployPrefix = Prefix + "npu.deploy."
	// DRADriver is the DRA driver's name, unless the policy has another.
	DRADriver = "npu.rebellions.ai"
	// UnhealthyTaint is the agent's own device taint, which stands for a fault rather than a choice.
	UnhealthyTaint = DRADriver + "/unhealthy"
	// RestartTaint is the key of the NoSchedule taint that closes a device-plugin node while its agent
	// restarts. The controller sets it, and an agent that is told to stop waits for it.
	RestartTaint = Prefix + "npu-agent-restart"
	// ReservedTaint is the key of the NoSchedule taint that keeps a node for the pods that have preempted there.
	ReservedTaint = Prefix + "npu-reserved"
)

// The labels of the operator's objects, and the value of the first.
const (
	NameLabel      = "app.kubernetes.io/name"
	ComponentLabel = "app.kubernetes.io/component"
	Name           = "rbln-npu-operator"
)

// The values of ComponentLabel. The first four are also names of ServiceAccounts.
const (
	Controller = "rbln-controller"
	Agent      = "rbln-node"
	Driver     = "rbln-driver"
	SMD        = "rbln-smd"
	Reboot     = "rbln-reboot"
)

// Where the image has its programs.
const (
	ControllerProgram = "/usr/bin/" + Controller
	AgentProgram      = "/usr/bin/" + Agent
	HookProgram       = "/usr/bin/" + Hook
)

// Hook names the program that checks each container with a claim before it starts.
const Hook = "rbln-hook"

// HookRefusal begins what the hook prints when it refuses a start. The reason follows.
const HookRefusal = "the NPU driver refused to start the container: "

// Labels returns those of a component's objects.
func Labels(component string) map[string]string {
	return map[string]string{NameLabel: Name, ComponentLabel: component}
}

// VendorPlugins names the vendor's DaemonSets that hand out NPUs, and those that bind and unbind them.
var VendorPlugins = []string{
	"rbln-device-plugin", "rbln-dra-kubelet-plugin", "rbln-sandbox-device-plugin", "rbln-vfio-manager", "rbln-device-config-manager",
}

// DranetNUMAAttribute is the name under which dranet, the DRA driver for NICs, publishes a device's NUMA node. dranet v1.4
// has only this name, and later releases have it beside the standard one. The NPUs have it too, so that a claim can match them.
const DranetNUMAAttribute = "dra.net/numaNode"
