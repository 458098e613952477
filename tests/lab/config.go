package lab

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"rbln-npu-operator/tests/lab/tools"
	"rbln-npu-operator/tests/sim"
)

const (
	// DefaultName is the cluster that the lab command works on unless told otherwise.
	DefaultName = "lab"
	// maxNodes keeps the nodes' addresses within one /24.
	maxNodes = 200
)

// Config describes a cluster. Its zero value is one node without NPUs.
type Config struct {
	// Name tells clusters on one machine apart. The default is DefaultName.
	Name string
	// Kubernetes is a release such as "1.33.4". The default is tools.DefaultKubernetes.
	Kubernetes string
	// FeatureGates go to every Kubernetes component.
	FeatureGates map[string]bool
	// RuntimeConfig turns APIs such as "resource.k8s.io/v1alpha3" on or off.
	RuntimeConfig map[string]bool
	Nodes         []NodeConfig
	// Progress, if set, gets a line for each step of Up.
	Progress io.Writer `json:"-"`
}

// NodeConfig describes a node.
type NodeConfig struct {
	// Name is by default node1, node2 and so on.
	Name string
	// Hardware is nil for a node without NPUs.
	Hardware *sim.Spec
	Labels   map[string]string
	Taints   []corev1.Taint
	// KubeletRootDir is by default /var/lib/kubelet.
	KubeletRootDir string
	// KubeletFlags come after the lab's own.
	KubeletFlags []string
	// CDIOff starts containerd with enable_cdi = false, and gives the node a systemctl that restarts it.
	CDIOff bool
	// ThisMachine makes the machine itself the node, with its real /sys and /dev, and its services under systemd.
	// Nothing undoes that, so it is refused outside the guest of `make test-kernel`. Hardware must be nil.
	ThisMachine bool
}

// complete fills in the defaults and checks the result.
func (c Config) complete() (Config, error) {
	if c.Name == "" {
		c.Name = DefaultName
	}
	if c.Kubernetes == "" {
		c.Kubernetes = tools.DefaultKubernetes
	}
	if c.Progress == nil {
		c.Progress = io.Discard
	}
	if c.Nodes = slices.Clone(c.Nodes); len(c.Nodes) == 0 {
		c.Nodes = []NodeConfig{{}}
	}
	if len(c.Nodes) > maxNodes {
		return c, fmt.Errorf("%d nodes are more than the lab's limit of %d", len(c.Nodes), maxNodes)
	}
	seen := map[string]bool{}
	for i := range c.Nodes {
		node := &c.Nodes[i]
		if node.Name == "" {
			node.Name = fmt.Sprintf("node%d", i+1)
		}
		if node.KubeletRootDir == "" {
			node.KubeletRootDir = "/var/lib/kubelet"
		}
		if problems := validation.IsDNS1123Subdomain(node.Name); len(problems) > 0 {
			return c, fmt.Errorf("node name %q: %s", node.Name, problems[0])
		}
		if seen[node.Name] {
			return c, fmt.Errorf("two nodes are called %s", node.Name)
		}
		seen[node.Name] = true
		if node.ThisMachine && (node.Hardware != nil || !InVirtualMachine()) {
			return c, fmt.Errorf("node %s: only the guest of `make test-kernel` can be a node itself, and without simulated hardware", node.Name)
		}
		if !path.IsAbs(node.KubeletRootDir) {
			return c, fmt.Errorf("node %s: the kubelet's root %q must be an absolute path", node.Name, node.KubeletRootDir)
		}
	}
	return c, nil
}

// switches writes a map as Kubernetes flags want it: "A=true,B=false".
func switches(values map[string]bool) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, fmt.Sprintf("%s=%t", key, values[key]))
	}
	return strings.Join(pairs, ",")
}

var errNotRoot = errors.New("the lab needs root, to create namespaces and control groups: run this again with `sudo env PATH=\"$PATH\"` before it")

// Check says in one message what this machine lacks to run a cluster.
func Check() error {
	if os.Geteuid() != 0 {
		return errNotRoot
	}
	var missing []string
	for _, need := range []struct{ program, source string }{
		{"go", "Go"}, {"cc", "a C compiler"}, {"ldd", "glibc"}, {"mount", "util-linux"}, {"umount", "util-linux"},
	} {
		isSpared := need.program == "go" && tools.Prebuilt() != ""
		if _, err := exec.LookPath(need.program); err != nil && !isSpared {
			missing = append(missing, fmt.Sprintf("%s (%s)", need.program, need.source))
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the lab needs these programs on PATH: %s", strings.Join(missing, ", "))
	}
	return nil
}
