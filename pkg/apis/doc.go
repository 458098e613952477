// Package apis holds the custom resources of the group rebellions.ai, one package per version.
package apis

// Descriptions are cut short because kubectl apply copies a CRD into an annotation of at most 256 KiB.
//go:generate go tool controller-gen object crd:maxDescLen=160 paths=./... output:crd:dir=../../chart/crds

// Kubernetes 1.20 reads an empty default, which the core types bring in, as null and refuses the CRD.
//go:generate sed -i "/^ *default: \"\"/d" ../../chart/crds/rebellions.ai_rblnclusterpolicies.yaml ../../chart/crds/rebellions.ai_rblndrivers.yaml
