// Package v1beta1 holds the rebellions.ai/v1beta1 API: RBLNClusterPolicy.
// +kubebuilder:object:generate=true
// +groupName=rebellions.ai
package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the group and version of this package's types.
var GroupVersion = schema.GroupVersion{Group: "rebellions.ai", Version: "v1beta1"}

// AddToScheme registers this package's types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &RBLNClusterPolicy{}, &RBLNClusterPolicyList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
