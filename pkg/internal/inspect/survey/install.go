package survey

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

// Resource names a list, as RBAC does.
type Resource string

// The lists of an Install.
const (
	Reports     Resource = "rblnnodes"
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

// Install is the operator, its nodes and what asks for their NPUs.
type Install struct {
	// ServerVersion is for the caller to fill in.
	ServerVersion string
	// Unread has the error of each list that failed.
	Unread map[Resource]error

	Policies []*v1beta1.RBLNClusterPolicy
	// Policy is the active one, or nil.
	Policy  *v1beta1.RBLNClusterPolicy
	Drivers []*v1alpha1.RBLNDriver
	Nodes   []Node
	// Unreported are the Nodes that have no RBLNNode.
	Unreported []*corev1.Node
	// Pods are the operator's. Deployments and DaemonSets are the vendor's too. None is a tenant's.
	Pods        []*corev1.Pod
	Deployments []*appsv1.Deployment
	DaemonSets  []*appsv1.DaemonSet
	Quotas      []*corev1.ResourceQuota

	// DriverName is the DRA driver's. The lists below hold only what concerns it.
	DriverName string
	Classes    []*resourcev1.DeviceClass
	Slices     []*resourcev1.ResourceSlice
	Claims     []*resourcev1.ResourceClaim
	Templates  []*resourcev1.ResourceClaimTemplate
	// ClassesThatMaySelectNPUs names the Classes, and those that select the devices of any driver.
	ClassesThatMaySelectNPUs []string
}

// Read reads as much as the cluster has and the user may see.
func Read(ctx context.Context, reader client.Reader) *Install {
	in := &Install{Unread: map[Resource]error{}}
	var reports []*v1alpha1.RBLNNode
	var objects []*corev1.Node
	var group sync.WaitGroup
	var mu sync.Mutex
	for resource, list := range map[Resource]func() error{
		Reports:     into[v1alpha1.RBLNNodeList](ctx, reader, &reports),
		Policies:    into[v1beta1.RBLNClusterPolicyList](ctx, reader, &in.Policies),
		Drivers:     into[v1alpha1.RBLNDriverList](ctx, reader, &in.Drivers),
		Nodes:       into[corev1.NodeList](ctx, reader, &objects),
		Pods:        into[corev1.PodList](ctx, reader, &in.Pods, client.MatchingLabels{rbln.NameLabel: rbln.Name}),
		Deployments: into[appsv1.DeploymentList](ctx, reader, &in.Deployments, client.MatchingLabels{"control-plane": "controller-manager"}),
		DaemonSets:  into[appsv1.DaemonSetList](ctx, reader, &in.DaemonSets),
		Quotas:      into[corev1.ResourceQuotaList](ctx, reader, &in.Quotas),
		Classes:     into[resourcev1.DeviceClassList](ctx, reader, &in.Classes),
		Slices:      into[resourcev1.ResourceSliceList](ctx, reader, &in.Slices),
		Claims:      into[resourcev1.ResourceClaimList](ctx, reader, &in.Claims),
		Templates:   into[resourcev1.ResourceClaimTemplateList](ctx, reader, &in.Templates),
	} {
		group.Go(func() {
			if err := list(); err != nil {
				mu.Lock()
				defer mu.Unlock()
				in.Unread[resource] = err
			}
		})
	}
	group.Wait()

	reported := map[string]bool{}
	for _, report := range reports {
		reported[report.Name] = true
	}
	in.Unreported = slices.DeleteFunc(slices.Clone(objects), func(node *corev1.Node) bool { return reported[node.Name] })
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
	in.Nodes = Join(reports, objects, in.Pods, in.Knows(Pods))
	return in
}

func into[L any, PL kube.ListOf[L], T any](ctx context.Context, reader client.Reader, items *[]*T, options ...client.ListOption) func() error {
	return func() (err error) {
		*items, err = List[T, L, PL](ctx, reader, options...)
		return err
	}
}

// Knows says whether a list was read, so that what it lacks does not exist.
func (in *Install) Knows(resource Resource) bool { return in.Unread[resource] == nil }

// IsNPUClass says whether a DeviceClass is the driver's, or a user's that names the driver.
func (in *Install) IsNPUClass(name string) bool {
	return name == in.DriverName || slices.ContainsFunc(in.Classes, func(class *resourcev1.DeviceClass) bool { return class.Name == name })
}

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
	in.Slices = slices.DeleteFunc(in.Slices, func(slice *resourcev1.ResourceSlice) bool { return slice.Spec.Driver != in.DriverName })
	in.Claims = slices.DeleteFunc(in.Claims, func(claim *resourcev1.ResourceClaim) bool { return !in.asksForNPUs(claim.Spec) })
	in.Templates = slices.DeleteFunc(in.Templates, func(template *resourcev1.ResourceClaimTemplate) bool { return !in.asksForNPUs(template.Spec.Spec) })
}

func (in *Install) asksForNPUs(claim resourcev1.ResourceClaimSpec) bool {
	return slices.ContainsFunc(claim.Devices.Requests, func(request resourcev1.DeviceRequest) bool {
		return request.Exactly != nil && in.IsNPUClass(request.Exactly.DeviceClassName) ||
			slices.ContainsFunc(request.FirstAvailable, func(choice resourcev1.DeviceSubRequest) bool { return in.IsNPUClass(choice.DeviceClassName) })
	})
}

// IsController says whether a Deployment is ours. The vendor's has the same labels.
func IsController(deployment *appsv1.Deployment) bool {
	return slices.ContainsFunc(deployment.Spec.Template.Spec.Containers, func(container corev1.Container) bool {
		return slices.Contains(container.Command, rbln.ControllerProgram)
	})
}

// ServesAdmission says whether a Deployment is our controller, with the admission webhooks turned on.
func ServesAdmission(deployment *appsv1.Deployment) bool {
	hasPort := func(container corev1.Container) bool {
		return slices.ContainsFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.Name == "admission" })
	}
	return IsController(deployment) && slices.ContainsFunc(deployment.Spec.Template.Spec.Containers, hasPort)
}
