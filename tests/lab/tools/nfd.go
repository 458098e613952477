package tools

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
)

const nfdPath = "sigs.k8s.io/node-feature-discovery"

// The linker flag tells the worker where its chart mounts the host's directories.
var nfdModule = module{name: "nfd", toolchain: "go1.27.3", ldflags: "-X " + nfdPath + "/pkg/utils/hostpath.pathPrefix=/host-"}

// NodeFeatureDiscovery returns a directory with nfd-master, nfd-worker and nfd-gc, and that of their Helm chart.
func NodeFeatureDiscovery(ctx context.Context) (programs, chart string, err error) {
	if programs, err = nfdModule.build(ctx); err != nil {
		return "", "", err
	}
	// Unlike `go list -m`, this fetches the source again if the module cache has been cleaned.
	source, err := nfdModule.goCommand(ctx, filepath.Dir(programs), "list", "-mod=readonly", "-f={{.Module.Dir}}", nfdPath+"/cmd/nfd-gc").Output()
	if err != nil {
		return "", "", fmt.Errorf("find the source of %s: %w", nfdPath, err)
	}
	return programs, filepath.Join(strings.TrimSpace(string(source)), "deployment", "helm", "node-feature-discovery"), nil
}
