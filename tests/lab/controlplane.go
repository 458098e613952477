package lab

import (
	"context"
	"errors"
	"net"
	"os/exec"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/tests/lab/internal/boot"
)

const (
	apiServer         = "kube-apiserver"
	controllerManager = "kube-controller-manager"
	scheduler         = "kube-scheduler"
)

func (c *Cluster) controlPlane() machine { return machine{dir: c.path("control-plane")} }

func (c *Cluster) powerOnControlPlane(ctx context.Context) error {
	// This port is all that the cluster has outside its namespaces.
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	inherited, err := listener.File()
	if err != nil {
		return err
	}
	defer func() { _ = inherited.Close() }()
	if err := c.writeCredentials(listener.Addr().String()); err != nil {
		return err
	}
	if err := c.connect(); err != nil {
		return err
	}
	cmd := exec.Command(c.path("bin", "lab-init"))
	cmd.ExtraFiles = append(cmd.ExtraFiles, inherited)
	plane := c.controlPlane()
	return plane.powerOn(ctx, cmd, boot.Machine{Forward: controlPlaneIP + ":443", LogDir: plane.dir, Services: c.controlPlaneServices()}, createBridge)
}

// controlPlaneServices uses only flags that every release from 1.20 on has. Paths
// are relative to the control plane's directory.
func (c *Cluster) controlPlaneServices() []boot.Service {
	gates := "--feature-gates=" + switches(c.config.FeatureGates)
	// The lab is shorter of processors than of memory.
	collectLess := []string{"GOGC=300"}
	return []boot.Service{
		{Name: "etcd", Env: collectLess, Command: []string{
			c.programs.Etcd, "--data-dir=etcd", "--unsafe-no-fsync", "--log-level=warn",
			"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379",
			"--listen-peer-urls=http://127.0.0.1:2380",
		}},
		{Name: apiServer, Env: collectLess, Command: []string{
			c.programs.kubernetes(apiServer), gates, "--runtime-config=" + switches(c.config.RuntimeConfig),
			"--etcd-servers=http://127.0.0.1:2379", "--secure-port=443", "--advertise-address=" + controlPlaneIP,
			"--service-cluster-ip-range=" + serviceSubnet, "--allow-privileged",
			"--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--token-auth-file=tokens.csv",
			"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction",
			"--service-account-issuer=https://kubernetes.default.svc",
			"--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key",
			"--kubelet-preferred-address-types=InternalIP",
			"--enable-aggregator-routing", // With no kube-proxy, it must call a webhook's pods by their own addresses.
		}},
		{Name: controllerManager, Manual: true, Env: collectLess, Command: []string{
			c.programs.kubernetes(controllerManager), gates, "--kubeconfig=kubeconfig", "--leader-elect=false",
			"--service-account-private-key-file=accounts.key", "--root-ca-file=tls.crt",
			"--kube-api-qps=200", "--kube-api-burst=400",
			"--flex-volume-plugin-dir=volume-plugins", // It would create one under the machine's /usr.
		}},
		{Name: scheduler, Manual: true, Command: []string{
			c.programs.kubernetes(scheduler), gates, "--kubeconfig=kubeconfig", "--leader-elect=false",
			"--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--authorization-always-allow-paths=/metrics",
		}},
	}
}

func (c *Cluster) startControllers(ctx context.Context) error {
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	plane := c.controlPlane()
	return errors.Join(plane.setRunning(ctx, controllerManager, true), plane.setRunning(ctx, scheduler, true))
}

// awaitServiceAccount waits for what the first pod needs from the controller manager.
func (c *Cluster) awaitServiceAccount(ctx context.Context) error {
	plane := c.controlPlane()
	return withLogs(plane.await(ctx, "the default service account", func(ctx context.Context) error {
		_, err := c.client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	}), plane.path(controllerManager+".log"))
}

// StopAPIServer kills the API server. Everything else runs on.
func (c *Cluster) StopAPIServer(ctx context.Context) error {
	return c.controlPlane().setRunning(ctx, apiServer, false)
}

// StartAPIServer starts a stopped API server and waits until it is ready.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	plane := c.controlPlane()
	if err := plane.setRunning(ctx, apiServer, true); err != nil {
		return err
	}
	return withLogs(plane.await(ctx, "the API server", func(ctx context.Context) error {
		return c.client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	}), plane.path("etcd.log"), plane.path(apiServer+".log"))
}
