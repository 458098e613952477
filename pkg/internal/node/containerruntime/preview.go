package containerruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const crioSocket = "/var/run/crio/crio.sock"

// Plan is what [Runtime.Ensure] would do.
type Plan struct {
	// Runtime is in the form of a Node's containerRuntimeVersion.
	Runtime string
	// File would be changed and Service restarted. Both are empty if CDI is on, and Service is under k0s,
	// which restarts containerd itself.
	File, Service string
}

// Preview finds the runtime without a Node object, and changes nothing.
func (r Runtime) Preview(ctx context.Context) (o Plan, err error) {
	candidates := append(slices.Clone(sockets), crioSocket)
	if r.Socket != "" {
		candidates = []string{strings.TrimPrefix(r.Socket, "unix://")}
	}
	err = errors.New("no container runtime listens at " + strings.Join(candidates, " or "))
	for _, socket := range candidates {
		if o.Runtime == "" && r.Root.Exists(socket) {
			o.Runtime, err = r.identify(ctx, socket)
		}
	}
	if err != nil {
		return o, err
	}
	name, checkCDI, err := r.probe(o.Runtime)
	if checkCDI == nil {
		return o, err
	}
	s, err := checkCDI(ctx)
	if err != nil || s.reads(r.CDIDir) {
		return o, err
	}
	c, err := r.plan(name, s)
	if err != nil {
		return o, fmt.Errorf("%s does not read CDI specs in %s: %w", name, r.CDIDir, err)
	}
	o.File, o.Service = c.File, c.Service
	return o, nil
}

func (r Runtime) identify(ctx context.Context, socket string) (string, error) {
	conn, err := r.dial(socket)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	answer, err := cri.NewRuntimeServiceClient(conn).Version(ctx, &cri.VersionRequest{})
	if err != nil {
		return "", fmt.Errorf("ask the container runtime at %s: %w", socket, err)
	}
	return answer.RuntimeName + "://" + strings.TrimPrefix(answer.RuntimeVersion, "v"), nil
}
