package v1beta1

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// ImageSpec names one of the vendor's images. It is accepted and never launched: the agent does that job.
type ImageSpec struct {
	Registry string `json:"registry,omitempty"`
	Image    string `json:"image,omitempty"`
	Version  string `json:"version,omitempty"`
	// +kubebuilder:validation:Enum=Always;IfNotPresent;Never
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
}

// Component holds the pod settings that the blocks of a policy share.
type Component struct {
	ImageSpec        `json:",inline"`
	ImagePullSecrets []string                     `json:"imagePullSecrets,omitempty"`
	Resources        *corev1.ResourceRequirements `json:"resources,omitempty"`
	Labels           map[string]string            `json:"labels,omitempty"`
	Annotations      map[string]string            `json:"annotations,omitempty"`
	Affinity         *corev1.Affinity             `json:"affinity,omitempty"`
	Tolerations      []corev1.Toleration          `json:"tolerations,omitempty"`
	// UpdateStrategy of devicePlugin or draKubeletPlugin fills in what agent.updateStrategy leaves out. Others have no effect.
	UpdateStrategy *appsv1.DaemonSetUpdateStrategy `json:"updateStrategy,omitempty"`
}

// Logging configures a component's logs.
type Logging struct {
	// Level is error, warning, info, debug or trace.
	Level string `json:"level,omitempty"`
	// Format is json or text.
	Format string `json:"format,omitempty"`
}

// LoggingComponent is a component with no settings of its own but its logs.
type LoggingComponent struct {
	// +kubebuilder:default=true
	Enabled   *bool `json:"enabled,omitempty"`
	Component `json:",inline"`
	Logging   *Logging `json:"logging,omitempty"`
}

// Agent configures the node agent, whichever API it serves.
type Agent struct {
	// Env adds environment variables, such as OTEL_*. Those that the controller sets are refused.
	Env []corev1.EnvVar `json:"env,omitempty"`
	// Resources win over the components' requests, and are the only source of limits.
	Resources *corev1.ResourceRequirements `json:"resources,omitempty"`
	// NodeSelector chooses the agent's nodes. It leaves one that stops matching once nothing holds an NPU there.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// UpdateStrategy is that of the agent's DaemonSet. A surge is refused.
	UpdateStrategy *appsv1.DaemonSetUpdateStrategy `json:"updateStrategy,omitempty"`
}

// DevicePlugin configures NPUs as an extended resource of the kubelet.
type DevicePlugin struct {
	// Enabled has no default: unset leaves the choice of API to the controller.
	Enabled   *bool `json:"enabled,omitempty"`
	Component `json:",inline"`
	// UseGenericResourceName offers rebellions.ai/npu instead of a name for each family.
	// +kubebuilder:default=true
	UseGenericResourceName *bool `json:"useGenericResourceName,omitempty"`
	// OTLPEndpoint receives allocation traces: host:port or a URL.
	OTLPEndpoint string `json:"otlpEndpoint,omitempty"`
	// KubeletDevicePluginsDirectoryPath is the host directory for device plugins. Empty means /var/lib/kubelet/device-plugins.
	// +kubebuilder:validation:Pattern=`^(/|$)`
	KubeletDevicePluginsDirectoryPath string `json:"kubeletDevicePluginsDirectoryPath,omitempty"`
	// KubeletPodResourcesDirectoryPath is the host directory of the PodResources socket. Empty means pod-resources beside the registrar directory.
	// +kubebuilder:validation:Pattern=`^(/|$)`
	KubeletPodResourcesDirectoryPath string   `json:"kubeletPodResourcesDirectoryPath,omitempty"`
	Logging                          *Logging `json:"logging,omitempty"`
}

// DRAKubeletPlugin configures Dynamic Resource Allocation.
type DRAKubeletPlugin struct {
	// Enabled has no default: unset leaves the choice of API to the controller.
	Enabled   *bool `json:"enabled,omitempty"`
	Component `json:",inline"`
	// DriverName names the DRA driver and its DeviceClass.
	// +kubebuilder:default=npu.rebellions.ai
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	DriverName string `json:"driverName,omitempty"`
	// KubeletRegistrarDirectoryPath is the host directory in which the kubelet looks for plugins.
	// +kubebuilder:default=/var/lib/kubelet/plugins_registry
	// +kubebuilder:validation:Pattern=`^/`
	KubeletRegistrarDirectoryPath string `json:"kubeletRegistrarDirectoryPath,omitempty"`
	// KubeletPluginsDirectoryPath is the host directory for plugins' sockets.
	// +kubebuilder:default=/var/lib/kubelet/plugins
	// +kubebuilder:validation:Pattern=`^/`
	KubeletPluginsDirectoryPath string `json:"kubeletPluginsDirectoryPath,omitempty"`
	// HealthcheckPort serves the agent's probes. 0 or less turns them off.
	// +kubebuilder:default=51515
	// +kubebuilder:validation:Maximum=65535
	HealthcheckPort *int32   `json:"healthcheckPort,omitempty"`
	Logging         *Logging `json:"logging,omitempty"`
}

// ContainerToolkit configures CDI specs and the container runtime.
type ContainerToolkit struct {
	// +kubebuilder:default=true
	Enabled   *bool `json:"enabled,omitempty"`
	Component `json:",inline"`
	Env       []corev1.EnvVar `json:"env,omitempty"`
	// RefreshInterval is a duration such as 5s; 0s stops the periodic refresh.
	RefreshInterval string `json:"refreshInterval,omitempty"`
}

// VFIOManager configures the binding of NPUs to vfio-pci.
type VFIOManager struct {
	// +kubebuilder:default=true
	Enabled       *bool `json:"enabled,omitempty"`
	Component     `json:",inline"`
	DriverManager *VFIODriverManager `json:"driverManager,omitempty"`
}

// VFIODriverManager is accepted and has no effect: the agent unbinds each NPU, and unloads no driver.
type VFIODriverManager struct {
	ImageSpec `json:",inline"`
	Env       []corev1.EnvVar `json:"env,omitempty"`
}

// DeviceConfigManager is the vendor's successor to VFIOManager. Either one turns on the binding of NPUs to vfio-pci.
type DeviceConfigManager struct {
	Enabled   bool `json:"enabled,omitempty"`
	Component `json:",inline"`
	// Env is accepted and has no effect.
	Env []corev1.EnvVar `json:"env,omitempty"`
	// Logging is accepted and has no effect.
	Logging *Logging `json:"logging,omitempty"`
}

// Validator configures the checks that a node passes before it is ready.
type Validator struct {
	ImageSpec        `json:",inline"`
	ImagePullSecrets []string                     `json:"imagePullSecrets,omitempty"`
	Resources        *corev1.ResourceRequirements `json:"resources,omitempty"`
	Env              []corev1.EnvVar              `json:"env,omitempty"`
	Toolkit          *ValidatorCheck              `json:"toolkit,omitempty"`
	Driver           *ValidatorCheck              `json:"driver,omitempty"`
	// UpdateStrategy is accepted and has no effect.
	UpdateStrategy *appsv1.DaemonSetUpdateStrategy `json:"updateStrategy,omitempty"`
}

// ValidatorCheck configures one check.
type ValidatorCheck struct {
	Env []corev1.EnvVar `json:"env,omitempty"`
}
