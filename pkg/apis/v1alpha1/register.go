// Package v1alpha1 holds the rebellions.ai/v1alpha1 API: RBLNDriver and RBLNNode.
// +kubebuilder:object:generate=true
// +groupName=rebellions.ai
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the group and version of this package's types.
var GroupVersion = schema.GroupVersion{Group: "rebellions.ai", Version: "v1alpha1"}

// AddToScheme registers this package's types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &RBLNDriver{}, &RBLNDriverList{}, &RBLNNode{}, &RBLNNodeList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
