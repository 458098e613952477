// Package apis holds the custom resources of the group rebellions.ai, one package per version.
package apis

//go:generate go tool controller-gen object crd paths=./... output:crd:dir=../../chart/crds
