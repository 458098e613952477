apiVersion: v2
name: rbln-npu-operator
description: An independent Kubernetes driver and operator for Rebellions NPUs
type: application
version: 0.1.0
appVersion: v0.1.0
kubeVersion: ">=1.20.0-0"
keywords: [npu, rebellions, dra]
