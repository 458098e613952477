package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/rbln"
)

// managedEnv lists the agent's variables that the controller sets, most of them together with a mount or a probe.
var managedEnv = []string{
	"NODE_NAME", "DRIVER_NAME", "HOST_ROOT", "STATE_DIR", "RUN_DIR", "CDI_ROOT", "HEALTHCHECK_PORT", "METRICS_PORT",
	"KUBELET_REGISTRAR_DIRECTORY_PATH", "KUBELET_PLUGINS_DIRECTORY_PATH", "KUBELET_DEVICE_PLUGINS_DIRECTORY_PATH",
	"KUBELET_POD_RESOURCES_DIRECTORY_PATH", "USE_GENERIC_RESOURCE_NAME", "OTLP_ENDPOINT", "CONTAINER_TOOLKIT", "VALIDATIONS_DIR",
	"SHUTDOWN_TIMEOUT",
}

// ManagesEnv says whether a variable of the agent is the controller's alone to set.
func ManagesEnv(name string) bool { return slices.Contains(managedEnv, name) }

// Validate checks what the CRD's schema cannot. No reconciler acts on a spec that it refuses.
func Validate(spec *v1beta1.RBLNClusterPolicySpec) error {
	if ptr.Deref(spec.DevicePlugin.Enabled, false) && ptr.Deref(spec.DRAKubeletPlugin.Enabled, false) {
		return errors.New("devicePlugin.enabled and draKubeletPlugin.enabled are both true, but a node has one API: " +
			"unset one, and label the nodes that differ with " + APILabel)
	}
	if endpoint := strings.TrimSpace(spec.DevicePlugin.OTLPEndpoint); endpoint != "" {
		if _, err := rbln.CollectorURL(endpoint); err != nil {
			return err
		}
	}
	seen := map[string]bool{}
	for _, variable := range spec.Agent.Env {
		if ManagesEnv(variable.Name) {
			return fmt.Errorf("agent.env sets %s, which the controller manages: "+
				"remove it, and use the chart's value for that setting", variable.Name)
		}
		if seen[variable.Name] {
			return fmt.Errorf("agent.env sets %s twice: remove one", variable.Name)
		}
		seen[variable.Name] = true
	}
	if text := strings.TrimSpace(spec.ContainerToolkit.RefreshInterval); text != "" {
		interval, err := time.ParseDuration(text)
		tooShort := interval != 0 && interval < 100*time.Millisecond
		if err != nil || tooShort {
			return fmt.Errorf("containerToolkit.refreshInterval must be 0s, or a duration of 100ms or more such as 5s, not %q", text)
		}
	}
	return cmp.Or(validateWorkload(spec), validateStrategies(spec), validateScope(spec), validateRDS(&spec.RDS))
}
