package driverpool

import (
	"cmp"
	"encoding/json"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// platformAnnotation, on a driver DaemonSet, tells apart platforms whose pools have one name.
	platformAnnotation = "rebellions.ai/driver-platform"
	defaultPriority    = "system-node-critical"
	smdPort            = 50051
)

// daemonSetBuilder builds the DaemonSets of one RBLNDriver. It sets only fields that Kubernetes 1.20 knows,
// because server-side apply refuses others.
type daemonSetBuilder struct {
	Options
	driver   *v1alpha1.RBLNDriver
	defaults *v1beta1.PodDefaults
}

func poolSetName(driver, pool string) string { return driver + "-" + pool }

func smdSetName(driver string) string { return driver + "-smd" }

func (b daemonSetBuilder) driverSet(pool string, p platform) *appsv1.DaemonSet {
	spec, id := &b.driver.Spec, driverID(&b.driver.Spec, p)
	set := b.daemonSet(poolSetName(b.driver.Name, pool), rbln.Driver, labels.Set{PoolLabel: pool})
	set.Annotations = map[string]string{platformAnnotation: p.String()}
	set.Spec.Template.Annotations = labels.Merge(
		labels.Merge(b.defaults.Annotations, spec.Annotations), labels.Set{IDAnnotation: id, VersionAnnotation: version(spec)})
	pod := &set.Spec.Template.Spec
	pod.NodeSelector[NodePoolLabel] = pool
	// A node that changes pool or owner must lose its old pod before the new one starts.
	pod.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{rbln.ComponentLabel: rbln.Driver}},
			TopologyKey:   corev1.LabelHostname,
		}},
	}}

	initStep := b.initStep("driver-init", privileged())
	initStep.Env = append(initStep.Env, corev1.EnvVar{Name: "DRIVER_ID", Value: id})
	initStep.VolumeMounts = []corev1.VolumeMount{
		config.HostRootMount(pod),
		config.HostMount(pod, rbln.DriverRunDir, corev1.HostPathDirectoryOrCreate, corev1.VolumeMount{
			Name: "run-rbln", MountPropagation: ptr.To(corev1.MountPropagationBidirectional),
		}),
		config.HostMount(pod, rbln.RunDir, corev1.HostPathDirectoryOrCreate, corev1.VolumeMount{Name: "run"}),
	}

	container := b.container("rbln-driver-container", driverImage(spec, p), spec.Resources)
	container.Command = []string{"/bin/sh", "-c", startDriver}
	fixed := entryPointEnv(id)
	container.Env = append(slices.DeleteFunc(slices.Clone(spec.Env), func(variable corev1.EnvVar) bool {
		return slices.ContainsFunc(fixed, func(ours corev1.EnvVar) bool { return ours.Name == variable.Name })
	}), fixed...)
	shell := func(script string) *corev1.ExecAction {
		return &corev1.ExecAction{Command: []string{"/bin/sh", "-c", script}}
	}
	// The startup probe allows half an hour, for a build of the module and a firmware update.
	container.StartupProbe = &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{Exec: shell(announceDriver)}, PeriodSeconds: 2, TimeoutSeconds: 10, FailureThreshold: 900,
	}
	container.ReadinessProbe = &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{Exec: shell(driverIsUp)}, PeriodSeconds: 5, TimeoutSeconds: 10,
	}
	container.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: shell("rm -f " + rbln.DriverReadyMarker)}}
	// In memory, so that the marker does not outlive a reboot.
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: "driver-state", VolumeSource: corev1.VolumeSource{
		EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory},
	}})
	container.VolumeMounts = append([]corev1.VolumeMount{
		// The image publishes its root and its state file here.
		{Name: "run-rbln", MountPath: rbln.HostRoot + rbln.DriverRunDir, MountPropagation: ptr.To(corev1.MountPropagationBidirectional)},
		config.HostMount(pod, rbln.ValidationsDir, corev1.HostPathDirectoryOrCreate, corev1.VolumeMount{Name: "validations"}),
		config.HostMount(pod, "/dev", corev1.HostPathDirectory, corev1.VolumeMount{Name: "dev"}),
		config.HostMount(pod, "/sys", corev1.HostPathDirectory, corev1.VolumeMount{Name: "sys"}),
		{Name: "driver-state", MountPath: stateDir},
	}, entitlements(pod, p.OS, b.OpenShift)...)

	pod.InitContainers, pod.Containers = []corev1.Container{initStep}, []corev1.Container{container}
	if p.Drives != "" {
		addRDS(&set.Spec.Template, p.Drives)
	}
	return withHash(set)
}

