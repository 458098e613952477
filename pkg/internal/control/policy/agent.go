package policy

import (
	"cmp"
	"path"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/cluster"
)

const (
	// agentName names the DaemonSet, its container and the chart's ServiceAccount.
	agentName = "rbln-node"
	hostRoot  = "/host"
	stateDir  = "/var/lib/rbln-npu"
	runDir    = "/run/rbln-npu"
	cdiRoot   = "/var/run/cdi"
	// validationsDir holds the vendor's ready files.
	validationsDir = "/run/rbln/validations"
)

// Agent holds the agent's settings that come from the installation rather than the policy.
type Agent struct {
	Namespace   string
	Image       string
	PullPolicy  corev1.PullPolicy
	PullSecrets []string
}

func agentSelector() map[string]string {
	return map[string]string{"app.kubernetes.io/name": "rbln-npu-operator", "app.kubernetes.io/component": agentName}
}

// daemonSet returns the agent's DaemonSet for a spec that has the CRD's defaults.
// It sets only fields that Kubernetes 1.20 knows, because server-side apply refuses others.
func (a Agent) daemonSet(spec *v1beta1.RBLNClusterPolicySpec) *appsv1.DaemonSet {
	selector := agentSelector()
	pod := corev1.PodSpec{
		ServiceAccountName: agentName,
		// The sandbox's first process then reaps the children that a killed rbln-smi leaves.
		ShareProcessNamespace: ptr.To(true),
		PriorityClassName:     cmp.Or(spec.PodDefaults.PriorityClassName, "system-node-critical"),
		// The DaemonSet controller adds the tolerations for node conditions and cordons.
		Tolerations:      cluster.AgentTolerations(spec),
		NodeSelector:     map[string]string{corev1.LabelOSStable: "linux"},
		Affinity:         affinity(spec),
		ImagePullSecrets: pullSecrets(spec, a.PullSecrets),
	}
	container := a.container(spec)
	pod.Volumes, container.VolumeMounts = hostMounts(spec)
	pod.Containers = []corev1.Container{container}

	return &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: agentName, Namespace: a.Namespace, Labels: selector},
		Spec: appsv1.DaemonSetSpec{
			Selector:       &metav1.LabelSelector{MatchLabels: selector},
			UpdateStrategy: updateStrategy(spec),
			Template: corev1.PodTemplateSpec{
				ObjectMeta: podMetadata(spec, selector),
				Spec:       pod,
			},
		},
	}
}

// DaemonSetOn returns the agent's DaemonSet for one node, whatever that node's labels.
func (a Agent) DaemonSetOn(node string, spec *v1beta1.RBLNClusterPolicySpec) *appsv1.DaemonSet {
	set := a.daemonSet(spec)
	set.Spec.Template.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms = []corev1.NodeSelectorTerm{{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
	}}
	return set
}

func (a Agent) container(spec *v1beta1.RBLNClusterPolicySpec) corev1.Container {
	dra := &spec.DRAKubeletPlugin
	port := ptr.Deref(dra.HealthcheckPort, 0)
	container := corev1.Container{
		Name:            agentName,
		Image:           a.Image,
		ImagePullPolicy: a.PullPolicy,
		Command:         []string{"/usr/bin/rbln-node"},
		Args:            []string{"run"},
		Env: []corev1.EnvVar{
			{Name: "NODE_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "spec.nodeName"}}},
			{Name: "DRIVER_NAME", Value: dra.DriverName},
			{Name: "HOST_ROOT", Value: hostRoot},
			{Name: "STATE_DIR", Value: stateDir},
			{Name: "RUN_DIR", Value: runDir},
			{Name: "CDI_ROOT", Value: cdiRoot},
			{Name: "KUBELET_REGISTRAR_DIRECTORY_PATH", Value: path.Clean(dra.KubeletRegistrarDirectoryPath)},
			{Name: "KUBELET_PLUGINS_DIRECTORY_PATH", Value: path.Clean(dra.KubeletPluginsDirectoryPath)},
			{Name: "KUBELET_DEVICE_PLUGINS_DIRECTORY_PATH", Value: devicePluginsDir(spec)},
			{Name: "KUBELET_POD_RESOURCES_DIRECTORY_PATH", Value: podResourcesDir(spec)},
			{Name: "USE_GENERIC_RESOURCE_NAME", Value: strconv.FormatBool(ptr.Deref(spec.DevicePlugin.UseGenericResourceName, true))},
			{Name: "HEALTHCHECK_PORT", Value: strconv.Itoa(int(port))},
			{Name: "CONTAINER_TOOLKIT", Value: strconv.FormatBool(ptr.Deref(spec.ContainerToolkit.Enabled, true))},
			{Name: "VALIDATIONS_DIR", Value: validationsDir},
		},
		Resources:                resources(spec),
		SecurityContext:          &corev1.SecurityContext{Privileged: ptr.To(true), RunAsUser: ptr.To[int64](0), RunAsGroup: ptr.To[int64](0)},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	// Also when it is off: a Service named "metrics" would otherwise set it, to a URL.
	exporter := corev1.EnvVar{Name: "METRICS_PORT", Value: "0"}
	if servesMetrics(spec) {
		exporter.Value = strconv.Itoa(metricsPort)
		container.Ports = []corev1.ContainerPort{{Name: metricsPortName, ContainerPort: metricsPort, Protocol: corev1.ProtocolTCP}}
	}
	container.Env = append(container.Env, exporter)
	// Last, so that they can refer to $(NODE_NAME).
	container.Env = append(container.Env, settingsEnv(spec)...)
	if port > 0 {
		get := func(path string) corev1.ProbeHandler {
			return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(port)}}
		}
		container.LivenessProbe = &corev1.Probe{ProbeHandler: get("/healthz"), PeriodSeconds: 10, TimeoutSeconds: 5, FailureThreshold: 6}
		container.ReadinessProbe = &corev1.Probe{ProbeHandler: get("/readyz"), PeriodSeconds: 5, TimeoutSeconds: 5}
	}
	return container
}

