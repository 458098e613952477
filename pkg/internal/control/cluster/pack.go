package cluster

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// A cached Node's other labels are in these annotations, whose keys no API server would accept.
	packedKeys   = "packed label keys"
	packedValues = "packed label values"
	// separator is in no label's key or value.
	separator = "\n"
	// sharedLimit is well above the number of kinds of node and pod. Beyond it, less is shared.
	sharedLimit = 1024
)

// Package unique would forget a value at every collection, since an API object cannot hold its handle.
var sharedTexts, sharedMaps = lru.New(sharedLimit), lru.New(sharedLimit)

func share[T any](recent *lru.Cache, key string, value T) T {
	if known, found := recent.Get(key); found {
		return known.(T)
	}
	recent.Add(key, value)
	return value
}

// Shared returns an equal text that shares its memory with those of other cached objects.
func Shared[T ~string](text T) T { return T(share(sharedTexts, string(text), string(text))) }

// SharedMap returns an equal map that other cached objects have too, so that nobody may change it.
func SharedMap(all map[string]string) map[string]string {
	if len(all) == 0 {
		return nil
	}
	var key []byte
	for _, name := range slices.Sorted(maps.Keys(all)) {
		key = strconv.AppendQuote(append(key, name...), all[name])
	}
	return share(sharedMaps, string(key), all)
}

// PackLabels leaves a Node that is to be cached with only our labels, and the others in two texts.
// A selector may name any label, but a map of Node Feature Discovery's hundred takes ten times the memory.
func PackLabels(node *corev1.Node) {
	ours := map[string]string{}
	var keys, values []string
	for _, key := range slices.Sorted(maps.Keys(node.Labels)) {
		if strings.HasPrefix(key, rbln.Prefix) {
			ours[key] = node.Labels[key]
		} else {
			keys, values = append(keys, key), append(values, node.Labels[key])
		}
	}
	node.Labels = SharedMap(ours)
	if len(keys) > 0 {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, packedKeys, Shared(strings.Join(keys, separator)))
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, packedValues, strings.Join(values, separator))
	}
}

// IsPacked says that PackLabels has put labels of this Node away.
func IsPacked(node *corev1.Node) bool { return node.Annotations[packedKeys] != "" }

// UnpackLabels gives a shallow copy of a cached Node all its labels.
func UnpackLabels(node *corev1.Node) {
	if !IsPacked(node) {
		return
	}
	keys, values := strings.Split(node.Annotations[packedKeys], separator), strings.Split(node.Annotations[packedValues], separator)
	all := make(map[string]string, len(node.Labels)+len(keys))
	maps.Copy(all, node.Labels)
	for i, key := range keys {
		all[key] = values[i]
	}
	node.Labels = all
}

// ReadNode returns a cached Node with all its labels; a plain Get has only those with rbln.Prefix.
// The caller must not change it.
func ReadNode(ctx context.Context, cache client.Reader, name string) (*corev1.Node, error) {
	node := &corev1.Node{}
	if err := cache.Get(ctx, client.ObjectKey{Name: name}, node, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	UnpackLabels(node)
	return node, nil
}
