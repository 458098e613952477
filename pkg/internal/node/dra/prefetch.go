package dra

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedresource "k8s.io/client-go/kubernetes/typed/resource/v1"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
)

// prefetchers bounds the requests that one call has under way.
const prefetchers = 16

type prefetchedKey struct{}

// prefetch reads a call's claims side by side, for a [prefetchedClient] to answer with. The helper
// library reads one after another, which costs a pod a round trip for each of its claims.
func (p *Plugin) prefetch(ctx context.Context, references []*drapb.Claim) context.Context {
	claims := make([]*resourceapi.ResourceClaim, len(references))
	var reads errgroup.Group
	reads.SetLimit(prefetchers)
	for i, reference := range references {
		reads.Go(func() error {
			claim, err := p.Client.ResourceV1().ResourceClaims(reference.Namespace).Get(ctx, reference.Name, metav1.GetOptions{})
			if err == nil {
				claims[i] = claim
			}
			return err
		})
	}
	if reads.Wait() != nil {
		return ctx // the library reads them again, and reports it
	}
	return context.WithValue(ctx, prefetchedKey{}, claims)
}

// prefetchedClient gets a claim from the call's context, if it is there. Nothing outlasts the call.
type prefetchedClient struct{ kubernetes.Interface }

func (c prefetchedClient) ResourceV1() typedresource.ResourceV1Interface {
	return prefetchedGroup{c.Interface.ResourceV1()}
}

type prefetchedGroup struct {
	typedresource.ResourceV1Interface
}

func (g prefetchedGroup) ResourceClaims(namespace string) typedresource.ResourceClaimInterface {
	return prefetchedClaims{g.ResourceV1Interface.ResourceClaims(namespace), namespace}
}

type prefetchedClaims struct {
	typedresource.ResourceClaimInterface
	namespace string
}

func (c prefetchedClaims) Get(ctx context.Context, name string, options metav1.GetOptions) (*resourceapi.ResourceClaim, error) {
	claims, _ := ctx.Value(prefetchedKey{}).([]*resourceapi.ResourceClaim)
	if i := slices.IndexFunc(claims, func(claim *resourceapi.ResourceClaim) bool {
		return claim.Namespace == c.namespace && claim.Name == name
	}); i >= 0 {
		return claims[i], nil
	}
	return c.ResourceClaimInterface.Get(ctx, name, options)
}
