package tools

import (
	"context"
	"path/filepath"
)

const nfdPath = "sigs.k8s.io/node-feature-discovery"

// The linker flag tells the worker where its chart mounts the host's directories.
var nfdModule = module{name: "nfd", toolchain: "go1.27.3", ldflags: "-X " + nfdPath + "/pkg/utils/hostpath.pathPrefix=/host-"}

// NodeFeatureDiscovery returns a directory with nfd-master, nfd-worker and nfd-gc, and that of their Helm chart.
func NodeFeatureDiscovery(ctx context.Context) (programs, chart string, err error) {
	if programs, err = nfdModule.build(ctx); err != nil {
		return "", "", err
	}
	source, err := nfdModule.source(ctx, programs, nfdPath+"/cmd/nfd-gc")
	if err != nil {
		return "", "", err
	}
	return programs, filepath.Join(source, "deployment", "helm", "node-feature-discovery"), nil
}
