// Package deviceclasses gives the controller the DeviceClass manifests of this directory.
package deviceclasses

import "embed"

// Files holds one DeviceClass per file, written for the driver npu.rebellions.ai.
//
//go:embed *.yaml
var Files embed.FS
