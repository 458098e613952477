package control

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"

	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/control/nodes"
)

func TestCacheHasEveryNodeAndLabelAfterAPageExpires(t *testing.T) {
	const pageSize = 50
	const count = 3*pageSize + 1
	labelsOf := func(name string) map[string]string {
		return map[string]string{corev1.LabelHostname: name, "node-role.kubernetes.io/npu": "", config.PresentLabel: "true"}
	}
	expired := false
	informer := kube.PagingInformer(nodes.Trim, func(runtime.Object) bool { return true })(&toolscache.ListWatch{
		WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if options.SendInitialEvents != nil {
				return nil, errors.New("this server does not stream lists")
			}
			return watch.NewFake(), nil
		},
		ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
			if options.Limit != pageSize || options.ResourceVersion != "" {
				t.Errorf("a list asks for all nodes at once: %+v", options)
			}
			first, _ := strconv.Atoi(options.Continue) // empty for the first page
			if first > 0 && !expired {
				expired = true
				return nil, apierrors.NewResourceExpired("compacted")
			}
			page := &corev1.NodeList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}
			for i := first; i < min(first+pageSize, count); i++ {
				name := fmt.Sprint("node", i)
				page.Items = append(page.Items, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labelsOf(name)}})
			}
			if first+pageSize < count {
				page.Continue = strconv.Itoa(first + pageSize)
			}
			return page, nil
		},
	}, &corev1.Node{}, 0, nil)
	if err := informer.SetTransform(nodes.Trim); err != nil {
		t.Fatal(err)
	}
	go informer.RunWithContext(t.Context())
	toolscache.WaitForCacheSync(t.Context().Done(), informer.HasSynced)

	cached := informer.GetStore().List()
	if len(cached) != count {
		t.Errorf("%d nodes are cached, want %d", len(cached), count)
	}
	for _, object := range cached {
		node := *object.(*corev1.Node)
		if diff := cmp.Diff(labelsOf(node.Name), node.Labels); diff != "" {
			t.Fatalf("labels of %s (-want +got):\n%s", node.Name, diff)
		}
	}
}