// devicePluginsDir does not follow the kubelet's --root-dir.
func devicePluginsDir(spec *v1beta1.RBLNClusterPolicySpec) string {
	return path.Clean(cmp.Or(spec.DevicePlugin.KubeletDevicePluginsDirectoryPath, "/var/lib/kubelet/device-plugins"))
}

// podResourcesDir follows the kubelet's --root-dir, as the registrar directory does.
func podResourcesDir(spec *v1beta1.RBLNClusterPolicySpec) string {
	beside := path.Join(spec.DRAKubeletPlugin.KubeletRegistrarDirectoryPath, "..", "pod-resources")
	return path.Clean(cmp.Or(spec.DevicePlugin.KubeletPodResourcesDirectoryPath, beside))
}

// hostMounts are the same for every API and workload, so that a change of either never restarts the agent.
func hostMounts(spec *v1beta1.RBLNClusterPolicySpec) (volumes []corev1.Volume, mounts []corev1.VolumeMount) {
	dra := &spec.DRAKubeletPlugin
	add := func(hostPath string, kind corev1.HostPathType, mount corev1.VolumeMount) {
		hostPath = path.Clean(hostPath)
		mount.MountPath = cmp.Or(mount.MountPath, hostPath)
		mounts = append(mounts, mount)
		volumes = append(volumes, corev1.Volume{
			Name:         mount.Name,
			VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: hostPath, Type: &kind}},
		})
	}
	// Propagation shows a driver container's root, which is mounted after the agent has started.
	// ReadOnly is not recursive, so the host's /sys takes the writes that bind a device.
	add("/", corev1.HostPathDirectory, corev1.VolumeMount{
		Name: "host-root", MountPath: hostRoot, ReadOnly: true, MountPropagation: ptr.To(corev1.MountPropagationHostToContainer),
	})
	add(stateDir, corev1.HostPathDirectoryOrCreate, corev1.VolumeMount{Name: "state"})
	add(runDir, corev1.HostPathDirectoryOrCreate, corev1.VolumeMount{Name: "run"})
	add(cdiRoot, corev1.HostPathDirectoryOrCreate, corev1.VolumeMount{Name: "cdi"})
	add(validationsDir, corev1.HostPathDirectoryOrCreate, corev1.VolumeMount{Name: "validations"})
	// The kubelet makes these itself. A wrong path fails the mount, with an event that names the setting.
	add(dra.KubeletRegistrarDirectoryPath, corev1.HostPathDirectory, corev1.VolumeMount{Name: "kubelet-registrar-directory-path"})
	add(dra.KubeletPluginsDirectoryPath, corev1.HostPathDirectory, corev1.VolumeMount{Name: "kubelet-plugins-directory-path"})
	// A node that uses DRA must start even where its kubelet keeps these elsewhere.
	add(devicePluginsDir(spec), corev1.HostPathDirectoryOrCreate, corev1.VolumeMount{Name: "kubelet-device-plugins-directory-path"})
	add(podResourcesDir(spec), corev1.HostPathDirectoryOrCreate, corev1.VolumeMount{Name: "kubelet-pod-resources-directory-path"})
	return volumes, mounts
}
