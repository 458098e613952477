package kube

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
)

// Scheme knows the kinds that the controller, its hooks and the kubectl plugin use.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(
		corev1.AddToScheme, appsv1.AddToScheme, coordinationv1.AddToScheme, resourcev1.AddToScheme,
		admissionregistrationv1.AddToScheme, authorizationv1.AddToScheme, policyv1.AddToScheme, storagev1.AddToScheme,
		v1alpha1.AddToScheme, v1beta1.AddToScheme,
	)
	utilruntime.Must(kinds.AddToScheme(scheme))
	return scheme
}

// Connect returns a client without a cache, which writes as that field manager.
func Connect(config *rest.Config, fieldOwner string) (client.Client, error) {
	c, err := client.New(config, client.Options{Scheme: Scheme(), FieldOwner: fieldOwner})
	if err != nil {
		return nil, fmt.Errorf("connect to the cluster: %w", err)
	}
	return c, nil
}

// Absent says whether an error means that the cluster lacks an object, or its whole API.
func Absent(err error) bool { return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) }

// IgnoreAbsent returns nil for an error that Absent accepts.
func IgnoreAbsent(err error) error {
	if Absent(err) {
		return nil
	}
	return err
}

// ListOf is a pointer to the list type L.
type ListOf[L any] interface {
	*L
	client.ObjectList
}

// Pages lists size objects at a time. An error comes with an empty page, which is the last.
func Pages[L any, P ListOf[L]](
	ctx context.Context, reader client.Reader, size int64, options ...client.ListOption,
) iter.Seq2[P, error] {
	return func(yield func(P, error) bool) {
		for next := ""; ; {
			page := P(new(L))
			err := reader.List(ctx, page, append(slices.Clip(options), client.Limit(size), client.Continue(next))...)
			next = page.GetContinue()
			if !yield(page, err) || err != nil || next == "" {
				return
			}
		}
	}
}

// Await polls until check is true or fails, and returns check's last answer. Reaching the timeout is not an error, and
// does not interrupt a running check.
func Await(ctx context.Context, timeout time.Duration, check func() (bool, error)) (done bool, err error) {
	deadline := time.Now().Add(timeout)
	err = wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(context.Context) (stop bool, err error) {
		done, err = check()
		return done || time.Now().After(deadline), err
	})
	return done, err
}
