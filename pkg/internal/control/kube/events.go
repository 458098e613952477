package kube

import (
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"rbln-npu-operator/pkg/internal/rbln"
)

// Recorder returns the recorder for Events about objects that have no namespace, such as Nodes.
func Recorder(mgr manager.Manager) record.EventRecorder {
	//nolint:staticcheck // On Kubernetes 1.20, the newer recorder's Events about such objects never appear.
	return mgr.GetEventRecorderFor(rbln.Controller)
}
