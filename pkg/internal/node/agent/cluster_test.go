package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/lab/tools"
)

// apiServer is a real API server with nothing else of Kubernetes. Tests share it, each with a node
// and a namespace of its own.
type apiServer struct {
	featureGates string

	start  sync.Once
	env    *envtest.Environment
	config *rest.Config
	client client.Client
	err    error
}

var (
	defaultServer = &apiServer{}
	// gatedServer behaves as releases from 1.36 do by default.
	gatedServer = &apiServer{featureGates: "DRADeviceTaints=true,DRAExtendedResource=true"}
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	beVictim()
	status := m.Run()
	for _, server := range []*apiServer{defaultServer, gatedServer} {
		if server.config != nil {
			if err := server.env.Stop(); err != nil {
				fmt.Println("stop the API server:", err)
				status = 1
			}
		}
	}
	os.Exit(status)
}

func (s *apiServer) await(t testing.TB) {
	t.Helper()
	s.start.Do(func() {
		var binaries string
		if binaries, s.err = tools.ControlPlane(context.Background(), tools.DefaultKubernetes); s.err != nil {
			return
		}
		s.env = &envtest.Environment{
			BinaryAssetsDirectory: binaries, CRDDirectoryPaths: []string{"../../../../chart/crds"}, UseExistingCluster: new(false),
			ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: time.Minute,
		}
		if s.featureGates != "" {
			s.env.ControlPlane.GetAPIServer().Configure().Set("feature-gates", s.featureGates)
		}
		if s.config, s.err = s.env.Start(); s.err != nil {
			return
		}
		types := runtime.NewScheme()
		s.err = errors.Join(scheme.AddToScheme(types), v1alpha1.AddToScheme(types))
		if s.err == nil {
			s.client, s.err = client.New(s.config, client.Options{Scheme: types})
		}
	})
	must(t, s.err)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits for check to pass. The limit only ends a test that has failed.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	var last error
	if wait.PollUntilContextTimeout(t.Context(), 40*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	}) != nil {
		t.Fatal(last)
	}
}
