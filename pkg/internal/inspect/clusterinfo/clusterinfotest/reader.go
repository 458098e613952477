package clusterinfotest

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"rbln-npu-operator/pkg/internal/control/kube"
)

// Reader serves the cluster as it is now, in pages as an API server does.
func (c *Cluster) Reader() client.Reader {
	objects := append([]client.Object{c.Policy, c.Controller, c.Agents, c.Class}, c.Others...)
	for _, n := range c.Nodes {
		objects = append(objects, n.KubeNode, n.RBLNNode, n.Agent, n.Slice)
	}
	index := func(field func(client.Object) string) client.IndexerFunc {
		return func(object client.Object) []string { return []string{field(object)} }
	}
	scheme := kube.Scheme()
	builder := fake.NewClientBuilder().WithScheme(scheme).
		WithObjectTracker(clienttesting.NewObjectTracker(scheme, serializer.NewCodecFactory(scheme).UniversalDecoder())).
		WithIndex(&corev1.Node{}, "metadata.name", index(client.Object.GetName)).
		WithIndex(&corev1.Pod{}, "spec.nodeName", index(func(o client.Object) string { return o.(*corev1.Pod).Spec.NodeName })).
		WithIndex(&corev1.Event{}, "reason", index(func(o client.Object) string { return o.(*corev1.Event).Reason })).
		WithIndex(&corev1.Event{}, "involvedObject.kind",
			index(func(o client.Object) string { return o.(*corev1.Event).InvolvedObject.Kind })).
		WithObjects(slices.DeleteFunc(objects, func(o client.Object) bool { return reflect.ValueOf(o).IsNil() })...)
	return builder.WithInterceptorFuncs(interceptor.Funcs{Get: c.get, List: c.list}).Build()
}

// admit counts a request, and returns the error that Cluster.Errors has for the object's kind.
func (c *Cluster) admit(object runtime.Object) error {
	c.Requests.Add(1)
	return c.Errors[strings.TrimSuffix(reflect.TypeOf(object).Elem().Name(), "List")]
}

func (c *Cluster) get(
	ctx context.Context, inner client.WithWatch, key client.ObjectKey, object client.Object, options ...client.GetOption,
) error {
	return cmp.Or(c.admit(object), inner.Get(ctx, key, object, options...))
}

func (c *Cluster) list(ctx context.Context, inner client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
	if err := c.admit(list); err != nil {
		return err
	}
	if err := inner.List(ctx, list, options...); err != nil {
		return err
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		return err
	}
	slices.SortFunc(items, func(a, b runtime.Object) int {
		return cmp.Compare(a.(client.Object).GetName(), b.(client.Object).GetName())
	})
	asked := (&client.ListOptions{}).ApplyOptions(options)
	start, _ := strconv.Atoi(asked.Continue)
	items = items[start:]
	if asked.Limit > 0 && len(items) > int(asked.Limit) {
		items = items[:asked.Limit]
		list.SetContinue(strconv.Itoa(start + len(items)))
	}
	return meta.SetList(list, items)
}
