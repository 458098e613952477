package clusterinfo

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Resource names a kind of object as RBAC does: in the plural and in lower case.
type Resource string

// These are the resources that Read lists.
const (
	RBLNNodes   Resource = "rblnnodes"
	Policies    Resource = "rblnclusterpolicies"
	Drivers     Resource = "rblndrivers"
	Nodes       Resource = "nodes"
	Pods        Resource = "pods"
	Deployments Resource = "deployments"
	DaemonSets  Resource = "daemonsets"
	Classes     Resource = "deviceclasses"
	Slices      Resource = "resourceslices"
	Claims      Resource = "resourceclaims"
	Templates   Resource = "resourceclaimtemplates"
	Quotas      Resource = "resourcequotas"
)

// Install holds the operator's objects, the NPU nodes, and the objects that ask for NPUs.
type Install struct {
	// ServerVersion is the API server's version. Read leaves it empty for the caller to fill in.
	ServerVersion string
	// ListErrors has the error of each list that failed.
	ListErrors map[Resource]error

	Policies []*v1beta1.RBLNClusterPolicy
	// Policy is the active policy, or nil if there is none.
	Policy  *v1beta1.RBLNClusterPolicy
	Drivers []*v1alpha1.RBLNDriver
	Nodes   []Node
	// NodesWithoutRBLNNode are all other Nodes of the cluster, with or without NPUs.
	NodesWithoutRBLNNode []*corev1.Node
	// Pods holds the operator's pods. Deployments and DaemonSets hold the vendor's workloads as well as the operator's.
	// A tenant's copies are left out of all three lists.
	Pods        []*corev1.Pod
	Deployments []*appsv1.Deployment
	DaemonSets  []*appsv1.DaemonSet
	Quotas      []*corev1.ResourceQuota

	// DriverName is the name of the DRA driver. The lists below hold only the objects that concern this driver.
	DriverName string
	Classes    []*resourcev1.DeviceClass
	Slices     []*resourcev1.ResourceSlice
	Claims     []*resourcev1.ResourceClaim
	Templates  []*resourcev1.ResourceClaimTemplate
	// ClassesThatMaySelectNPUs names the Classes, and also the DeviceClasses that select the devices of any driver.
	ClassesThatMaySelectNPUs []string
}

// Read lists every resource that the cluster has and the user may see. A list that fails is recorded in ListErrors.
func Read(ctx context.Context, reader client.Reader) *Install {
	in := &Install{ListErrors: map[Resource]error{}}
	controllerLabels := client.MatchingLabels{"control-plane": "controller-manager"}
	var rblnNodes []*v1alpha1.RBLNNode
	var kubeNodes []*corev1.Node
	var group sync.WaitGroup
	var mu sync.Mutex
	for resource, list := range map[Resource]func() error{
		RBLNNodes:   listInto[v1alpha1.RBLNNodeList](ctx, reader, &rblnNodes),
		Policies:    listInto[v1beta1.RBLNClusterPolicyList](ctx, reader, &in.Policies),
		Drivers:     listInto[v1alpha1.RBLNDriverList](ctx, reader, &in.Drivers),
		Nodes:       listInto[corev1.NodeList](ctx, reader, &kubeNodes),
		Pods:        listInto[corev1.PodList](ctx, reader, &in.Pods, client.MatchingLabels{rbln.NameLabel: rbln.Name}),
		Deployments: listInto[appsv1.DeploymentList](ctx, reader, &in.Deployments, controllerLabels),
		DaemonSets:  listInto[appsv1.DaemonSetList](ctx, reader, &in.DaemonSets),
		Quotas:      listInto[corev1.ResourceQuotaList](ctx, reader, &in.Quotas),
		Classes:     listInto[resourcev1.DeviceClassList](ctx, reader, &in.Classes),
		Slices:      listInto[resourcev1.ResourceSliceList](ctx, reader, &in.Slices),
		Claims:      listInto[resourcev1.ResourceClaimList](ctx, reader, &in.Claims),
		Templates:   listInto[resourcev1.ResourceClaimTemplateList](ctx, reader, &in.Templates),
	} {
		group.Go(func() {
			if err := list(); err != nil {
				mu.Lock()
				defer mu.Unlock()
				in.ListErrors[resource] = err
			}
		})
	}
	group.Wait()

	hasRBLNNode := map[string]bool{}
	for _, rblnNode := range rblnNodes {
		hasRBLNNode[rblnNode.Name] = true
	}
	in.NodesWithoutRBLNNode = slices.DeleteFunc(slices.Clone(kubeNodes), func(node *corev1.Node) bool {
		return hasRBLNNode[node.Name]
	})
	var policies []v1beta1.RBLNClusterPolicy
	for _, policy := range in.Policies {
		policies = append(policies, *policy)
	}
	in.Policy = config.ActivePolicy(policies)
	if in.Policy != nil {
		in.DriverName = in.Policy.Spec.DRAKubeletPlugin.DriverName
	}
	in.DriverName = cmp.Or(in.DriverName, rbln.DRADriver)
	in.dropOtherDrivers()
	in.dropLookalikes(ctx, reader)
	in.Nodes = Join(rblnNodes, kubeNodes, in.Pods, in.Listed(Pods))
	return in
}

