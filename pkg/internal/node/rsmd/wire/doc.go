// Package wire has RSMD's messages, generated from rsmd.proto.
package wire

//go:generate go run rbln-npu-operator/build/proto rsmd.proto
