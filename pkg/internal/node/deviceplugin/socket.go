package deviceplugin

import (
	"context"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// kubeletTimeout bounds a call to the kubelet, and its call back after a registration.
const kubeletTimeout = 5 * time.Second

// socket is one registration of one resource.
type socket struct {
	api.UnimplementedDevicePluginServer
	plugin   *Plugin
	logger   klog.Logger
	resource string
	retiring bool

	path       string
	server     *grpc.Server
	registered time.Time
	// watches counts the kubelet's open streams that have had a list. ended counts the streams that have closed.
	watches, ended atomic.Int32
}

// listen serves first and registers second, since the kubelet calls back during the registration.
func (p *Plugin) listen(ctx context.Context, resource string, retiring bool) (*socket, error) {
	name := "rbln-" + path.Base(resource) + ".sock"
	if retiring {
		name = "retired-" + name
	}
	s := &socket{
		plugin: p, logger: klog.FromContext(ctx).WithValues("resource", resource), resource: resource, retiring: retiring,
		path: filepath.Join(p.SocketDir, name), server: grpc.NewServer(grpc.WaitForHandlers(true)),
	}
	// An agent that was killed has left its socket. Listen reports the error if the file stays.
	_ = os.Remove(s.path)
	listener, err := net.Listen("unix", s.path)
	if err == nil {
		api.RegisterDevicePluginServer(s.server, s)
		go func() { _ = s.server.Serve(listener) }() // The method lost notices if serving ends.
		if err = s.register(ctx); err != nil {
			s.stop()
			// Serve may not have taken the listener yet. If it closed it later, it would unlink the next socket.
			listener.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot register %s with the kubelet; if this lasts, check that "+
			"devicePlugin.kubeletDevicePluginsDirectoryPath (%s) holds kubelet.sock: %w", resource, p.SocketDir, err)
	}
	s.registered = time.Now()
	s.logger.Info("Registered with the kubelet")
	return s, nil
}

func (s *socket) register(ctx context.Context) error {
	kubeletSocket := filepath.Join(s.plugin.SocketDir, path.Base(api.KubeletSocket))
	conn, err := grpc.NewClient("unix://"+kubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, kubeletTimeout)
	defer cancel()
	_, err = api.NewRegistrationClient(conn).Register(ctx, &api.RegisterRequest{
		Version: api.Version, Endpoint: filepath.Base(s.path), ResourceName: s.resource, Options: s.options(),
	})
	return err
}

func (s *socket) options() *api.DevicePluginOptions {
	return &api.DevicePluginOptions{PreStartRequired: !s.retiring, GetPreferredAllocationAvailable: !s.retiring}
}

func (s *socket) watched() bool { return s.watches.Load() > 0 }

// lost reports whether the kubelet has deleted the socket, hung up or never called.
func (s *socket) lost() bool {
	_, err := os.Lstat(s.path)
	if err != nil {
		return true
	}
	hungUp, overdue := s.ended.Load() > 0, time.Since(s.registered) > kubeletTimeout
	return !s.watched() && (hungUp || overdue)
}

func (s *socket) stop() { s.server.Stop() }
