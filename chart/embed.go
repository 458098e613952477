// Package chart gives the controller the Helm chart's CRDs.
package chart

import "embed"

// CRDs holds one manifest for each CRD, in the directory crds.
//
//go:embed crds/*.yaml
var CRDs embed.FS
