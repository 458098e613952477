package policy

import (
	"cmp"
	"path"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

// shutdownTimeoutEnv lets a stopping agent wait for the restart taint. The time outlasts the 15-second
// lease of a controller that has crashed, and leaves a third of the pod's default grace period.
var shutdownTimeoutEnv = corev1.EnvVar{Name: "SHUTDOWN_TIMEOUT", Value: "20s"}

// daemonSet returns the agent's DaemonSet for a spec that has the CRD's defaults.
// It sets only fields that Kubernetes 1.20 knows, because server-side apply refuses others.
func daemonSet(install config.Install, spec *v1beta1.RBLNClusterPolicySpec) *appsv1.DaemonSet {
	selector := rbln.Labels(rbln.Agent)
	pod := corev1.PodSpec{
		ServiceAccountName: rbln.Agent,
		// The agent signals the processes of containers whose device nodes lead to another chip.
		// The host also reaps the children that a killed rbln-smi leaves.
		HostPID:           true,
		PriorityClassName: cmp.Or(spec.PodDefaults.PriorityClassName, "system-node-critical"),
		// The DaemonSet controller adds the tolerations for node conditions and cordons.
		Tolerations:      config.AgentTolerations(spec),
		NodeSelector:     map[string]string{corev1.LabelOSStable: "linux"},
		Affinity:         affinity(spec),
		ImagePullSecrets: pullSecrets(spec, install.PullSecrets),
	}
	container := agentContainer(install, spec)
	container.VolumeMounts = hostMounts(&pod, spec)
	pod.Containers = []corev1.Container{container}

	return &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: rbln.Agent, Namespace: install.Namespace, Labels: selector},
		Spec: appsv1.DaemonSetSpec{
			Selector:       &metav1.LabelSelector{MatchLabels: selector},
			UpdateStrategy: config.AgentUpdateStrategy(spec),
			Template: corev1.PodTemplateSpec{
				ObjectMeta: podMetadata(spec, selector),
				Spec:       pod,
			},
		},
	}
}

// DaemonSetOn returns the agent's DaemonSet for one node, whatever that node's labels.
// Its agent stops at once, because a canary's controller sets no taint that it could wait for.
func DaemonSetOn(install config.Install, node string, spec *v1beta1.RBLNClusterPolicySpec) *appsv1.DaemonSet {
	set := daemonSet(install, spec)
	byName := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}
	required := set.Spec.Template.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	required.NodeSelectorTerms = []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{byName}}}
	agent := &set.Spec.Template.Spec.Containers[0]
	agent.Env = slices.DeleteFunc(agent.Env, func(variable corev1.EnvVar) bool { return variable == shutdownTimeoutEnv })
	return set
}

