package kubectl

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/control/kube"
)

func restConfig(cluster *genericclioptions.ConfigFlags) (*rest.Config, error) {
	config, err := cluster.ToRESTConfig()
	if err != nil {
		return nil, fmt.Errorf("load the kubeconfig: %w", err)
	}
	// The default limit of 5 requests a second would slow down paged lists needlessly.
	config.QPS, config.Burst = 50, 100
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}

func newReader(flags *genericclioptions.ConfigFlags, timeout time.Duration) (client.Reader, error) {
	config, err := restConfig(flags)
	if err != nil {
		return nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, timeout)
	return client.New(config, client.Options{Scheme: kube.Scheme()})
}
