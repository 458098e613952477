package agent

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/kubelet"
)

const (
	nodeResource = "rblnnodes"
	// reportGap turns a burst of prepares into a few writes.
	reportGap = 500 * time.Millisecond
)

// nodeObject is this node's RBLNNode.
type nodeObject struct {
	name     string
	client   rest.Interface
	store    cache.Store
	informer cache.Controller
}

func newNodeObject(cluster *rest.Config, name string, changed func()) (*nodeObject, error) {
	types := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(types); err != nil {
		return nil, err
	}
	config := rest.CopyConfig(cluster)
	config.APIPath, config.GroupVersion = "/apis", &v1alpha1.GroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(types).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	n := &nodeObject{name: name, client: client}
	byName := fields.OneTermEqualSelector("metadata.name", name)
	n.store, n.informer = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client, nodeResource, metav1.NamespaceAll, byName),
		ObjectType:    &v1alpha1.RBLNNode{},
		Handler:       kubelet.OnAnyChange(changed),
	})
	return n, nil
}

func (n *nodeObject) run(ctx context.Context) { n.informer.RunWithContext(ctx) }

// get returns the cached object, or nil until the controller has created it.
func (n *nodeObject) get() *v1alpha1.RBLNNode {
	object, _, _ := n.store.GetByKey(n.name)
	node, _ := object.(*v1alpha1.RBLNNode)
	return node
}

// report writes the status if it has changed.
func (a *agent) report(ctx context.Context) {
	node, state := a.node.get(), a.state.Load()
	if node == nil || state == nil || state.Generation != node.Generation {
		return
	}
	status := state.Status(a.bootID, node.Status.Conditions)
	if equality.Semantic.DeepEqual(status, node.Status) {
		return
	}
	node = node.DeepCopy()
	node.Status = status
	err := a.node.client.Put().Resource(nodeResource).Name(node.Name).SubResource("status").
		Body(node).Timeout(10 * time.Second).Do(ctx).Error()
	// After a conflict the watch brings the newer object, and with it another try.
	if err != nil && !apierrors.IsConflict(err) && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot report the node's status")
	}
	select {
	case <-ctx.Done():
	case <-time.After(reportGap):
	}
}