// withHash annotates the pod template with its own hash. Package upgrade can then tell whether a pod that cannot start
// would be replaced by a different pod.
func withHash(set *appsv1.DaemonSet) *appsv1.DaemonSet {
	encoded, _ := json.Marshal(set.Spec.Template) // An API type always encodes.
	set.Spec.Template.Annotations[TemplateAnnotation] = digest(string(encoded))
	return set
}

// entitlements lets the driver image install packages under the host's Red Hat subscription.
func entitlements(pod *corev1.PodSpec, os string, openShift bool) []corev1.VolumeMount {
	var certificates, subscription string
	switch {
	case os == "rhcos", os == "rhel" && openShift: // CoreOS goes by either name
		certificates, subscription = "/var/run/secrets/etc-pki-entitlement", "/var/run/secrets/rhsm"
	case os != "rhel":
		return nil
	}
	return []corev1.VolumeMount{
		config.HostMount(pod, "/etc/pki/entitlement", corev1.HostPathDirectory,
			corev1.VolumeMount{Name: "entitlement", MountPath: certificates, ReadOnly: true}),
		config.HostMount(pod, "/etc/rhsm", corev1.HostPathDirectory,
			corev1.VolumeMount{Name: "rhsm", MountPath: subscription, ReadOnly: true}),
		config.HostMount(pod, "/etc/yum.repos.d", corev1.HostPathDirectory, corev1.VolumeMount{Name: "yum-repos", ReadOnly: true}),
	}
}

func (b daemonSetBuilder) smdSet() *appsv1.DaemonSet {
	spec := &b.driver.Spec
	set := b.daemonSet(smdSetName(b.driver.Name), rbln.SMD, nil)
	set.Spec.Template.Annotations = labels.Merge(b.defaults.Annotations, labels.Set{VersionAnnotation: version(spec)})
	pod := &set.Spec.Template.Spec
	pod.NodeSelector[DeploySMDLabel] = "true"
	pod.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: NodePoolLabel, Operator: corev1.NodeSelectorOpExists}},
		}}},
	}}
	pod.HostNetwork, pod.TerminationGracePeriodSeconds = true, ptr.To[int64](0)

	initStep := b.initStep("driver-wait", &corev1.SecurityContext{
		RunAsUser: ptr.To[int64](0), AllowPrivilegeEscalation: ptr.To(false), ReadOnlyRootFilesystem: ptr.To(true),
		// SELinux keeps ordinary containers from reading the host's /run.
		SELinuxOptions: &corev1.SELinuxOptions{Type: "spc_t"},
	})
	initStep.VolumeMounts = []corev1.VolumeMount{
		config.HostMount(pod, rbln.ValidationsDir, corev1.HostPathDirectoryOrCreate,
			corev1.VolumeMount{Name: "validations", ReadOnly: true}),
		config.HostMount(pod, rbln.RunDir, corev1.HostPathDirectoryOrCreate, corev1.VolumeMount{Name: "run", ReadOnly: true}),
	}
	container := b.container(rbln.SMD, smdImage(spec), corev1.ResourceRequirements{})
	container.Ports = []corev1.ContainerPort{{Name: rbln.SMD, ContainerPort: smdPort, HostPort: smdPort, Protocol: corev1.ProtocolTCP}}
	container.VolumeMounts = []corev1.VolumeMount{
		config.HostMount(pod, "/var/run", corev1.HostPathDirectory, corev1.VolumeMount{Name: "var-run"}),
		config.HostMount(pod, "/sys", corev1.HostPathDirectory, corev1.VolumeMount{Name: "sys", ReadOnly: true}),
		config.HostMount(pod, "/sys/kernel/debug", corev1.HostPathDirectory, corev1.VolumeMount{Name: "debug"}),
		config.HostMount(pod, "/var/log/rebellions", corev1.HostPathDirectoryOrCreate, corev1.VolumeMount{Name: "log"}),
	}
	pod.InitContainers, pod.Containers = []corev1.Container{initStep}, []corev1.Container{container}
	return withHash(set)
}

