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
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/utils/ptr"

	"rbln-npu-operator/pkg/apis/v1beta1"
)

// PresentLabel is "true" on nodes that have NPUs and "false" on nodes known to have none.
// The agent runs wherever it is not "false".
const PresentLabel = "rebellions.ai/npu.present"

// AdmissionAnnotation, on the policy, says whether the chart has the admission policy. The vendor's chart never sets it.
const AdmissionAnnotation = "rebellions.ai/admission-policy"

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

// managedEnv lists the agent's variables that the controller sets, most of them together with a mount or a probe.
var managedEnv = []string{
	"NODE_NAME", "DRIVER_NAME", "HOST_ROOT", "STATE_DIR", "RUN_DIR", "CDI_ROOT", "HEALTHCHECK_PORT", "METRICS_PORT",
	"KUBELET_REGISTRAR_DIRECTORY_PATH", "KUBELET_PLUGINS_DIRECTORY_PATH", "KUBELET_DEVICE_PLUGINS_DIRECTORY_PATH",
	"KUBELET_POD_RESOURCES_DIRECTORY_PATH", "USE_GENERIC_RESOURCE_NAME", "OTLP_ENDPOINT", "CONTAINER_TOOLKIT", "VALIDATIONS_DIR",
}

// ManagesEnv says whether a variable of the agent is the controller's alone to set.
func ManagesEnv(name string) bool { return slices.Contains(managedEnv, name) }

// Validate checks what the CRD's schema cannot. No reconciler acts on a spec that it refuses.
func Validate(spec *v1beta1.RBLNClusterPolicySpec) error {
	if ptr.Deref(spec.DevicePlugin.Enabled, false) && ptr.Deref(spec.DRAKubeletPlugin.Enabled, false) {
		return errors.New("devicePlugin.enabled and draKubeletPlugin.enabled are both true, but a node has one API: unset one, and label the nodes that differ with " + APILabel)
	}
	if endpoint := strings.TrimSpace(spec.DevicePlugin.OTLPEndpoint); endpoint != "" && !isEndpoint(endpoint) {
		// The value is not repeated: a URL can hold a password.
		return errors.New("devicePlugin.otlpEndpoint must be host:port or an http:// or https:// URL, such as collector.monitoring:4317")
	}
	seen := map[string]bool{}
	for _, variable := range spec.Agent.Env {
		if ManagesEnv(variable.Name) {
			return fmt.Errorf("agent.env sets %s, which the controller manages: remove it, and use the chart's value for that setting", variable.Name)
		}
		if seen[variable.Name] {
			return fmt.Errorf("agent.env sets %s twice: remove one", variable.Name)
		}
		seen[variable.Name] = true
	}
	if text := strings.TrimSpace(spec.ContainerToolkit.RefreshInterval); text != "" {
		if interval, err := time.ParseDuration(text); err != nil || interval != 0 && interval < 100*time.Millisecond {
			return fmt.Errorf("containerToolkit.refreshInterval must be 0s, or a duration of 100ms or more such as 5s, not %q", text)
		}
	}
	return cmp.Or(validateWorkload(spec), validateStrategy(ptr.Deref(spec.Agent.UpdateStrategy, appsv1.DaemonSetUpdateStrategy{})), validateScope(spec))
}

func validateStrategy(strategy appsv1.DaemonSetUpdateStrategy) error {
	if kind := strategy.Type; kind != "" && kind != appsv1.RollingUpdateDaemonSetStrategyType && kind != appsv1.OnDeleteDaemonSetStrategyType {
		return fmt.Errorf("agent.updateStrategy.type must be RollingUpdate or OnDelete, not %q", kind)
	}
	if rolling := strategy.RollingUpdate; rolling != nil && rolling.MaxSurge != nil && strings.TrimSuffix(rolling.MaxSurge.String(), "%") != "0" {
		return errors.New("agent.updateStrategy.rollingUpdate.maxSurge must be 0: two agents on a node could hand out an NPU twice")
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