func agentContainer(install config.Install, spec *v1beta1.RBLNClusterPolicySpec) corev1.Container {
	dra := &spec.DRAKubeletPlugin
	port := ptr.Deref(dra.HealthcheckPort, 0)
	container := corev1.Container{
		Name:            rbln.Agent,
		Image:           install.Image,
		ImagePullPolicy: install.PullPolicy,
		Command:         []string{rbln.AgentProgram},
		Args:            []string{"run"},
		Env: []corev1.EnvVar{
			{Name: "NODE_NAME", ValueFrom: &corev1.EnvVarSource{
				FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "spec.nodeName"},
			}},
			{Name: "DRIVER_NAME", Value: dra.DriverName},
			{Name: "HOST_ROOT", Value: rbln.HostRoot},
			{Name: "STATE_DIR", Value: rbln.StateDir},
			{Name: "RUN_DIR", Value: rbln.RunDir},
			{Name: "CDI_ROOT", Value: rbln.CDIDir},
			{Name: "KUBELET_REGISTRAR_DIRECTORY_PATH", Value: path.Clean(dra.KubeletRegistrarDirectoryPath)},
			{Name: "KUBELET_PLUGINS_DIRECTORY_PATH", Value: path.Clean(dra.KubeletPluginsDirectoryPath)},
			{Name: "KUBELET_DEVICE_PLUGINS_DIRECTORY_PATH", Value: devicePluginsDir(spec)},
			{Name: "KUBELET_POD_RESOURCES_DIRECTORY_PATH", Value: podResourcesDir(spec)},
			{Name: "USE_GENERIC_RESOURCE_NAME", Value: strconv.FormatBool(ptr.Deref(spec.DevicePlugin.UseGenericResourceName, true))},
			{Name: "HEALTHCHECK_PORT", Value: strconv.Itoa(int(port))},
			{Name: "CONTAINER_TOOLKIT", Value: strconv.FormatBool(ptr.Deref(spec.ContainerToolkit.Enabled, true))},
			{Name: "VALIDATIONS_DIR", Value: rbln.ValidationsDir},
			shutdownTimeoutEnv,
		},
		Resources: resources(spec),
		SecurityContext: &corev1.SecurityContext{
			Privileged: ptr.To(true), RunAsUser: ptr.To[int64](0), RunAsGroup: ptr.To[int64](0),
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	// METRICS_PORT is set even when metrics are off. A Service named "metrics" would otherwise set the variable to a
	// URL.
	exporter := corev1.EnvVar{Name: "METRICS_PORT", Value: "0"}
	if servesMetrics(spec) {
		exporter.Value = strconv.Itoa(metricsPort)
		container.Ports = []corev1.ContainerPort{{Name: metricsPortName, ContainerPort: metricsPort, Protocol: corev1.ProtocolTCP}}
	}
	container.Env = append(container.Env, exporter)
	// The settings come last, so that their values can refer to $(NODE_NAME).
	container.Env = append(container.Env, settingsEnv(spec)...)
	if port > 0 {
		get := func(path string) corev1.ProbeHandler {
			return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(port)}}
		}
		container.LivenessProbe = &corev1.Probe{
			ProbeHandler: get("/healthz"), PeriodSeconds: 10, TimeoutSeconds: 5, FailureThreshold: 6,
		}
		container.ReadinessProbe = &corev1.Probe{ProbeHandler: get("/readyz"), PeriodSeconds: 5, TimeoutSeconds: 5}
	}
	return container
}

// devicePluginsDir does not follow the kubelet's --root-dir.
func devicePluginsDir(spec *v1beta1.RBLNClusterPolicySpec) string {
	return path.Clean(cmp.Or(spec.DevicePlugin.KubeletDevicePluginsDirectoryPath, rbln.DevicePluginsDir))
}

// podResourcesDir follows the kubelet's --root-dir, as the registrar directory does.
func podResourcesDir(spec *v1beta1.RBLNClusterPolicySpec) string {
	beside := path.Join(spec.DRAKubeletPlugin.KubeletRegistrarDirectoryPath, "..", "pod-resources")
	return path.Clean(cmp.Or(spec.DevicePlugin.KubeletPodResourcesDirectoryPath, beside))
}

// hostMounts are the same for every API and workload, so that a change of either never restarts the agent.
func hostMounts(pod *corev1.PodSpec, spec *v1beta1.RBLNClusterPolicySpec) []corev1.VolumeMount {
	dra, mounts := &spec.DRAKubeletPlugin, []corev1.VolumeMount{config.HostRootMount(pod)}
	add := func(hostPath string, kind corev1.HostPathType, name string) {
		mounts = append(mounts, config.HostMount(pod, path.Clean(hostPath), kind, corev1.VolumeMount{Name: name}))
	}
	add(rbln.StateDir, corev1.HostPathDirectoryOrCreate, "state")
	add(rbln.RunDir, corev1.HostPathDirectoryOrCreate, "run")
	add(rbln.CDIDir, corev1.HostPathDirectoryOrCreate, "cdi")
	add(rbln.ValidationsDir, corev1.HostPathDirectoryOrCreate, "validations")
	// The kubelet makes the next two directories itself. A wrong path fails the mount, with an event that names the
	// setting.
	add(dra.KubeletRegistrarDirectoryPath, corev1.HostPathDirectory, "kubelet-registrar-directory-path")
	add(dra.KubeletPluginsDirectoryPath, corev1.HostPathDirectory, "kubelet-plugins-directory-path")
	// A node that uses DRA must start even where its kubelet keeps the next two directories elsewhere.
	add(devicePluginsDir(spec), corev1.HostPathDirectoryOrCreate, "kubelet-device-plugins-directory-path")
	add(podResourcesDir(spec), corev1.HostPathDirectoryOrCreate, "kubelet-pod-resources-directory-path")
	return mounts
}