// daemonSet returns what the driver and RSMD DaemonSets share. A component's ServiceAccount has the component's name.
func (b daemonSetBuilder) daemonSet(name, component string, more labels.Set) *appsv1.DaemonSet {
	spec := &b.driver.Spec
	selector := labels.Merge(more, labels.Set{rbln.NameLabel: rbln.Name, rbln.ComponentLabel: component, InstanceLabel: b.driver.Name})
	pod := corev1.PodSpec{
		ServiceAccountName:           component,
		AutomountServiceAccountToken: ptr.To(false),
		NodeSelector:                 map[string]string{deployDriverLabel: "true", OwnerLabel: b.driver.Name},
		Tolerations:                  tolerations(spec, b.defaults),
		PriorityClassName:            spec.PriorityClassName,
	}
	// The CRD's default cannot be told from a user's choice, so podDefaults wins over that value.
	if spec.PriorityClassName == "" || spec.PriorityClassName == defaultPriority {
		pod.PriorityClassName = cmp.Or(b.defaults.PriorityClassName, defaultPriority)
	}
	for _, secret := range slices.Concat(spec.ImagePullSecrets, b.PullSecrets) {
		reference := corev1.LocalObjectReference{Name: secret}
		if secret != "" && !slices.Contains(pod.ImagePullSecrets, reference) {
			pod.ImagePullSecrets = append(pod.ImagePullSecrets, reference)
		}
	}
	return &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: b.Namespace, Labels: selector},
		Spec: appsv1.DaemonSetSpec{
			Selector:       &metav1.LabelSelector{MatchLabels: selector},
			UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels.Merge(b.defaults.Labels, selector)},
				Spec:       pod,
			},
		},
	}
}

// tolerations include the startup taint, which is lifted only once a driver is up.
func tolerations(spec *v1alpha1.RBLNDriverSpec, defaults *v1beta1.PodDefaults) []corev1.Toleration {
	return slices.Concat(spec.Tolerations, defaults.Tolerations, []corev1.Toleration{
		config.UpgradeToleration,
		{Key: v1beta1.StartupTaint, Operator: corev1.TolerationOpExists},
	})
}

func (b daemonSetBuilder) initStep(command string, security *corev1.SecurityContext) corev1.Container {
	return corev1.Container{
		Name: command, Image: b.Image, ImagePullPolicy: b.PullPolicy,
		Command: []string{rbln.AgentProgram}, Args: []string{command},
		Env: []corev1.EnvVar{{Name: "DRIVER_VERSION", Value: version(&b.driver.Spec)}},
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi"),
		}},
		SecurityContext:          security,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

func (b daemonSetBuilder) container(name string, image image, resources corev1.ResourceRequirements) corev1.Container {
	container := corev1.Container{
		Name: name, Image: image.String(), ImagePullPolicy: b.driver.Spec.ImagePullPolicy,
		Resources: *resources.DeepCopy(), SecurityContext: privileged(),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	if version(&b.driver.Spec) == "latest" {
		container.ImagePullPolicy = corev1.PullAlways
	}
	if container.Resources.Requests == nil {
		container.Resources.Requests = corev1.ResourceList{}
	}
	for name, amount := range map[corev1.ResourceName]string{corev1.ResourceCPU: "250m", corev1.ResourceMemory: "40Mi"} {
		if _, set := resources.Requests[name]; set {
			continue
		}
		request := resource.MustParse(amount)
		if limit, limited := resources.Limits[name]; limited && limit.Cmp(request) < 0 {
			request = limit
		}
		container.Resources.Requests[name] = request
	}
	return container
}

func privileged() *corev1.SecurityContext {
	return &corev1.SecurityContext{
		Privileged: ptr.To(true), RunAsUser: ptr.To[int64](0), SELinuxOptions: &corev1.SELinuxOptions{Level: "s0"},
	}
}