// listInto returns a function that lists a resource and stores the result in items.
func listInto[L any, PL kube.ListOf[L], T any](
	ctx context.Context, reader client.Reader, items *[]*T, options ...client.ListOption,
) func() error {
	return func() (err error) {
		*items, err = List[T, L, PL](ctx, reader, options...)
		return err
	}
}

// Listed reports whether a resource could be listed. Only then does a missing object prove that it does not exist.
func (in *Install) Listed(resource Resource) bool { return in.ListErrors[resource] == nil }

// IsNPUClass reports whether a DeviceClass is the driver's own, or a user's class whose selector names the driver.
func (in *Install) IsNPUClass(name string) bool {
	return name == in.DriverName || slices.ContainsFunc(in.Classes, func(class *resourcev1.DeviceClass) bool {
		return class.Name == name
	})
}

// dropOtherDrivers removes the DRA objects that concern only other drivers, and fills in ClassesThatMaySelectNPUs.
func (in *Install) dropOtherDrivers() {
	mentions := func(class *resourcev1.DeviceClass, text string) bool {
		return slices.ContainsFunc(class.Spec.Selectors, func(selector resourcev1.DeviceSelector) bool {
			return selector.CEL != nil && strings.Contains(selector.CEL.Expression, text)
		})
	}
	isOurs := func(class *resourcev1.DeviceClass) bool {
		return class.Name == in.DriverName || mentions(class, in.DriverName)
	}
	for _, class := range in.Classes {
		if isOurs(class) || !mentions(class, "device.driver") {
			in.ClassesThatMaySelectNPUs = append(in.ClassesThatMaySelectNPUs, class.Name)
		}
	}
	in.Classes = slices.DeleteFunc(in.Classes, func(class *resourcev1.DeviceClass) bool { return !isOurs(class) })
	in.Slices = slices.DeleteFunc(in.Slices, func(slice *resourcev1.ResourceSlice) bool {
		return slice.Spec.Driver != in.DriverName
	})
	in.Claims = slices.DeleteFunc(in.Claims, func(claim *resourcev1.ResourceClaim) bool { return !in.asksForNPUs(claim.Spec) })
	in.Templates = slices.DeleteFunc(in.Templates, func(template *resourcev1.ResourceClaimTemplate) bool {
		return !in.asksForNPUs(template.Spec.Spec)
	})
}

func (in *Install) asksForNPUs(claim resourcev1.ResourceClaimSpec) bool {
	return slices.ContainsFunc(claim.Devices.Requests, func(request resourcev1.DeviceRequest) bool {
		if request.Exactly != nil && in.IsNPUClass(request.Exactly.DeviceClassName) {
			return true
		}
		return slices.ContainsFunc(request.FirstAvailable, func(choice resourcev1.DeviceSubRequest) bool {
			return in.IsNPUClass(choice.DeviceClassName)
		})
	})
}
