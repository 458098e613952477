// Package version holds the release that the programs were built from.
package version

// Version is set by the linker: -X rbln-npu-operator/pkg/internal/version.Version=v1.2.3.
var Version = "dev"
