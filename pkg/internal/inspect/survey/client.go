// Package survey reads what a cluster knows of its NPUs, in a number of requests that does not
// depend on the number of nodes but for paging.
package survey

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
)

const pageSize = 500

// ErrNotInstalled means that the cluster does not know RBLNNodes.
var ErrNotInstalled = errors.New("rbln-npu-operator is not installed in this cluster: check 'kubectl config current-context', or install the chart")

// Scheme knows every kind that the plugin reads.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, resourcev1.AddToScheme, v1alpha1.AddToScheme, v1beta1.AddToScheme)
	utilruntime.Must(kinds.AddToScheme(scheme))
	return scheme
}

// List returns all the items, of type T, of a list of type L. It asks for them in pages.
func List[T, L any, PL interface {
	*L
	client.ObjectList
}](ctx context.Context, reader client.Reader, options ...client.ListOption) ([]*T, error) {
	var items []*T
	for next := ""; ; {
		page := PL(new(L))
		if err := reader.List(ctx, page, append([]client.ListOption{client.Limit(pageSize), client.Continue(next)}, options...)...); err != nil {
			return nil, err
		}
		if err := meta.EachListItem(page, func(item runtime.Object) error {
			item.(client.Object).SetManagedFields(nil)
			items = append(items, any(item).(*T))
			return nil
		}); err != nil {
			return nil, err
		}
		if next = page.GetContinue(); next == "" {
			return items, nil
		}
	}
}

// Absent says whether an error means that the cluster does not serve the kind that was listed.
func Absent(err error) bool { return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) }

// Explain words the failure to read a resource that a command cannot do without.
func Explain(resource string, err error) error {
	switch {
	case Absent(err):
		return ErrNotInstalled
	case apierrors.IsForbidden(err):
		return fmt.Errorf("you may not read %s: ask for a ClusterRole with get and list on them: %w", resource, err)
	}
	return fmt.Errorf("read %s: %w", resource, err)
}

// Printable makes text from the cluster fit for a terminal: one line, with no character that moves
// the cursor, starts an escape sequence or changes the direction of writing.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// Count gives a number with its noun, such as "1 node" or "2 nodes".
func Count(number int, noun string) string {
	if number != 1 {
		noun += "s"
	}
	return fmt.Sprint(number, " ", noun)
}
