package tools

import (
	"context"
	"path/filepath"
)

var kueueModule = module{name: "kueue"}

// Kueue returns a directory with the program kueue, and that of its Helm chart. Only `make test-kueue` needs it, so
// `lab fetch` leaves it out.
func Kueue(ctx context.Context) (programs, chart string, err error) {
	if programs, err = kueueModule.build(ctx); err != nil {
		return "", "", err
	}
	source, err := kueueModule.source(ctx, programs, "sigs.k8s.io/kueue/cmd/kueue")
	if err != nil {
		return "", "", err
	}
	return programs, filepath.Join(source, "charts", "kueue"), nil
}
