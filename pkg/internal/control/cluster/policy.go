package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1beta1"
)

// PresentLabel is "true" on nodes that have NPUs and "false" on nodes known to have none.
// The agent runs wherever it is not "false".
const PresentLabel = "rebellions.ai/npu.present"

// ActivePolicy returns the oldest policy that is not being deleted, or nil. Names break ties,
// so that every replica picks the same one after every restart.
func ActivePolicy(policies []v1beta1.RBLNClusterPolicy) *v1beta1.RBLNClusterPolicy {
	var active *v1beta1.RBLNClusterPolicy
	for i := range policies {
		policy := &policies[i]
		if policy.DeletionTimestamp != nil {
			continue
		}
		if active == nil || cmp.Or(policy.CreationTimestamp.Compare(active.CreationTimestamp.Time), cmp.Compare(policy.Name, active.Name)) < 0 {
			active = policy
		}
	}
	return active
}

// AgentTolerations returns the tolerations of the agent's pods. The startup taint is among them
// whoever removes it, since only the agent can make a node's NPUs usable.
func AgentTolerations(spec *v1beta1.RBLNClusterPolicySpec) []corev1.Toleration {
	return append(slices.Clone(spec.PodDefaults.Tolerations), UpgradeToleration, corev1.Toleration{Key: v1beta1.StartupTaint, Operator: corev1.TolerationOpExists})
}

// managedEnv lists the agent's variables that the controller sets, most of them together with a mount or a probe.
var managedEnv = []string{
	"NODE_NAME", "DRIVER_NAME", "HOST_ROOT", "STATE_DIR", "RUN_DIR", "CDI_ROOT", "HEALTHCHECK_PORT",
	"KUBELET_REGISTRAR_DIRECTORY_PATH", "KUBELET_PLUGINS_DIRECTORY_PATH", "KUBELET_DEVICE_PLUGINS_DIRECTORY_PATH",
	"KUBELET_POD_RESOURCES_DIRECTORY_PATH", "USE_GENERIC_RESOURCE_NAME", "OTLP_ENDPOINT",
}

// Validate checks what the CRD's schema cannot. No reconciler acts on a spec that it refuses.
func Validate(spec *v1beta1.RBLNClusterPolicySpec) error {
	if spec.WorkloadType == v1beta1.WorkloadVMPassthrough {
		return errors.New("workloadType vm-passthrough is not supported by this release: set it to container")
	}
	if ptr.Deref(spec.DevicePlugin.Enabled, false) && ptr.Deref(spec.DRAKubeletPlugin.Enabled, false) {
		return errors.New("devicePlugin.enabled and draKubeletPlugin.enabled are both true, but a node has one API: unset one, and label the nodes that differ with " + APILabel)
	}
	if endpoint := strings.TrimSpace(spec.DevicePlugin.OTLPEndpoint); endpoint != "" && !isEndpoint(endpoint) {
		// The value is not repeated: a URL can hold a password.
		return errors.New("devicePlugin.otlpEndpoint must be host:port or an http:// or https:// URL, such as collector.monitoring:4317")
	}
	seen := map[string]bool{}
	for _, variable := range spec.Agent.Env {
		if slices.Contains(managedEnv, variable.Name) {
			return fmt.Errorf("agent.env sets %s, which the controller manages: remove it, and use the chart's value for that setting", variable.Name)
		}
		if seen[variable.Name] {
			return fmt.Errorf("agent.env sets %s twice: remove one", variable.Name)
		}
		seen[variable.Name] = true
	}
	return nil
}

func isEndpoint(endpoint string) bool {
	if _, port, err := net.SplitHostPort(endpoint); err == nil && port != "" && !strings.Contains(endpoint, "/") {
		endpoint = "http://" + endpoint
	}
	parsed, err := url.Parse(endpoint)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return false
	}
	port, err := strconv.ParseUint(cmp.Or(parsed.Port(), "80"), 10, 16)
	return err == nil && port > 0
}
